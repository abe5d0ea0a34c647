"""The requests that Headwater makes of S3, within one prefix and whoever wrote the objects."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from boto3 import Session
from botocore.config import Config

from headwater.errors import HeadwaterError
from headwater.settings.deployment import Storage

_MAX_DELETES = 1000  # S3's limit on the versions deleted by one request


class Version(NamedTuple):
    key: str
    id: str
    is_latest: bool
    is_delete_marker: bool


class S3:
    """A client for one bucket. Its keys are relative to the prefix in `storage.bucket`."""

    def __init__(self, storage: Storage) -> None:
        self.uri, self._endpoint = storage.bucket.rstrip("/"), storage.endpoint
        self._name, _, self._prefix = f"{self.uri}/".removeprefix("s3://").partition("/")

    @cached_property
    def client(self) -> Any:
        config = Config(connect_timeout=10, retries={"mode": "standard"})
        client = Session().client("s3", endpoint_url=self._endpoint, config=config)
        client.meta.events.register("before-call.s3.DeleteObjects", _add_content_md5)
        return client

    def sizes(self, prefix: str) -> dict[str, int]:
        listing = self._list("list_objects_v2", prefix, "Contents")
        return {key: entry["Size"] for key, _, entry in listing}

    def versions(self, prefix: str) -> list[Version]:
        listing = self._list("list_object_versions", prefix, "Versions", "DeleteMarkers")
        return [
            Version(key, entry["VersionId"], entry["IsLatest"], kind == "DeleteMarkers")
            for key, kind, entry in listing
        ]

    def unfinished_uploads(self, prefix: str) -> list[tuple[str, str]]:
        """List the key and the id of each unfinished multipart upload."""
        listing = self._list("list_multipart_uploads", prefix, "Uploads")
        return [(key, entry["UploadId"]) for key, _, entry in listing]

    def keys_in_use(self, prefix: str) -> set[str]:
        """Return the keys that have an object, an old version or an unfinished upload."""
        stored = {version.key for version in self.versions(prefix)}
        return stored | {key for key, _ in self.unfinished_uploads(prefix)}

    def open(self, key: str, version: str | None = None) -> Any:
        """Return a stream of an object's bytes, or None if there is no such object."""
        address = {"Key": self._prefix + key} | ({"VersionId": version} if version else {})
        try:
            return self.client.get_object(Bucket=self._name, **address)["Body"]
        except self.client.exceptions.NoSuchKey:
            return None

    def upload(self, key: str, file: Path) -> None:
        self.client.upload_file(str(file), self._name, self._prefix + key)

    def abort(self, key: str, upload: str) -> None:
        full_key = self._prefix + key
        self.client.abort_multipart_upload(Bucket=self._name, Key=full_key, UploadId=upload)

    def delete(self, versions: Sequence[Version]) -> None:
        # Markers go last, or an interruption would bring back what they hide.
        ordered = sorted(versions, key=lambda version: version.is_delete_marker)
        objects = [{"Key": self._prefix + v.key, "VersionId": v.id} for v in ordered]
        for start in range(0, len(objects), _MAX_DELETES):
            batch = {"Objects": objects[start : start + _MAX_DELETES]}
            if refused := self.client.delete_objects(Bucket=self._name, Delete=batch).get("Errors"):
                raise HeadwaterError(
                    f"The bucket would not delete {refused[0]['Key']} ({refused[0]['Code']}). Lift"
                    " any object lock, allow s3:DeleteObjectVersion, and try again."
                )

    def _list(self, request: str, prefix: str, *kinds: str) -> Iterator[tuple[str, str, Any]]:
        paginator = self.client.get_paginator(request)
        for page in paginator.paginate(Bucket=self._name, Prefix=self._prefix + prefix):
            for kind in kinds:
                for entry in page.get(kind, []):
                    yield entry["Key"].removeprefix(self._prefix), kind, entry


def _add_content_md5(params: dict[str, Any], **_: Any) -> None:
    """Add the header that several S3-compatible servers require. boto3 sends only a CRC32."""
    md5 = hashlib.md5(params["body"], usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = base64.b64encode(md5).decode()
