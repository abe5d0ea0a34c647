"""An object in a process of its own, so that a call that hangs or crashes can be survived."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self

from headwater.errors import InputError
from headwater.settings.user_code import failure_in

_STARTING = 120.0  # seconds, for its imports


class FaultError(Exception):
    """One call failed. The message says how, and quotes nothing. The next call may succeed."""


class Isolated:
    def __init__(self, make: Callable[[], Any], seconds: float, setting: str) -> None:
        """`make` is called in the other process, so it is a class or a partial of one."""
        self._make, self._seconds, self._setting = make, seconds, setting
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def call(self, method: str, *arguments: Any) -> Any:
        if self._process is None:
            self._start()
        return self._ask((method, arguments), self._seconds)

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        code = f"from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:  # what it prints must not mix with JSON on standard output
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._line = Connection(ours.detach())
        try:
            self._line.send(sys.path)
            self._ask(self._make, max(self._seconds, _STARTING))
        except FaultError as fault:
            self._stop()
            raise InputError(f"{self._setting} did not start: it {fault}. Correct it.") from None

    def _ask(self, message: Any, seconds: float) -> Any:
        try:
            self._line.send(message)
            if not self._line.poll(seconds):
                self._stop()
                raise FaultError(f"took over {seconds:g} s")
            error, result = self._line.recv()
        except (EOFError, ConnectionError):
            self._stop()
            raise FaultError("crashed") from None
        if error:
            raise error
        return result

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._line.close()
            self._process = None


def serve(descriptor: int) -> None:
    line, parent, subject = Connection(descriptor), os.getppid(), None

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    sys.path[:] = line.recv()
    while True:
        try:
            message = line.recv()
        except EOFError:
            return
        try:
            if subject is None:
                subject, result = message(), None
            else:
                result = getattr(subject, message[0])(*message[1])
            line.send((None, result))
        except (InputError, FaultError) as error:
            line.send((error, None))
        except Exception as error:
            line.send((FaultError(f"raised {failure_in(error)}"), None))
