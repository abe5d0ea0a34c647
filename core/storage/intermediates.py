"""Cache a step's intermediate results by content: a phase of training, or a chunk's rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from headwater.hashing import digest
from headwater.storage.store import Store

_STATE = "state.safetensors"

Tokens = int | Callable[[], int]  # a phase that samples knows them only once it is done


class Intermediates:
    def __init__(self, unfinished: Path, store: Store | None = None, code: str = "") -> None:
        """Work in the folder `unfinished`. Without a `store`, results last only for this step."""
        self._unfinished, self._store, self._code = unfinished, store, code
        self.used: dict[str, int] = {}  # tokens trained on, by each result's name in the store

    def unstored(self) -> "Intermediates":
        return type(self)(self._unfinished)

    def handed_over(self) -> tuple[Path, str]:
        """Return what a worker needs: the work folder within the store, and the code's key."""
        assert self._store
        return self._unfinished.relative_to(self._store.root), self._code

    def find(self, key: Any) -> Path | None:
        """Return the folder of the stored result with this key, if there is one."""
        name = digest([self._code, key])
        if not (self._store and self._store.is_intact("parts", name)):
            return None
        self.used[name] = 0
        return self._store.path("parts", name)

    def folder_of(self, key: Any) -> Path:
        """Return the folder of a phase that has been stored."""
        assert self._store
        return self._store.open("parts", digest([self._code, key]))

    def keep(self, key: Any, files: Mapping[str, bytes]) -> Path:
        """Save a result's files under a key, and return their folder."""
        name = digest([self._code, key])
        (folder := self._unfinished / name).mkdir(parents=True, exist_ok=True)
        for stale in folder.iterdir():
            stale.unlink()
        for file, content in files.items():
            (folder / file).write_bytes(content)
        if not self._store:
            return folder
        self.used[name] = 0
        return self._store.put("parts", name, folder)

    @contextmanager
    def phase(self, key: Any, tokens: Tokens) -> Iterator[tuple[Path, bool]]:
        """Yield the file for a training phase's state, and whether the phase is finished.

        `key` is all that the result depends on, besides code. The state is stored on leaving.
        """
        name, store = digest([self._code, key]), self._store
        if store and store.is_intact("parts", name):
            yield store.path("parts", name) / _STATE, True
        else:
            (folder := self._unfinished / name).mkdir(parents=True, exist_ok=True)
            yield folder / _STATE, False
            if store:
                store.put("parts", name, folder)
        if store:
            self.used[name] = tokens() if callable(tokens) else tokens


def phase_in(
    intermediates: Intermediates | None, key: Any, tokens: Tokens
) -> AbstractContextManager[tuple[Path | None, bool]]:
    return intermediates.phase(key, tokens) if intermediates else nullcontext((None, False))
