"""How files would be read, without reading them into a project."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headwater.audit.formats import as_trl
from headwater.curation.intake.files import find_files
from headwater.curation.intake.reading import read_records
from headwater.errors import InputError
from headwater.settings.schema import Source

_KEPT = ("line", "layout", "kind", "authors", "annotators", "model_a", "model_b", "segment")


def preview_source(source: Source, folder: Path) -> Iterator[dict[str, Any]]:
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
