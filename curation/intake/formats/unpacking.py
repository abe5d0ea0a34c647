"""Open a file that may be compressed, and refuse one that swells beyond belief."""

import gzip
import io
from pathlib import Path
from typing import IO, Any

_ALLOWANCE = 64 * 2**20  # bytes
_RATIO = 200


class DecompressionLimitError(Exception):
    def __str__(self) -> str:
        return f"unpacks to over {_ALLOWANCE >> 20} MiB and {_RATIO} times its size"


def require_credible(unpacked: int, packed: int) -> None:
    if unpacked > max(_ALLOWANCE, _RATIO * packed):
        raise DecompressionLimitError


def open_bytes(path: Path) -> IO[bytes]:
    file = path.open("rb")
    magic = file.peek(4)[:4]
    if magic[:2] == b"\x1f\x8b":
        return io.BufferedReader(_Watched(gzip.open(file), file))
    if magic == b"\x28\xb5\x2f\xfd":
        import pyarrow as pa

        return io.BufferedReader(_Watched(pa.input_stream(file, compression="zstd"), file))
    return file


class _Watched(io.RawIOBase):
    """It judges by what has been read so far, so a large bomb is refused as soon as a small one."""

    def __init__(self, unpacked: Any, packed: IO[bytes]) -> None:
        self._unpacked, self._packed, self._size = unpacked, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._size += (count := int(self._unpacked.readinto(buffer)))
        require_credible(self._size, self._packed.tell())
        return count

    def close(self) -> None:
        self._unpacked.close()
        self._packed.close()
        super().close()
