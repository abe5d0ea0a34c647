"""Fetch the rows of a SQL query, over a connection that cannot write."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from headwater.curation.intake.remote.base import RemoteFile, digest_rows, plain, write_rows
from headwater.errors import InputError
from headwater.extras import require_extra
from headwater.hashing import digest
from headwater.settings.sources import Source

_TABLE = re.compile(r'(?i)\bfrom\s+([\w."$]+)')
_BATCH_ROWS = 2000
_CONNECT_SECONDS = 10


class Query(RemoteFile):
    """A query's result. Its name ends with the first table that the query selects from."""

    def __init__(self, source: Source, project: Path) -> None:
        text, self._address = str(source.query).strip().rstrip(";"), source.path[0]
        self._project, self._cursor = project, source.cursor_field
        # A colon would start a bound parameter, and a comment would swallow the bracket.
        self._rows = sql.text(text.replace(":", r"\:") + "\n").columns().subquery("feedback_rows")
        table = _TABLE.search(re.sub(r"(?i)extract\s*\(\s*\w+\s+from|--.*", "", text))
        self.name = f"{self._address}#{table[1] if table else 'query'}".replace('"', "")

    @cached_property
    def version(self) -> str:
        if not self._cursor:
            return digest([self.name, digest_rows(self._fetch(self._select("*")))])
        totals = self._select(sql.func.count(), sql.func.max(sql.column(self._cursor)))
        return digest([self.name, digest_rows(self._fetch(totals))])

    def download(self, target: Path, after: Any = None) -> Any:
        """Write the rows. Those at the cursor come again, since more may have joined them."""
        statement, last = self._select("*"), after
        if self._cursor:
            cursor: Any = sql.column(self._cursor)
            [latest] = self._fetch(self._select(sql.func.max(cursor).label("latest")))
            last = latest["latest"]
            if after is not None:
                since = sql.bindparam("after", after, type_=sql.types.NullType())
                statement = statement.where((cursor >= since) | cursor.is_(None))
        write_rows(self._fetch(statement), target, self.name)
        return last if isinstance(last, int | float | str | None) else plain(last)

    def _select(self, *columns: Any) -> Any:
        named = (sql.literal_column(c) if isinstance(c, str) else c for c in columns)
        return sql.select(*named).select_from(self._rows)

    def _fetch(self, statement: Any) -> Iterator[Mapping[str, Any]]:
        with self._connect() as connection:
            result = connection.execution_options(yield_per=_BATCH_ROWS).execute(statement)
            if len(set(names := list(result.keys()))) < len(names):
                twice = next(name for name in names if names.count(name) > 1)
                raise InputError(f"{self.name} has two columns named {twice}. Rename one with AS.")
            yield from (dict(zip(names, row, strict=True)) for row in result)

    @contextmanager
    def _connect(self) -> Iterator[sql.Connection]:
        try:
            with self._engine().connect() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            # These two are about the connection or the query's text. Others may quote a value.
            is_safe = isinstance(error, sql.exc.OperationalError | sql.exc.ProgrammingError)
            cause = getattr(error, "orig", error)
            said = str(cause).strip().partition("\n")[0] if is_safe else type(cause).__name__
            raise InputError(
                f"Cannot read {self.name}: {said.rstrip('.')}. Check the source's path and query,"
                " and the credentials in the environment, such as PGPASSWORD."
            ) from None

    def _engine(self) -> sql.Engine:
        address = os.path.expandvars(self._address)
        if unset := re.fullmatch(r"\$\{?(\w+)\}?", address):
            raise InputError(f"A source's address is in {unset[1]}, which is not set. Export it.")
        url, options = sql.make_url(address), dict[str, Any]()
        if url.get_backend_name() == "sqlite":
            file = (self._project / Path(url.database or "").expanduser()).absolute()
            url = url.set(database=file.as_uri(), query={"mode": "ro", "uri": "true"})
        elif url.drivername in ("postgres", "postgresql"):
            require_extra("sources", "Reading PostgreSQL", "psycopg2")
            url = url.set(drivername="postgresql+psycopg2")
            options["connect_args"] = {"connect_timeout": _CONNECT_SECONDS}
            options["execution_options"] = {"postgresql_readonly": True}
        try:
            return sql.create_engine(url, poolclass=sql.NullPool, **options)
        except ImportError as error:
            raise InputError(
                f"{self._address} needs the package {error.name}. Install it."
            ) from None
