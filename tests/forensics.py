"""Search a folder as an investigator would: in raw bytes, and in whatever a file decodes to."""

import gzip
import hashlib
import sqlite3
from contextlib import closing

import duckdb
import pyarrow.parquet as pq


def files_holding(folder, text):
    """List the files below a folder that hold a text, in any case, encoding or file format."""
    encodings = _encodings(text)
    return sorted(
        path.relative_to(folder).as_posix()
        for path in list(folder.rglob("*"))
        if path.is_file()
        and any(f in view.lower() for view in _decoded_views(path) for f in encodings)
    )


def stored(project, *texts):
    """Return the texts that some file in the project's `.headwater` folder holds."""
    paths = [path for path in (project.folder / ".headwater").rglob("*") if path.is_file()]
    everything = b"\n".join(view for path in paths for view in _decoded_views(path)).lower()
    return [text for text in texts if any(encoded in everything for encoded in _encodings(text))]


def weights_in(folder):
    """Hash every file of weights below a folder."""
    files = folder.rglob("*.safetensors")
    return {hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def _encodings(text):
    return [text.lower().encode(encoding) for encoding in ("utf-8", "utf-16-le")]


def _decoded_views(path):
    """Yield a file's name, its bytes, and its content if it is gzip, Parquet or a database."""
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
