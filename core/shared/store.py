"""The store in a bucket, with a working copy on each machine that uses it.

A file is kept once, as `files/SHA256`. An object is its list of checksums, as `objects/SHELF/NAME`.
That is written last, so an object appears whole or not at all.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock

from headwater.errors import HeadwaterError
from headwater.shared.bucket import Bucket
from headwater.store import CHECKSUMS, Shelf, Store


class BucketStore(Store):
    def __init__(self, root: Path, bucket: Bucket) -> None:
        super().__init__(root)
        self._bucket, self._damaged = bucket, set[str]()
        self._fetching = FileLock(root.parent / "fetch.lock", is_singleton=True)
        self._is_as_named = cache(lambda sha256: bucket.sha256(f"files/{sha256}") == sha256)

    def has(self, shelf: Shelf, name: str) -> bool:
        return self._bucket.has(_key(shelf, name))

    def names(self, shelf: Shelf) -> list[str]:
        return sorted(key.rpartition("/")[2] for key in self._bucket.sizes(_key(shelf, "")))

    def place(self, shelf: Shelf, name: str) -> str:
        return f"{self._bucket.uri}/{_key(shelf, name)}"

    def folder(self, shelf: Shelf, name: str) -> Path:
        """The working copy, brought up to date."""
        folder, listed = self.path(shelf, name), self._bucket.read(_key(shelf, name))
        with self._fetching:
            if not (folder / CHECKSUMS).exists() or (folder / CHECKSUMS).read_bytes() != listed:
                self._discard(folder)
                self._fetch(shelf, name, listed)
        return folder

    def is_intact(self, shelf: Shelf, name: str) -> bool:
        if self.folder(shelf, name).exists() and not super().is_intact(shelf, name):
            self._discard(self.path(shelf, name))
        return self.folder(shelf, name).exists()

    def is_sound(self, shelf: Shelf, name: str) -> bool:
        files = _files(self._bucket.read(_key(shelf, name)))
        return files is not None and all(map(self._is_as_named, files.values()))

    def size(self, objects: Iterable[tuple[Shelf, str]]) -> int:
        staying = self._in_use({_key(*found) for found in objects})
        return sum(n for key, n in self._bucket.sizes("files/").items() if key not in staying)

    def sweep(self) -> None:
        with self._fetching:
            super().sweep()

    def delete(self, shelf: Shelf, name: str) -> None:
        """Its files stay until `scrub`."""
        key = _key(shelf, name)
        self._bucket.destroy(key, lambda other: other != key)
        super().delete(shelf, name)

    def scrub(self) -> None:
        """Destroy the files that no object lists, and every old version."""
        self._bucket.destroy("objects/", lambda _: True)
        self._bucket.destroy("files/", self._in_use().__contains__)

    def holds_others(self, objects: Iterable[tuple[Shelf, str]]) -> bool:
        return bool(self._bucket.sizes("objects/").keys() - {_key(*found) for found in objects})

    def upload(self, shelf: Shelf, name: str, folder: Path) -> None:
        for file, sha256 in json.loads((folder / CHECKSUMS).read_bytes()).items():
            if sha256 in self._damaged or not self._bucket.has(f"files/{sha256}"):
                self._bucket.upload(f"files/{sha256}", folder / file)
                self._damaged.discard(sha256)
        self._bucket.upload(_key(shelf, name), folder / CHECKSUMS)

    def _keep(self, shelf: Shelf, name: str, draft: Path) -> None:
        self.upload(shelf, name, draft)
        with self._fetching:
            super()._keep(shelf, name, draft)

    def _fetch(self, shelf: Shelf, name: str, listed: bytes | None) -> None:
        """An object that is damaged in the bucket gets no working copy."""
        if listed is None or (files := _files(listed)) is None:
            return
        with self.scratch() as draft:
            for file, sha256 in files.items():
                (draft / file).parent.mkdir(parents=True, exist_ok=True)
                with (draft / file).open("wb") as copy:
                    if self._bucket.sha256(f"files/{sha256}", copy.write) != sha256:
                        self._damaged.add(sha256)
            if self._damaged.isdisjoint(files.values()):
                (draft / CHECKSUMS).write_bytes(listed)
                super()._keep(shelf, name, draft)

    def _in_use(self, without: Iterable[str] = ()) -> set[str]:
        used = set[str]()
        for key in self._bucket.sizes("objects/").keys() - without:
            if (files := _files(self._bucket.read(key))) is None:
                raise HeadwaterError(
                    f"{self._bucket.uri}/{key} is damaged, so it is not known which files are"
                    " needed. Restore it from a backup, or delete it."
                )
            used |= {f"files/{sha256}" for sha256 in files.values()}
        return used


def _key(shelf: Shelf, name: str) -> str:
    return f"objects/{shelf}/{name}"


def _files(listed: bytes | None) -> dict[str, str] | None:
    """Unless the list is missing or damaged."""
    with suppress(ValueError, TypeError):
        files: dict[str, str] = dict(json.loads(listed or b""))
        if not any(Path(file).is_absolute() or ".." in Path(file).parts for file in files):
            return files
    return None
