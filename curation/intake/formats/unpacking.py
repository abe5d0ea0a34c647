"""Open a file that may be compressed, and refuse a decompression bomb.

fsspec is not used: it picks the codec by the file's name, and sets no limit on the unpacked size.
"""

import gzip
import io
from pathlib import Path
from typing import IO, Any

_FREE_BYTES = 64 * 2**20  # any file may unpack to this
_RATIO = 200


class DecompressionLimitError(Exception):
    """A file unpacks to far more than its size."""


def check_unpacked_size(unpacked: int, packed: int) -> None:
    if unpacked > max(_FREE_BYTES, _RATIO * packed):
        raise DecompressionLimitError(f"over {_FREE_BYTES >> 20} MiB and {_RATIO} times its size")


def open_bytes(path: Path) -> IO[bytes]:
    file = path.open("rb")
    magic = file.peek(4)[:4]
    if magic[:2] == b"\x1f\x8b":
        return io.BufferedReader(_LimitedReader(gzip.open(file), file))
    if magic == b"\x28\xb5\x2f\xfd":
        import pyarrow as pa

        return io.BufferedReader(_LimitedReader(pa.input_stream(file, compression="zstd"), file))
    return file


class _LimitedReader(io.RawIOBase):
    """Checks the limit after each read, so that a large bomb is refused as soon as a small one."""

    def __init__(self, unpacked: Any, packed: IO[bytes]) -> None:
        self._unpacked, self._packed, self._size = unpacked, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._unpacked.readinto(buffer)
        self._size += count
        check_unpacked_size(self._size, self._packed.tell())
        return count

    def close(self) -> None:
        self._unpacked.close()
        self._packed.close()
        super().close()
