"""Sign receipts and manifests with Ed25519. Checking a signature takes the document alone."""

import hmac
import json
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from headwater.hashing import Key


def public_key(key: Key) -> str:
    return _private_key(key).public_key().public_bytes_raw().hex()


def signed(document: dict[str, Any], key: Key) -> dict[str, Any]:
    value = _private_key(key).sign(_message(document)).hex()
    signature = {"algorithm": "Ed25519", "public_key": public_key(key), "value": value}
    return document | {"signature": signature}


def signer_of(document: Any) -> str | None:
    """Return the public key that signed exactly this document, or None."""
    try:
        signature = document["signature"]
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(signature["public_key"]))
        key.verify(bytes.fromhex(signature["value"]), _message(document))
        return key.public_bytes_raw().hex() if signature["algorithm"] == "Ed25519" else None
    except (InvalidSignature, KeyError, TypeError, ValueError):
        return None


def _message(document: dict[str, Any]) -> bytes:
    fields = {name: value for name, value in document.items() if name != "signature"}
    return json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()


def _private_key(key: Key) -> Ed25519PrivateKey:
    """Derive the signing key from the project's key, so that there is one secret to keep."""
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(key.secret, b"receipts", "sha256"))
