"""Show how a file would be read, without reading it into a project."""

import tempfile
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import tomlkit

from headwater.audit.formats import as_trl
from headwater.curation.intake.files import find_files
from headwater.curation.intake.reading import SAMPLE_ROWS, read_records
from headwater.errors import InputError
from headwater.settings.loading import load_settings, parse_settings
from headwater.settings.sources import Source

_KEPT = ("line", "layout", "kind", "authors", "annotators", "model_a", "model_b", "segment")


def preview_file(
    folder: Path, file: str, source: str | None, settings: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """Check the settings at once, and return a lazy iterator over the file's records."""
    declared = load_settings(folder).sources if source else {}
    if source and source not in declared:
        raise InputError(f"The project has no source {source}. Declare it with `headwater add`.")
    table = declared[source].model_dump(exclude_unset=True) if source else {}
    text = tomlkit.dumps({"name": "preview", "sources": {"preview": table}})
    parsed = parse_settings(text, {"sources.preview": {**settings, "path": file}})
    return read_source(parsed.sources["preview"], folder)


def read_source(source: Source, folder: Path, limit: int | None = None) -> Iterator[dict[str, Any]]:
    """Yield the records of a source's files, at most `limit` rows of each."""
    files = find_files(folder, source, download=True)
    if not files:
        raise InputError(f"No feedback file matches {', '.join(source.path)}. Check the path.")
    for name, file in files.items():
        with tempfile.TemporaryDirectory() as scratch:
            if not isinstance(path := file, Path):
                path.download(Path(scratch, "download"))
                path = Path(scratch, "download")
            records = read_records(path, name, source, folder, limit)
            # A small file is judged whole before any of it is shown.
            for record in chain(list(islice(records, SAMPLE_ROWS)), records):
                yield {"file": name} | _shown(record)


def _shown(record: dict[str, Any]) -> dict[str, Any]:
    if "problem" in record:
        return {"line": record["line"], "problem": record["problem"]}
    time = {"time": record["time"].isoformat()} if record["time"] else {}
    return as_trl(record) | {key: record[key] for key in _KEPT if record[key]} | time
