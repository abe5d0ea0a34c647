"""PostgreSQL: the ledger, the uploads' record, the locks, and schemas for MLflow and Dagster."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psycopg2

from headwater.errors import InputError
from headwater.ledger.chain import BrokenLedgerError, E, Ledger, Line
from headwater.progress import log
from headwater.workspace.local import WAITING

RECORDS_UPLOADS = "records_uploads"  # set in the project's marker once `Uploads` is complete

_RUN_LOCK, _SETUP_LOCK, _REGISTRY_LOCK = 0x4857_0001, 0x4857_0002, 0x4857_0003
_SCHEMA = f"""
    select pg_advisory_xact_lock({_SETUP_LOCK});
    create schema if not exists headwater;
    create schema if not exists mlflow;
    create schema if not exists dagster;
    create table if not exists headwater.project (key_check text not null, marker text not null);
    create unique index if not exists one_project on headwater.project ((true));
    create table if not exists headwater.ledger (number integer primary key, line text not null);
    create table if not exists headwater.copies (
        id text primary key, host text not null, used date not null, purged_to integer not null
    );
    create table if not exists headwater.uploads (
        name text collate "C" primary key, key text not null
    );
"""
_POOLER = (
    "storage.database leads to a connection pooler, such as PgBouncer, through which two runs"
    " could hold the project's lock at once. Give the address of PostgreSQL itself."
)


class _Session(threading.local):
    """One connection for each thread and database, since a lock belongs to its connection."""

    def __init__(self) -> None:
        self.connections: dict[str, Any] = {}
        self.locked: set[str] = set()


_session = _Session()


class Database:
    def __init__(self, url: str) -> None:
        self._url = url
        try:
            self._options = psycopg2.extensions.parse_dsn(url).get("options", "")
        except psycopg2.ProgrammingError as error:
            raise InputError(
                f"storage.database is not a URL that PostgreSQL takes ({str(error).strip()})."
                " Correct it. Within a value, write a space as %20 and = as %3D."
            ) from None

    def url_of(self, schema: str) -> str:
        """Return SQLAlchemy's URL for a schema. MLflow and Dagster each have a table `runs`."""
        address, _, query = self._url.partition("://")[2].partition("?")
        pairs = [pair for pair in query.split("&") if pair and not pair.startswith("options=")]
        options = quote(f"{self._options} -csearch_path={schema}".strip(), safe="=")
        return f"postgresql+psycopg2://{address}?{'&'.join([*pairs, f'options={options}'])}"

    def execute(self, query: str, *values: Any) -> list[tuple[Any, ...]]:
        """Run a query and return its rows. Reconnect if need be, unless the lock was lost too."""
        if self._url in _session.connections:
            try:
                return self._run(query, values)
            except (psycopg2.OperationalError, psycopg2.InterfaceError):
                if self._url in _session.locked:
                    raise
        _session.connections[self._url] = self._connect()
        if self._run("select to_regclass('headwater.uploads')") == [(None,)]:
            self._run(_SCHEMA)
        return self._run(query, values)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try_lock = "select pg_try_advisory_lock(%s)"
        if self.execute(try_lock, _RUN_LOCK) == [(False,)]:
            log.info(WAITING)
            while self.execute(try_lock, _RUN_LOCK) == [(False,)]:
                time.sleep(0.5)
        _session.locked.add(self._url)
        try:
            yield
        finally:
            _session.locked.remove(self._url)
            with suppress(psycopg2.Error):
                self._run("select pg_advisory_unlock(%s)", (_RUN_LOCK,))

    @contextmanager
    def registry_locked(self) -> Iterator[None]:
        with closing(self._connect()) as connection, connection.cursor() as cursor:
            cursor.execute("select pg_advisory_lock(%s)", (_REGISTRY_LOCK,))
            yield

    def is_locked(self) -> bool:
        with closing(self._connect()) as connection, connection.cursor() as cursor:
            cursor.execute("select not pg_try_advisory_xact_lock(%s)", (_RUN_LOCK,))
            return bool(cursor.fetchone()[0])

    def _connect(self) -> Any:
        """Open a session that can hold a lock for as long as a run takes."""
        try:
            connection = psycopg2.connect(self._url, connect_timeout=10, keepalives_idle=30)
        except psycopg2.OperationalError as error:
            if "unsupported startup parameter" in str(error):  # PgBouncer's answer to `options`
                raise InputError(_POOLER) from None
            reason = str(error).partition("FATAL:")[2].strip().partition("\n")[0]
            if self._options and ("parameter" in reason or "command-line argument" in reason):
                raise InputError(
                    f"PostgreSQL refuses the options in storage.database ({reason}). Correct them."
                ) from None
            raise
        connection.autocommit = True
        with connection.cursor() as cursor:
            # A pooler greets its client with a process id of its own making.
            cursor.execute("select pg_backend_pid()")
            if cursor.fetchone()[0] != connection.get_backend_pid():
                connection.close()
                raise InputError(_POOLER)
            cursor.execute(  # through pg_settings, since servers before 14 lack the setting
                "select set_config(name, '0', false) from pg_settings"
                " where name = 'idle_session_timeout'"
            )
        return connection

    def _run(self, query: str, values: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
        with _session.connections[self._url].cursor() as cursor:
            cursor.execute(query, values or None)
            return list(cursor.fetchall()) if cursor.description else []


class SharedLedger(Ledger):
    """The ledger in a table. A run appends on its lock's connection, so both fail together."""

    def __init__(self, database: Database) -> None:
        super().__init__(Path("headwater.ledger"))
        self._database = database

    def exists(self) -> bool:
        return bool(self._database.execute("select 1 from headwater.ledger limit 1"))

    def append(self, entry: E) -> E:
        query = "insert into headwater.ledger values (%s, %s) on conflict do nothing returning 1"
        while True:  # until nobody else takes the number first
            self._read()
            entry, text = self._next_line(entry)
            if self._database.execute(query, entry.number, text.decode()):
                return entry

    def _read(self) -> list[Line]:
        query = "select line from headwater.ledger where number > %s order by number"
        for (text,) in self._database.execute(query, len(self._lines)):
            if not self._accept(text.encode()):
                raise BrokenLedgerError(
                    f"Row {len(self._lines) + 1} of the table {self.path} is not as it was written."
                    " Restore the database from a backup."
                )
        return self._lines


class Uploads:
    """Maps each name written to the bucket, such as `files/SHA256`, to its key, usually equal.

    A run writes here on its lock's connection, so it stops uploading when it loses the lock.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def key_of(self, name: str) -> str | None:
        rows = self._database.execute("select key from headwater.uploads where name = %s", name)
        return rows[0][0] if rows else None

    def below(self, prefix: str) -> dict[str, str]:
        """Return the key of each name that starts with `prefix`."""
        query = "select name, key from headwater.uploads where starts_with(name, %s)"
        return dict(self._database.execute(query, prefix))

    def add(self, keys: Mapping[str, str]) -> None:
        """Record keys by their names. A name that is recorded already keeps its key."""
        insert = "insert into headwater.uploads select * from unnest(%s::text[], %s::text[])"
        self._database.execute(f"{insert} on conflict do nothing", list(keys), list(keys.values()))

    def remove(self, names: Iterable[str]) -> None:
        self._database.execute("delete from headwater.uploads where name = any(%s)", list(names))
