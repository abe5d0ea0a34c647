"""Run an object in a child process, so that the caller survives a call that hangs or crashes."""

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

_STARTUP_SECONDS = 120.0  # the least that the child is allowed for its imports


class FailedCallError(Exception):
    """One call failed, and the next may succeed. The message gives the cause and quotes no data."""


class Isolated:
    """A proxy whose method calls time out after `seconds`. A fault restarts the child process."""

    def __init__(self, make: Callable[[], Any], seconds: float, setting: str) -> None:
        """`make` builds the object in the child, so it must pickle: a class, or a partial."""
        self._make, self._seconds, self._setting = make, seconds, setting
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def call(self, method: str, *arguments: Any) -> Any:
        if self._process is None:
            self._start()
        return self._request((method, arguments), self._seconds)

    def _start(self) -> None:
        parent_end, child_end = socket.socketpair()
        code = f"from {__name__} import serve; serve({child_end.fileno()})"
        with child_end:  # the child prints to stderr, because stdout may carry JSON
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=[child_end.fileno()],
                start_new_session=True,
            )
        self._connection = Connection(parent_end.detach())
        try:
            self._connection.send(sys.path)
            self._request(self._make, max(self._seconds, _STARTUP_SECONDS))
        except FailedCallError as fault:
            self._stop()
            raise InputError(f"{self._setting} did not start: it {fault}. Correct it.") from None

    def _request(self, message: Any, seconds: float) -> Any:
        try:
            self._connection.send(message)
            if not self._connection.poll(seconds):
                self._stop()
                raise FailedCallError(f"took over {seconds:g} s")
            error, result = self._connection.recv()
        except (EOFError, ConnectionError):
            self._stop()
            raise FailedCallError("crashed") from None
        if error:
            raise error
        return result

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._process = None


def serve(descriptor: int) -> None:
    """Build the object in the child process, and answer calls until the parent goes away."""
    connection, parent, instance = Connection(descriptor), os.getppid(), None

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.path[:] = connection.recv()
    while True:
        try:
            message = connection.recv()
        except EOFError:
            return
        try:
            if instance is None:
                instance, result = message(), None
            else:
                result = getattr(instance, message[0])(*message[1])
            connection.send((None, result))
        except (InputError, FailedCallError) as error:
            connection.send((error, None))
        except Exception as error:
            connection.send((FailedCallError(f"raised {failure_in(error)}"), None))
