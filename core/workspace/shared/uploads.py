"""The record, in PostgreSQL, of every key that Headwater has written to the bucket."""

from collections.abc import Iterable, Mapping

from headwater.workspace.shared.database import Database

RECORDS_UPLOADS = "records_uploads"  # set in the project's marker once the record is complete


class Uploads:
    """Maps each name, such as `files/SHA256`, to its key, which is nearly always the same.

    A run writes here on its lock's connection, so it stops uploading when it loses the lock.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def key_of(self, name: str) -> str | None:
        found = self._database.ask("select key from headwater.uploads where name = %s", name)
        return found[0][0] if found else None

    def below(self, prefix: str) -> dict[str, str]:
        """Return the key of each name that starts with `prefix`."""
        query = "select name, key from headwater.uploads where starts_with(name, %s)"
        return dict(self._database.ask(query, prefix))

    def add(self, keys: Mapping[str, str]) -> None:
        """Record keys by their names. A name that is recorded already keeps its key."""
        self._database.ask(
            "insert into headwater.uploads select * from unnest(%s::text[], %s::text[])"
            " on conflict do nothing",
            list(keys),
            list(keys.values()),
        )

    def remove(self, names: Iterable[str]) -> None:
        self._database.ask("delete from headwater.uploads where name = any(%s)", list(names))
