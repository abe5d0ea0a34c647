"""One prefix of an S3 bucket. To delete is to destroy every version, and leave no marker."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from headwater.artifacts import Artifact, Artifacts
from headwater.errors import HeadwaterError
from headwater.settings.deployment import Storage

_AT_ONCE = 1000  # S3's limit on the versions deleted by one request


class Bucket:
    def __init__(self, storage: Storage) -> None:
        self.uri, self._endpoint = storage.bucket.rstrip("/"), storage.endpoint
        self._name, _, self._prefix = f"{self.uri}/".removeprefix("s3://").partition("/")

    @cached_property
    def _client(self) -> Any:
        from boto3 import Session
        from botocore.config import Config

        patience = Config(connect_timeout=10, retries={"mode": "standard"})
        return Session().client("s3", endpoint_url=self._endpoint, config=patience)

    def has(self, key: str) -> bool:
        return key in self.sizes(key)

    def sizes(self, prefix: str) -> dict[str, int]:
        pages = self._pages("list_objects_v2", prefix)
        found = (own for page in pages for own in page.get("Contents", []))
        return {own["Key"].removeprefix(self._prefix): own["Size"] for own in found}

    def read(self, key: str) -> bytes | None:
        body = self._body(key)
        return body and bytes(body.read())

    def sha256(self, key: str, copy: Callable[[bytes], object] = len) -> str | None:
        """`copy` is given the bytes as they arrive."""
        if (body := self._body(key)) is None:
            return None
        sha256 = hashlib.sha256()
        for chunk in body.iter_chunks(2**20):
            sha256.update(chunk)
            copy(chunk)
        return sha256.hexdigest()

    def upload(self, key: str, file: Path) -> None:
        self._client.upload_file(str(file), self._name, self._prefix + key)

    def destroy(self, prefix: str, spare: Callable[[str], bool] = lambda _: False) -> None:
        """All below a prefix, unfinished uploads too, but the latest version of `spare` keys."""
        doomed = [
            {"Key": own["Key"], "VersionId": own["VersionId"]}
            for page in self._pages("list_object_versions", prefix)
            # Markers go last, or an interruption would bring back what they hide.
            for kind in ("Versions", "DeleteMarkers")
            for own in page.get(kind, [])
            if not (own["IsLatest"] and spare(own["Key"].removeprefix(self._prefix)))
        ]
        rest = iter(doomed)
        while batch := list(islice(rest, _AT_ONCE)):
            answer = self._client.delete_objects(Bucket=self._name, Delete={"Objects": batch})
            if refused := answer.get("Errors"):
                raise HeadwaterError(
                    f"The bucket would not delete {refused[0]['Key']} ({refused[0]['Code']}). Lift"
                    " any object lock, allow s3:DeleteObjectVersion, and try again."
                )
        for page in self._pages("list_multipart_uploads", prefix):
            for own in page.get("Uploads", []):
                self._client.abort_multipart_upload(
                    Bucket=self._name, Key=own["Key"], UploadId=own["UploadId"]
                )

    def _body(self, key: str) -> Any:
        try:
            return self._client.get_object(Bucket=self._name, Key=self._prefix + key)["Body"]
        except self._client.exceptions.NoSuchKey:
            return None

    def _pages(self, request: str, prefix: str) -> Iterator[dict[str, Any]]:
        paginator = self._client.get_paginator(request)
        yield from paginator.paginate(Bucket=self._name, Prefix=self._prefix + prefix)


class BucketArtifacts(Artifacts):
    def __init__(self, bucket: Bucket) -> None:
        self._bucket, self.uri = bucket, f"{bucket.uri}/artifacts"

    def of_run(self, run_id: str) -> list[Artifact]:
        paths = (key.split("/")[3:] for key in self._bucket.sizes(f"artifacts/{run_id}/artifacts/"))
        return list(dict.fromkeys(Artifact(run_id, name, bool(rest)) for name, *rest in paths))

    def place(self, artifact: Artifact) -> str:
        return f"{self.uri}/{artifact}"

    def size(self, artifacts: Iterable[Artifact]) -> int:
        return sum(sum(self._bucket.sizes(_prefix(own)).values()) for own in artifacts)

    def delete(self, artifact: Artifact) -> None:
        prefix = _prefix(artifact)
        self._bucket.destroy(prefix, lambda key: not artifact.is_folder and key != prefix)


def _prefix(artifact: Artifact) -> str:
    return f"artifacts/{artifact}{'/' * artifact.is_folder}"
