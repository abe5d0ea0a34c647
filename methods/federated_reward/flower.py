"""Sites in processes of their own, on Flower's server and client. A message is safetensors."""

import hmac
import ipaddress
import logging
import os
import socket
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from flwr.client import Client
from flwr.common import Code, FitIns, FitRes, GetPropertiesIns, GetPropertiesRes, Parameters, Status
from flwr.compat.client.app import start_client
from flwr.server import Server, SimpleClientManager
from flwr.server.superlink.fleet.grpc_bidi.grpc_server import start_grpc_server
from safetensors import SafetensorError
from safetensors.numpy import load, save

from headwater.errors import HeadwaterError, InputError
from headwater.methods.federated_reward.server import Ask
from headwater.methods.federated_reward.site import Message, Site
from headwater.progress import log

TOKEN = "HEADWATER_FEDERATION_TOKEN"

_OK = Status(Code.OK, "")

logging.getLogger("flwr").setLevel(logging.CRITICAL)


def with_a_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    if int(port):
        return address
    with socket.create_server((host.strip("[]"), 0)) as probe:
        return f"{host}:{probe.getsockname()[1]}"


def require_safe(address: str, certificates: Path | None) -> None:
    host = address.rpartition(":")[0].strip("[]")
    try:
        is_local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_local = host == "localhost"
    if not is_local and not (certificates and os.environ.get(TOKEN)):
        raise InputError(
            f"{address} is beyond this machine, which takes federated_reward.certificates for TLS,"
            f" and the same {TOKEN} at the server and every site."
        )


@contextmanager
def serving(
    address: str, certificates: Path | None, token: str, seconds: float, gone: Callable[[str], bool]
) -> Iterator[Ask]:
    """`gone` says of a site that it is no use waiting for it."""
    clients, known = SimpleClientManager(), dict[str, Any]()
    files = certificates and tuple(
        _read(certificates, name) for name in ("ca.crt", "server.pem", "server.key")
    )
    try:
        server = start_grpc_server(clients, address, certificates=files)  # type: ignore[arg-type]
    except (SystemExit, RuntimeError, OSError):
        raise InputError(
            f"Cannot listen on {address}. Choose another federated_reward.address."
        ) from None

    def admit(names: Collection[str]) -> None:
        deadline, seen = time.monotonic() + seconds, set()
        while (
            any(name not in known and not gone(name) for name in names)
            and time.monotonic() < deadline
        ):
            for key, proxy in clients.all().copy().items():
                if key not in seen:
                    seen.add(key)
                    said = _attempt(proxy.get_properties, GetPropertiesIns({}), min(seconds, 10))
                    name, given = (
                        str(said and said.properties.get(own)) for own in ("name", "token")
                    )
                    if name in names and hmac.compare_digest(given.encode(), token.encode()):
                        known.setdefault(name, proxy)
                    else:
                        log.warning(
                            "A caller gave no site's name, or the wrong token. It is ignored."
                        )
            time.sleep(0.05)

    def ask(question: str, given: Message, names: Collection[str]) -> dict[str, Message]:
        if not known:
            admit(names)
        order = FitIns(_packed(given), {"question": question})

        def one(name: str) -> Message | None:
            said = _attempt(known[name].fit, order, seconds) if name in known else None
            try:
                return load(said.parameters.tensors[0]) if said else None
            except (LookupError, SafetensorError):
                return None

        with ThreadPoolExecutor(len(names) or 1) as pool:
            answers = dict(zip(names, pool.map(one, names), strict=True))
        return {name: own for name, own in answers.items() if own is not None}

    try:
        yield ask
    finally:
        Server(client_manager=clients).disconnect_all_clients(timeout=2)
        server.stop(grace=1).wait()


def join(
    site: Site, name: str, address: str, certificates: Path | None, seconds: float
) -> list[str]:
    """Answer the server until it is done, and say what was asked."""
    asked: list[str] = []

    class Member(Client):
        def get_properties(self, ins: GetPropertiesIns) -> GetPropertiesRes:
            return GetPropertiesRes(_OK, {"name": name, "token": os.environ.get(TOKEN, "")})

        def fit(self, ins: FitIns) -> FitRes:
            asked.append(question := str(ins.config["question"]))
            return FitRes(
                _OK, _packed(site.answer(question, load(ins.parameters.tensors[0]))), 0, {}
            )

    authority = _read(certificates, "ca.crt") if certificates else None
    deadline = time.monotonic() + seconds
    while True:
        try:
            start_client(
                server_address=address,
                client=Member(),
                root_certificates=authority,
                insecure=not authority,
            )
            return asked
        except grpc.RpcError:
            if asked or time.monotonic() > deadline:
                what = "was lost" if asked else "did not answer, or its certificate is not trusted"
                raise HeadwaterError(
                    f"The server at {address} {what}. Check it, and join again."
                ) from None
            time.sleep(0.5)


def _attempt(call: Callable[..., Any], order: Any, seconds: float) -> Any:
    try:
        return call(order, seconds, None)
    except Exception:  # whatever became of a site, the others go on
        return None


def _packed(message: Message) -> Parameters:
    return Parameters(
        [save({n: np.ascontiguousarray(own) for n, own in message.items()})], "safetensors"
    )


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError:
        raise InputError(
            f"federated_reward.certificates has no {name}. Put it in {folder}."
        ) from None
