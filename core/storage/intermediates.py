"""Finished parts of a step's work, kept by content: a phase of training, or a piece's rows."""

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
        """Without a store, a phase is kept only until its step is done."""
        self._unfinished, self._store, self._code = unfinished, store, code
        self.used: dict[str, int] = {}  # each stored phase's tokens

    def unstored(self) -> "Intermediates":
        return type(self)(self._unfinished)

    def handed_over(self) -> tuple[Path, str]:
        """For a worker, the folder of unfinished work within the store, and the code's version."""
        assert self._store
        return self._unfinished.relative_to(self._store.root), self._code

    def find(self, recipe: Any) -> Path | None:
        """The folder of a part that is done."""
        name = digest([self._code, recipe])
        if not (self._store and self._store.is_intact("parts", name)):
            return None
        self.used[name] = 0
        return self._store.path("parts", name)

    def keep(self, recipe: Any, files: Mapping[str, bytes]) -> Path:
        name = digest([self._code, recipe])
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
    def phase(self, recipe: Any, tokens: Tokens) -> Iterator[tuple[Path, bool]]:
        """The file that holds a phase's state, and whether it is known to be finished.

        `recipe` is all that the result depends on, besides code.
        """
        name, store = digest([self._code, recipe]), self._store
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
    parts: Intermediates | None, recipe: Any, tokens: Tokens
) -> AbstractContextManager[tuple[Path | None, bool]]:
    return parts.phase(recipe, tokens) if parts else nullcontext((None, False))
