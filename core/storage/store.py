"""The object store: the only place where text and weights are kept.

An object is a folder, named by its content, that appears whole or not at all.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from filelock import FileLock

from headwater.errors import HeadwaterError
from headwater.hashing import digest_file

if TYPE_CHECKING:
    import polars as pl

    from headwater.records.chunks import Chunk

# `tables` hold ids and counts only. Everything else may hold text, or derive from it.
Namespace = Literal["rows", "weights", "documents", "snapshots", "parts", "tables"]

CHECKSUMS = ".checksums.json"
TABLE = "table.parquet"
REPORT = "report.html"
UNQUOTED = "unquoted.html"
FINDINGS = "findings.json"
SHA256 = re.compile(r"[0-9a-f]{64}")
DRAFTS = ".*.[0-9]*.part"  # a glob for what `replacing` leaves when it is killed
_STAGED = ".next"
_LARGE = 2**19  # bytes


class Store:
    def __init__(
        self, root: Path, recorded: Callable[[], Collection[tuple[Namespace, str]]] = tuple
    ) -> None:
        """`recorded` returns the objects that the ledger names."""
        self.root, self._recorded = root, recorded
        self._scratch = root / "scratch"
        self._checksums: dict[tuple[int, ...], str] = {}

    def path(self, namespace: Namespace, name: str) -> Path:
        return self.root / namespace / name

    def folder(self, namespace: Namespace, name: str) -> Path:
        """The same, for reading without a check."""
        return self.path(namespace, name)

    def has(self, namespace: Namespace, name: str) -> bool:
        return self.path(namespace, name).exists()

    def names(self, namespace: Namespace) -> list[str]:
        """List the objects that Headwater wrote, and no folder that someone else put here.

        An object has a hash for its name and holds its checksums. One that has lost them is still
        known from the ledger.
        """
        folders = {path.name for path in (self.root / namespace).glob("*/")}
        hashes = filter(SHA256.fullmatch, folders)
        names = {name for name in hashes if (self.path(namespace, name) / CHECKSUMS).exists()}
        if folders - names:
            names |= folders & {name for kind, name in self._recorded() if kind == namespace}
        return sorted(names)

    def manifest_hash(self, namespace: Namespace, name: str) -> str:
        """Kept in the ledger, it shows a change that was hidden by new checksums."""
        return digest_file(self.folder(namespace, name) / CHECKSUMS)

    def is_intact(self, namespace: Namespace, name: str) -> bool:
        folder = self.path(namespace, name)
        try:
            return bool(json.loads((folder / CHECKSUMS).read_bytes()) == self._contents(folder))
        except (FileNotFoundError, ValueError):
            return False

    def is_sound(self, namespace: Namespace, name: str) -> bool:
        """Whether it is intact where it is kept for good, and not just in a copy."""
        return self.is_intact(namespace, name)

    def place(self, namespace: Namespace, name: str) -> str:
        """Where it is kept for good, for messages."""
        return str(self.path(namespace, name))

    def size(self, objects: Iterable[tuple[Namespace, str]]) -> int:
        """What deleting these would free."""
        return size_of(self.path(*found) for found in objects)

    def open(self, namespace: Namespace, name: str) -> Path:
        """An object's folder, once its bytes are known to be those that were written."""
        if not self.is_intact(namespace, name):
            raise HeadwaterError(
                f"The stored object {self.place(namespace, name)} is missing or damaged."
                " `headwater run` rebuilds what it can; otherwise restore it from a backup."
            )
        return self.path(namespace, name)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A working folder inside the store, so that text never lands in the system's own."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as parent:
            folder = Path(parent, "work")
            folder.mkdir()
            yield folder

    def unswept(self) -> AbstractContextManager[object]:
        """Make `sweep` wait, for work in `scratch` that does not hold the project's lock."""
        return FileLock(self.root.parent / "sweep.lock", is_singleton=True)

    def progress(self, asset: str, fingerprint: str) -> Path:
        """Where a step keeps unfinished work. Whatever it left under another recipe goes."""
        for other in (self.root / "unfinished" / asset).glob("*"):
            if other.name != fingerprint:
                shutil.rmtree(other)
        return self.root / "unfinished" / asset / fingerprint

    def sweep(self) -> None:
        """Remove what a killed run left behind. The caller holds the project's lock."""
        with self.unswept():
            shutil.rmtree(self._scratch, ignore_errors=True)
            for draft in self.root.glob(f"unfinished/**/{DRAFTS}"):
                draft.unlink()
            for namespace in get_args(Namespace):
                for checksums in list(self.root.glob(f"{namespace}/*{_STAGED}/{CHECKSUMS}")):
                    self._install(checksums.parent)

    def drop_unfinished(self) -> None:
        if (folder := self.root / "unfinished").exists():
            shutil.rmtree(folder)

    def delete(self, namespace: Namespace, name: str) -> None:
        self._discard(self.path(namespace, name))

    def put(self, namespace: Namespace, name: str, draft: Path) -> Path:
        """Move a finished scratch folder into place."""
        checksums, target = self._contents(draft), self.path(namespace, name)
        if not (self.is_intact(namespace, name) and checksums == self._contents(target)):
            (draft / CHECKSUMS).write_text(json.dumps(checksums))
            self._keep(namespace, name, draft)
        return target

    def move_out(self, draft: Path, target: Path) -> Path:
        """Once its files are safely on the disk."""
        for path in draft.rglob("*"):
            _flush(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        return draft.rename(target)

    def put_frame(self, namespace: Namespace, name: str, frame: pl.DataFrame) -> Path:
        with self.scratch() as draft:
            frame.write_parquet(draft / TABLE)
            return self.put(namespace, name, draft)

    def read_frame(self, namespace: Namespace, name: str) -> pl.DataFrame:
        return self.scan(namespace, name, verify=True).collect()

    def scan(self, namespace: Namespace, name: str, verify: bool = False) -> pl.LazyFrame:
        """For a question about a few columns. Checking the bytes means reading the rest too."""
        import polars as pl

        trusted = not verify and self.has(namespace, name)
        folder = self.folder(namespace, name) if trusted else self.open(namespace, name)
        return pl.scan_parquet(sorted(folder.glob("*.parquet")) or folder / TABLE, glob=False)

    def chunks(self, namespace: Namespace, name: str) -> list[Chunk]:
        from headwater.records.chunks import Chunk

        files = sorted(self.open(namespace, name).glob("*.parquet"))
        return [Chunk(file, self.checksum(file)) for file in files]

    def checksum(self, file: Path) -> str:
        """A large file is read once, however many objects share it, until it is touched."""
        stat = file.stat()
        stamp = stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns
        if stat.st_size < _LARGE:
            return digest_file(file)
        if stamp not in self._checksums:
            self._checksums[stamp] = digest_file(file)
        return self._checksums[stamp]

    def _contents(self, folder: Path) -> dict[str, str]:
        files = (path for path in sorted(folder.rglob("*")) if path.is_file())
        return {
            f.relative_to(folder).as_posix(): self.checksum(f) for f in files if f.name != CHECKSUMS
        }

    def _keep(self, namespace: Namespace, name: str, draft: Path) -> None:
        self._install(self.move_out(draft, self.path(namespace, name).with_suffix(_STAGED)))

    def _install(self, staged: Path) -> None:
        """The old object goes only once the new one stands beside it, for `sweep` to finish."""
        self._discard(target := staged.with_suffix(""))
        staged.rename(target)
        _flush(target.parent)

    def _discard(self, folder: Path) -> None:
        if folder.exists():
            with self.scratch() as discarded:
                folder.rename(discarded / folder.name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write a file outside the store through a neighbour that replaces it when complete."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def size_of(paths: Iterable[Path]) -> int:
    """A file with several links counts only if all of them are here."""
    files = [own.stat() for path in paths for own in [path, *path.rglob("*")] if own.is_file()]
    links = Counter(own.st_ino for own in files)
    return sum({f.st_ino: f.st_size for f in files if links[f.st_ino] == f.st_nlink}.values())


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
