"""Tell a file that has arrived from one that is still being written."""

import json
import time
from contextlib import suppress
from pathlib import Path

from headwater.curation.intake.files import find_files
from headwater.errors import InputError
from headwater.settings.schema import Settings

# A file that still looks cut off after this long is read, and its faults are reported as usual.
_MAX_WAIT = 3600  # seconds

_IN_TRANSIT = {".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", ".download"}
_TAIL = 2**20  # bytes


def source_files(project: Path, settings: Settings) -> dict[str, Path]:
    """Return the local source and joined files that exist. The run reports missing ones."""
    files: dict[str, Path] = {}
    for source in settings.sources.values():
        for join in source.join.values():
            if (path := project / Path(join.path).expanduser()).is_file():
                files[join.path] = path
        with suppress(InputError):
            found = find_files(project, source) if not source.query else {}
            files |= {name: file for name, file in found.items() if isinstance(file, Path)}
    return files


def being_written(project: Path, settings: Settings) -> list[str]:
    files, settle = source_files(project, settings), settings.schedule.settle_seconds
    return [name for name, path in files.items() if not _has_arrived(path, settle)]


def wait_until_complete(project: Path, settings: Settings) -> None:
    """Wait until no source is being written, but at most an hour: a live log is never complete."""
    deadline = time.monotonic() + _MAX_WAIT
    while being_written(project, settings) and time.monotonic() < deadline:
        time.sleep(2)


def _has_arrived(path: Path, settle: float) -> bool:
    try:
        # Copying may preserve the time of modification. It cannot preserve ctime.
        idle = abs(time.time() - path.stat().st_ctime)
        return idle >= settle and (idle >= _MAX_WAIT or not _looks_cut_off(path))
    except OSError:
        return not path.is_symlink() and path.exists()


def _looks_cut_off(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL, 0))
        tail = file.read()
    match path.suffix.lower():
        case suffix if suffix in _IN_TRANSIT or not tail:
            return True
        case ".parquet":
            return not tail.endswith(b"PAR1")
        case ".xlsx":
            return b"PK\x05\x06" not in tail  # the archive's closing record
        case ".json":
            return not tail.rstrip(b" \t\r\n\0").endswith((b"]", b"}"))
        case ".jsonl" | ".ndjson":
            return not _is_json(tail.replace(b"\0", b"").rpartition(b"\n")[2])
    return False


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode("utf-8-sig", "replace").strip() or "null")
    except (ValueError, RecursionError):
        return False
    return True
