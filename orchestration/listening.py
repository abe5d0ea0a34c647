"""What Headwater's servers share: a port on loopback, a token, and a link that holds it."""

import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from headwater.errors import InputError
from headwater.orchestration.guard import TOKEN_VARIABLE

HOST = "127.0.0.1"


def listen(port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError:
        raise InputError(f"Port {port} is in use, or reserved. Change it with {flag}.") from None


def address_of(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}"


def chosen_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


def token_for_this_start() -> str:
    return chosen_token() or secrets.token_urlsafe(32)


def print_link(lead: str, address: str, token: str) -> None:
    """Print a link, past the logger. A token that the user chose is shown only on a terminal."""
    is_hidden = token == chosen_token() and not sys.stderr.isatty()
    shown = f"${TOKEN_VARIABLE}" if is_hidden else quote(token, safe="")
    print(f"{lead} {address}/?token={shown}", file=sys.stderr, flush=True)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Turn SIGINT, SIGTERM and SIGHUP into KeyboardInterrupt, so that the servers get stopped.

    They are in their own sessions, so no signal reaches them directly. A shell's background job
    ignores interrupts, and without a handler here the servers would too.
    """
    names = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    previous = [signal.signal(name, signal.default_int_handler) for name in names]
    try:
        yield
    finally:
        for name, handler in zip(names, previous, strict=True):
            signal.signal(name, handler)
