"""Call functions in another process, which imports a slow library while this one goes on working.

The process ends when its input closes, so it never outlives a run that was killed.
"""

import gc
import importlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

Result = TypeVar("Result")


class Standby:
    def __init__(self, *modules: str) -> None:
        """Start the process, and have it import these modules. Whatever it prints is discarded."""
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", __file__, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()
        result = pickle.load(self._process.stdout)
        if isinstance(result, Exception):
            raise result
        return cast(Result, result)

    def close(self) -> None:
        """Let the process close its files and end."""
        self._process.communicate()

    def kill(self) -> None:
        self._process.kill()
        self.close()


def _serve(modules: list[str]) -> None:
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.disable()  # collecting is a third of a large import's time, and frees nothing
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*arguments)
        except Exception as error:
            result = error
        pickle.dump(result, results)
        results.flush()
    gc.freeze()


if __name__ == "__main__":
    _serve(sys.argv[1:])
