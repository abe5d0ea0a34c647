"""Search a folder as an investigator would: in raw bytes, and in whatever a file decodes to."""

import gzip
import sqlite3
from contextlib import closing

import duckdb
import pyarrow.parquet as pq


def files_holding(folder, text):
    forms = [text.lower().encode(encoding) for encoding in ("utf-8", "utf-16-le")]
    return sorted(
        path.relative_to(folder).as_posix()
        for path in list(folder.rglob("*"))
        if path.is_file() and any(f in seen.lower() for seen in _views(path) for f in forms)
    )


def _views(path):
    yield path.name.encode()
    yield (data := path.read_bytes())
    if data.startswith(b"\x1f\x8b"):
        yield gzip.decompress(data)
    elif data.startswith(b"PAR1"):
        yield repr(pq.read_table(path).to_pylist()).encode()
    elif data.startswith(b"SQLite format 3"):
        with closing(sqlite3.connect(path)) as db:
            for (table,) in db.execute("select name from sqlite_master where type = 'table'"):
                yield repr(db.execute(f'select * from "{table}"').fetchall()).encode()
    elif data[8:12] == b"DUCK":
        with duckdb.connect(path, read_only=True) as db:
            for _, schema, table, *_ in db.sql("show all tables").fetchall():
                yield repr(db.sql(f'from "{schema}"."{table}"').fetchall()).encode()
