"""Carry messages between the server and sites in other processes, as safetensors over Flower."""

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
from headwater.methods.federated_reward.server import Transport
from headwater.methods.federated_reward.site import Message, Site
from headwater.progress import log

TOKEN_VARIABLE = "HEADWATER_FEDERATION_TOKEN"

_OK = Status(Code.OK, "")

logging.getLogger("flwr").setLevel(logging.CRITICAL)


def resolve_port(address: str) -> str:
    """Return the address, with a free port in place of port 0."""
    host, _, port = address.rpartition(":")
    if int(port):
        return address
    with socket.create_server((host.strip("[]"), 0)) as probe:
        return f"{host}:{probe.getsockname()[1]}"


def require_secure(address: str, certificates: Path | None) -> None:
    """Raise InputError if an address beyond loopback would lack TLS or a token."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        is_local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_local = host == "localhost"
    if not is_local and not (certificates and os.environ.get(TOKEN_VARIABLE)):
        raise InputError(
            f"{address} is beyond this machine. Set federated_reward.certificates for TLS, and the"
            f" same {TOKEN_VARIABLE} at the server and every site."
        )


@contextmanager
def serve(
    address: str, tls: Path | None, token: str, seconds: float, has_exited: Callable[[str], bool]
) -> Iterator[Transport]:
    """Listen for sites. The first question waits `seconds` for each to join, unless it exits."""
    clients, joined = SimpleClientManager(), dict[str, Any]()
    files = tls and tuple(_read(tls, name) for name in ("ca.crt", "server.pem", "server.key"))
    try:
        server = start_grpc_server(clients, address, certificates=files)  # type: ignore[arg-type]
    except (SystemExit, RuntimeError, OSError):
        problem = f"Cannot listen on {address}. Choose another federated_reward.address."
        raise InputError(problem) from None

    def authenticate(client: Any, names: Collection[str]) -> None:
        reply = _try_call(client.get_properties, GetPropertiesIns({}), min(seconds, 10))
        name, offered = (str(reply and reply.properties.get(key)) for key in ("name", "token"))
        if name in names and hmac.compare_digest(offered.encode(), token.encode()):
            joined.setdefault(name, client)
        else:
            log.warning("A caller gave no site's name, or the wrong token. It is ignored.")

    def wait_for(names: Collection[str]) -> None:
        deadline, seen = time.monotonic() + seconds, set()
        while time.monotonic() < deadline and not all(n in joined or has_exited(n) for n in names):
            for key, client in clients.all().copy().items():
                if key not in seen:
                    seen.add(key)
                    authenticate(client, names)
            time.sleep(0.05)

    def ask(question: str, message: Message, names: Collection[str]) -> dict[str, Message]:
        if not joined:
            wait_for(names)
        request = FitIns(_pack(message), {"question": question})

        def ask_site(name: str) -> Message | None:
            reply = _try_call(joined[name].fit, request, seconds) if name in joined else None
            try:
                return load(reply.parameters.tensors[0]) if reply else None
            except (LookupError, SafetensorError):
                return None

        with ThreadPoolExecutor(len(names) or 1) as pool:
            answers = dict(zip(names, pool.map(ask_site, names), strict=True))
        return {name: answer for name, answer in answers.items() if answer is not None}

    try:
        yield ask
    finally:
        Server(client_manager=clients).disconnect_all_clients(timeout=2)
        server.stop(grace=1).wait()


def join(site: Site, name: str, address: str, tls: Path | None, seconds: float) -> list[str]:
    """Answer the server until it is done, and return the questions that it asked."""
    questions: list[str] = []

    class Member(Client):
        def get_properties(self, ins: GetPropertiesIns) -> GetPropertiesRes:
            token = os.environ.get(TOKEN_VARIABLE, "")
            return GetPropertiesRes(_OK, {"name": name, "token": token})

        def fit(self, ins: FitIns) -> FitRes:
            questions.append(str(ins.config["question"]))
            answer = site.answer(questions[-1], load(ins.parameters.tensors[0]))
            return FitRes(_OK, _pack(answer), 0, {})

    authority = _read(tls, "ca.crt") if tls else None
    security: dict[str, Any] = {"root_certificates": authority, "insecure": not authority}
    deadline = time.monotonic() + seconds
    while True:
        try:
            start_client(server_address=address, client=Member(), **security)
            return questions
        except grpc.RpcError:
            if questions or time.monotonic() > deadline:
                cause = "did not answer, or its certificate is not trusted"
                raise HeadwaterError(
                    f"The server at {address} {'was lost' if questions else cause}."
                    " Check it, and join again."
                ) from None
            time.sleep(0.5)


def _try_call(call: Callable[..., Any], request: Any, seconds: float) -> Any:
    try:
        return call(request, seconds, None)
    except Exception:  # whatever became of a site, the others go on
        return None


def _pack(message: Message) -> Parameters:
    arrays = {name: np.ascontiguousarray(array) for name, array in message.items()}
    return Parameters([save(arrays)], "safetensors")


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except OSError:
        problem = f"federated_reward.certificates has no {name}. Put it in {folder}."
        raise InputError(problem) from None
