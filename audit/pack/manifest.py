"""Write and verify the pack's signed list of hashes. Verifying takes the pack alone."""

import json
from pathlib import Path
from typing import Any

from headwater.audit import Json
from headwater.audit.erasure.signing import signed
from headwater.audit.erasure.verification import read_signed
from headwater.hashing import Key, digest_file

FORMAT = 1
MANIFEST, SUMS = "manifest.json", "SHA256SUMS"


def write_manifest(folder: Path, key: Key, **facts: Any) -> Json:
    sums = "".join(f"{sha256}  {name}\n" for name, sha256 in _hashes(folder).items())
    (folder / SUMS).write_text(sums)
    manifest = signed({"format": FORMAT, **facts, "files": _hashes(folder)}, key)
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    return manifest


def verify_pack(folder: Path, expected_key: str | None = None) -> Json:
    manifest, result = read_signed(folder / MANIFEST, "manifest", expected_key)
    if result["ok"]:
        listed, actual = manifest.get("files", {}), _hashes(folder)
        for name in sorted(listed | actual):
            if name not in listed:
                result["problems"].append(f"{name} was added to the pack.")
            elif actual.get(name) != listed[name]:
                problem = "was changed" if name in actual else "is missing"
                result["problems"].append(f"{name} {problem}.")
        result["files"] = len(listed)
    return result | {"ok": not result["problems"]}


def _hashes(folder: Path) -> dict[str, str]:
    files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    return {
        name: digest_file(path)
        for name, path in files.items()
        if path.is_file() and name != MANIFEST and path.name != ".DS_Store"
    }
