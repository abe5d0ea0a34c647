"""MLflow's SQLite file, read without MLflow, which takes seconds to import."""

import sqlite3
from pathlib import Path
from typing import Any

from headwater.storage.sqlite_files import damaged, open_sqlite

_REMEDY = (
    "Restore it from a backup, or delete it. That loses MLflow's list of runs and its registry,"
    " but no stored data or weights."
)
_LOCATIONS = {  # MLflow's columns that hold absolute paths
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


class MlflowFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check(self) -> None:
        """Read the whole file, and raise an error that names it if any page is damaged."""
        if self._select("pragma quick_check(1)") not in ([], [("ok",)]):
            raise damaged(self.path, _REMEDY)

    def experiment_of(self, run_id: str) -> str | None:
        rows = self._select("select experiment_id from runs where run_uuid = ?", run_id)
        return str(rows[0][0]) if rows else None

    def follow_move(self, artifacts_uri: str) -> None:
        """Point the stored paths at this project's artifacts, after it was moved or copied.

        MLflow has no call for this, and without it a copy would use the original's artifacts.
        """
        old_locations = self._select(
            "select artifact_location from experiments"
            " where artifact_location like '%/.headwater/artifacts' and artifact_location != ?",
            artifacts_uri,
        )
        for (old,) in old_locations:
            with open_sqlite(self.path, _REMEDY) as db, db:
                db.execute("begin immediate")
                for table, columns in _LOCATIONS.items():
                    for column in columns:
                        update = f"update {table} set {column} = replace({column}, ?, ?)"
                        db.execute(update, (old, artifacts_uri))

    def _select(self, query: str, *values: str) -> list[Any]:
        """Return a query's rows, or none if MLflow has yet to create the file or its tables."""
        if not self.path.exists():
            return []
        with open_sqlite(self.path, _REMEDY) as db:
            try:
                return db.execute(query, values).fetchall()
            except sqlite3.OperationalError as error:
                if "no such table" in str(error):
                    return []
                raise
