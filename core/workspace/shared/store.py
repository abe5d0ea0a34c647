"""The store in a bucket, with a working copy on each machine that uses it.

A file is kept once, as `files/SHA256`. An object is its manifest, as `objects/NAMESPACE/NAME`.
That is written last, so an object appears whole or not at all.
"""

import json
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import get_args

from headwater.errors import HeadwaterError
from headwater.storage.store import CHECKSUMS, SHA256, Namespace, ObjectId, RecordedObjects, Store
from headwater.workspace.shared.bucket import Bucket
from headwater.workspace.shared.s3 import S3

_MANIFEST_KEY = re.compile(f"objects/({'|'.join(get_args(Namespace))})/{SHA256.pattern}")
_MAX_MANIFEST_BYTES = 2**24  # enough for 100,000 files


class BucketStore(Store):
    def __init__(self, root: Path, bucket: Bucket, recorded: RecordedObjects = tuple) -> None:
        super().__init__(root, recorded)
        self._bucket, self._damaged = bucket, set[str]()
        self._matches_hash = cache(lambda sha256: bucket.sha256(f"files/{sha256}") == sha256)

    def has(self, namespace: Namespace, name: str) -> bool:
        return self._bucket.has(_key(namespace, name))

    def names(self, namespace: Namespace) -> list[str]:
        return sorted(key.rpartition("/")[2] for key in self._bucket.sizes(_key(namespace, "")))

    def place(self, namespace: Namespace, name: str) -> str:
        return f"{self._bucket.uri}/{_key(namespace, name)}"

    def folder(self, namespace: Namespace, name: str) -> Path:
        """Bring the object's working copy up to date, and return its folder."""
        folder, manifest = self.path(namespace, name), self._bucket.read(_key(namespace, name))
        with self.unswept():
            if not (folder / CHECKSUMS).exists() or (folder / CHECKSUMS).read_bytes() != manifest:
                self._discard(folder)
                self._fetch(namespace, name, manifest)
        return folder

    def is_intact(self, namespace: Namespace, name: str) -> bool:
        if self.folder(namespace, name).exists() and not super().is_intact(namespace, name):
            self._discard(self.path(namespace, name))
        return self.folder(namespace, name).exists()

    def is_sound(self, namespace: Namespace, name: str) -> bool:
        files = parse_manifest(self._bucket.read(_key(namespace, name)))
        return files is not None and all(map(self._matches_hash, files.values()))

    def size(self, objects: Iterable[ObjectId]) -> int:
        kept = self._in_use({_key(*stored) for stored in objects})
        return sum(size for key, size in self._bucket.sizes("files/").items() if key not in kept)

    def drop_working_copy(self) -> None:
        """Delete this machine's copies of objects, and its unfinished work."""
        with self.unswept():
            self.sweep()
            self.drop_unfinished()
            for namespace in get_args(Namespace):
                for name in super().names(namespace):
                    super().delete(namespace, name)

    def delete(self, namespace: Namespace, name: str) -> None:
        """Delete an object's manifest and working copy. Its files stay until `scrub`."""
        self._bucket.destroy(_key(namespace, name))
        super().delete(namespace, name)

    def scrub(self) -> None:
        """Destroy Headwater's files that no object lists, and their old versions."""
        self._bucket.prune("objects/")
        self._bucket.destroy("files/", keep=self._in_use())

    def holds_another_project(self) -> bool:
        """Return whether the bucket has a manifest that the database has no record of."""
        unrecorded = self._bucket.unrecorded("objects/")
        return any(read_manifest(self._bucket.s3, key) for key in unrecorded)

    def upload(self, namespace: Namespace, name: str, folder: Path) -> None:
        for file, sha256 in json.loads((folder / CHECKSUMS).read_bytes()).items():
            if sha256 in self._damaged or not self._bucket.has(f"files/{sha256}"):
                self._bucket.upload(f"files/{sha256}", folder / file)
                self._damaged.discard(sha256)
        self._bucket.upload(_key(namespace, name), folder / CHECKSUMS)

    def _commit(self, namespace: Namespace, name: str, draft: Path) -> None:
        self.upload(namespace, name, draft)
        with self.unswept():
            super()._commit(namespace, name, draft)

    def _fetch(self, namespace: Namespace, name: str, manifest: bytes | None) -> None:
        """Download an object's working copy, unless the object is damaged in the bucket."""
        if manifest is None or (files := parse_manifest(manifest)) is None:
            return
        with self.scratch() as draft:
            for file, sha256 in files.items():
                (draft / file).parent.mkdir(parents=True, exist_ok=True)
                with (draft / file).open("wb") as copy:
                    if self._bucket.sha256(f"files/{sha256}", copy.write) != sha256:
                        self._damaged.add(sha256)
            if self._damaged.isdisjoint(files.values()):
                (draft / CHECKSUMS).write_bytes(manifest)
                super()._commit(namespace, name, draft)

    def _in_use(self, without: Iterable[str] = ()) -> set[str]:
        used = set[str]()
        for key in self._bucket.sizes("objects/").keys() - without:
            if (files := parse_manifest(self._bucket.read(key))) is None:
                raise HeadwaterError(
                    f"{self._bucket.uri}/{key} is damaged, so it is not known which files are"
                    " needed. Restore it from a backup, or delete it."
                )
            used |= {f"files/{sha256}" for sha256 in files.values()}
        return used


def parse_manifest(content: bytes | None) -> dict[str, str] | None:
    """Return each file's SHA-256 by its path, or None if the manifest is missing or damaged."""
    with suppress(ValueError, TypeError, RecursionError):
        files: dict[str, str] = dict(json.loads(content or b""))
        escapes = any(Path(file).is_absolute() or ".." in Path(file).parts for file in files)
        if not escapes and all(map(SHA256.fullmatch, files.values())):
            return files
    return None


def read_manifest(s3: S3, key: str, version: str | None = None) -> dict[str, str] | None:
    """Read an object of unknown origin, and return None unless it is some project's manifest."""
    if not _MANIFEST_KEY.fullmatch(key) or (body := s3.open(key, version)) is None:
        return None
    with closing(body):
        return parse_manifest(body.read(_MAX_MANIFEST_BYTES))


def _key(namespace: Namespace, name: str) -> str:
    return f"objects/{namespace}/{name}"
