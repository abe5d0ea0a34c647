"""Show how a file would be read, without reading it into a project."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from headwater.audit.formats import as_trl
from headwater.curation.intake.files import find_files
from headwater.curation.intake.reading import read_records
from headwater.errors import InputError
from headwater.settings.loading import load_settings, parse_settings
from headwater.settings.schema import Source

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
    return _records(parsed.sources["preview"], folder)


def _records(source: Source, folder: Path) -> Iterator[dict[str, Any]]:
    files = find_files(folder, source, download=True)
    if not files:
        raise InputError(f"No feedback file matches {', '.join(source.path)}. Check the path.")
    for name, path in files.items():
        for record in read_records(path, name, source, folder):
            if "problem" in record:
                del record["named"]
            else:
                time = {"time": record["time"].isoformat()} if record["time"] else {}
                record = as_trl(record) | {key: record[key] for key in _KEPT if record[key]} | time
            yield {"file": name} | record
