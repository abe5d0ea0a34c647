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
ObjectId = tuple[Namespace, str]  # an object's namespace and name
RecordedObjects = Callable[[], Collection[ObjectId]]  # lists the objects that the ledger names

CHECKSUMS = ".checksums.json"
TABLE = "table.parquet"
REPORT = "report.html"
UNQUOTED = "unquoted.html"
SAMPLES = "samples.jsonl"
FINDINGS = "findings.json"
SHA256 = re.compile(r"[0-9a-f]{64}")
DRAFTS = ".*.[0-9]*.part"  # a glob for what `replacing` leaves when it is killed
_STAGED = ".next"
_LARGE_FILE = 2**19  # bytes


class Store:
    def __init__(self, root: Path, recorded: RecordedObjects = tuple) -> None:
        self.root, self._recorded = root, recorded
        self._scratch = root / "scratch"
        self._checksums: dict[tuple[int, ...], str] = {}

    def path(self, namespace: Namespace, name: str) -> Path:
        return self.root / namespace / name

    def folder(self, namespace: Namespace, name: str) -> Path:
        """Return an object's folder for reading, without verifying its checksums."""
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
        """Hash an object's list of checksums, so that the ledger can expose a rewritten list."""
        return digest_file(self.folder(namespace, name) / CHECKSUMS)

    def is_intact(self, namespace: Namespace, name: str) -> bool:
        """Return whether the object's files match the checksums that were written with them."""
        folder = self.path(namespace, name)
        try:
            return bool(json.loads((folder / CHECKSUMS).read_bytes()) == self._hash_files(folder))
        except (FileNotFoundError, ValueError):
            return False

    def is_sound(self, namespace: Namespace, name: str) -> bool:
        """Return whether the object is intact in permanent storage, not just in a local copy."""
        return self.is_intact(namespace, name)

    def place(self, namespace: Namespace, name: str) -> str:
        """Return the object's permanent location, for messages."""
        return str(self.path(namespace, name))

    def size(self, objects: Iterable[ObjectId]) -> int:
        """Return the bytes that deleting these objects would free."""
        return size_of(self.path(*stored) for stored in objects)

    def open(self, namespace: Namespace, name: str) -> Path:
        """Return an object's folder, after verifying its checksums."""
        if not self.is_intact(namespace, name):
            raise HeadwaterError(
                f"The stored object {self.place(namespace, name)} is missing or damaged."
                " `headwater run` rebuilds what it can; otherwise restore it from a backup."
            )
        return self.path(namespace, name)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder inside the store, so that no text lands in the system's."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as parent:
            folder = Path(parent, "work")
            folder.mkdir()
            yield folder

    def unswept(self) -> AbstractContextManager[object]:
        """Make `sweep` wait, for work in `scratch` that does not hold the project's lock."""
        return FileLock(self.root.parent / "sweep.lock", is_singleton=True)

    def unfinished_folder(self, asset: str, fingerprint: str) -> Path:
        """Return a step's folder for unfinished work, deleting those of other fingerprints."""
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
        checksums, target = self._hash_files(draft), self.path(namespace, name)
        if not (self.is_intact(namespace, name) and checksums == self._hash_files(target)):
            (draft / CHECKSUMS).write_text(json.dumps(checksums))
            self._commit(namespace, name, draft)
        return target

    def move_out(self, draft: Path, target: Path) -> Path:
        """Flush a scratch folder's files to disk, and then rename the folder to `target`."""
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
        """Scan a table lazily. `verify` checks its checksums first, which reads all of it."""
        import polars as pl

        trusted = not verify and self.has(namespace, name)
        folder = self.folder(namespace, name) if trusted else self.open(namespace, name)
        return pl.scan_parquet(sorted(folder.glob("*.parquet")) or folder / TABLE, glob=False)

    def chunks(self, namespace: Namespace, name: str) -> list[Chunk]:
        from headwater.records.chunks import Chunk

        files = sorted(self.open(namespace, name).glob("*.parquet"))
        return [Chunk(file, self.checksum(file)) for file in files]

    def checksum(self, file: Path) -> str:
        """Return a file's SHA-256. A large file is hashed again only once it has changed."""
        stat = file.stat()
        stamp = stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns
        if stat.st_size < _LARGE_FILE:
            return digest_file(file)
        if stamp not in self._checksums:
            self._checksums[stamp] = digest_file(file)
        return self._checksums[stamp]

    def _hash_files(self, folder: Path) -> dict[str, str]:
        paths = sorted(folder.rglob("*"))
        files = (path for path in paths if path.is_file() and path.name != CHECKSUMS)
        return {file.relative_to(folder).as_posix(): self.checksum(file) for file in files}

    def _commit(self, namespace: Namespace, name: str, draft: Path) -> None:
        self._install(self.move_out(draft, self.path(namespace, name).with_suffix(_STAGED)))

    def _install(self, staged: Path) -> None:
        """Replace an object with its staged successor. If this is killed, `sweep` finishes it."""
        self._discard(target := staged.with_suffix(""))
        staged.rename(target)
        _flush(target.parent)

    def _discard(self, folder: Path) -> None:
        if folder.exists():
            with self.scratch() as discarded:
                folder.rename(discarded / folder.name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which then atomically replaces `path`."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def size_of(paths: Iterable[Path]) -> int:
    """Sum the bytes under these paths. A hard-linked file counts only if all its links are here."""
    stats = [file.stat() for path in paths for file in [path, *path.rglob("*")] if file.is_file()]
    links = Counter(stat.st_ino for stat in stats)
    return sum({s.st_ino: s.st_size for s in stats if links[s.st_ino] == s.st_nlink}.values())


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
