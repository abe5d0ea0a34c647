"""List and download the files at an address that fsspec knows, such as s3://BUCKET/PREFIX."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headwater.curation.intake.remote.base import RemoteFile
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.hashing import digest

_CHANGE_MARKS = (
    "size", "ETag", "etag", "md5Hash", "generation", "LastModified", "last_modified", "mtime",
    "created",
)  # fmt: skip


@dataclass
class BucketFile(RemoteFile):
    name: str
    file_system: Any
    info: dict[str, Any]

    @property
    def version(self) -> str:
        return digest([self.name, [str(self.info.get(mark)) for mark in _CHANGE_MARKS]])

    def download(self, target: Path, after: Any = None) -> None:
        with _explained(self.name):
            self.file_system.get_file(self.info["name"], str(target))


def bucket_files(address: str, is_data_file: re.Pattern[str]) -> dict[str, BucketFile]:
    """List the file at an address, those that match it, or the data files under it."""
    import fsspec

    protocol = address.partition("://")[0]
    if protocol in ("s3", "s3a"):
        require_extra("sources", f"Reading {protocol}://", "s3fs")
    with _explained(address):
        options = {"use_listings_cache": False} if protocol.startswith(("s3", "g", "a")) else {}
        file_system, path = fsspec.url_to_fs(address, **options)
        if glob.has_magic(path):
            found = file_system.glob(path, detail=True)
        elif file_system.isfile(path):
            found = {path: file_system.info(path) | {"name": path}}
        else:
            under = file_system.find(path, detail=True).items()
            found = {key: info for key, info in under if is_data_file.fullmatch(Path(key).name)}
    root = address.rstrip("/").removesuffix(path.rstrip("/"))  # all that fsspec took off
    files = (info for info in found.values() if info["type"] == "file")
    return {root + f["name"]: BucketFile(root + f["name"], file_system, f) for f in files}


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(f"{address} needs another package. {error}.") from None
    except Exception as error:  # each file system raises those of its own client
        raise InputError(
            f"Cannot read {address} ({type(error).__name__}). Check the address, and the"
            " credentials in the environment, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."
        ) from None
