"""Headwater's objects in a bucket that others may write to as well.

Each key is recorded before it is uploaded, and only recorded keys are read, listed or deleted. So a
killed run's files are still reached, and nobody else's are. To delete is to destroy every version.
"""

import hashlib
import secrets
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from headwater.storage.artifacts import Artifact, Artifacts
from headwater.workspace.shared.database import Uploads
from headwater.workspace.shared.s3 import S3


class Bucket:
    def __init__(self, s3: S3, uploads: Uploads) -> None:
        self.s3, self.uri, self._uploads = s3, s3.uri, uploads

    def has(self, name: str) -> bool:
        key = self._uploads.key_of(name)
        return key is not None and key in self.s3.sizes(key)

    def sizes(self, prefix: str) -> dict[str, int]:
        """Return the size of each of Headwater's objects below a prefix, by its name."""
        keys, sizes = self._uploads.below(prefix), self.s3.sizes(prefix)
        return {name: sizes[key] for name, key in keys.items() if key in sizes}

    def unrecorded(self, prefix: str) -> set[str]:
        """Return the keys of the other objects below a prefix."""
        return self.s3.sizes(prefix).keys() - self._uploads.below(prefix).values()

    def read(self, name: str) -> bytes | None:
        body = self._open(name)
        return body and bytes(body.read())

    def sha256(self, name: str, copy: Callable[[bytes], object] = len) -> str | None:
        """Hash an object, or return None if it is missing. `copy` gets the bytes as they arrive."""
        if (body := self._open(name)) is None:
            return None
        sha256 = hashlib.sha256()
        for chunk in body.iter_chunks(2**20):
            sha256.update(chunk)
            copy(chunk)
        return sha256.hexdigest()

    def record(self, keys: Iterable[str]) -> None:
        """Note keys as Headwater's that are not written through `upload`."""
        self._uploads.add({key: key for key in keys})

    def upload(self, name: str, file: Path) -> None:
        """Write a file. If someone else has an object of that name, it goes beside theirs."""
        while (key := self._uploads.key_of(name)) is None:
            is_taken = name in self.s3.keys_in_use(name)
            self._uploads.add({name: f"{name}.{secrets.token_hex(8)}" if is_taken else name})
        self.s3.upload(key, file)

    def destroy(self, path: str, keep: Collection[str] = ()) -> None:
        """Destroy an object, or all below `path` if it ends in a slash, and unfinished uploads.

        The objects named in `keep` lose all but their latest version.
        """
        keys = self._uploads.below(path)
        names = {key: name for name, key in keys.items() if path.endswith("/") or name == path}
        recorded = (version for version in self.s3.versions(path) if version.key in names)
        self.s3.delete([v for v in recorded if not (v.is_latest and names[v.key] in keep)])
        for key, upload in self.s3.unfinished_uploads(path):
            if key in names:
                self.s3.abort(key, upload)
        self._uploads.remove(name for name in names.values() if name not in keep)

    def prune(self, prefix: str) -> None:
        """Destroy all that Headwater wrote below a prefix, except the objects as they now stand."""
        self.destroy(prefix, keep=self.sizes(prefix))

    def _open(self, name: str) -> Any:
        key = self._uploads.key_of(name)
        return None if key is None else self.s3.open(key)


class BucketArtifacts(Artifacts):
    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self.uri = bucket, f"{bucket.uri}/artifacts"

    def of_run(self, run_id: str) -> list[Artifact]:
        paths = (key.split("/")[3:] for key in self._bucket.sizes(f"artifacts/{run_id}/artifacts/"))
        return list(dict.fromkeys(Artifact(run_id, name, bool(rest)) for name, *rest in paths))

    def run_ids(self) -> list[str]:
        return list({name.split("/")[1] for name in self._bucket.sizes("artifacts/")})

    def read(self, folder: Artifact, file: str) -> bytes | None:
        return self._bucket.read(f"{_prefix(folder)}{file}")

    def place(self, artifact: Artifact) -> str:
        return f"{self.uri}/{artifact}"

    def size(self, artifacts: Iterable[Artifact]) -> int:
        return sum(sum(self._bucket.sizes(_prefix(artifact)).values()) for artifact in artifacts)

    def delete(self, artifact: Artifact) -> None:
        self._bucket.destroy(_prefix(artifact))


def _prefix(artifact: Artifact) -> str:
    return f"artifacts/{artifact}/" if artifact.is_folder else f"artifacts/{artifact}"
