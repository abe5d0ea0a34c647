import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest

from headwater.cache import Cache
from headwater.errors import HeadwaterError, InputError
from headwater.hashing import digest
from headwater.ledger.book import Ledger
from headwater.ledger.entries import Request
from headwater.store import Store, replacing
from headwater.workspace import Workspace


def test_a_damaged_object_is_refused_and_can_be_replaced(tmp_path):
    store, frame = Store(tmp_path), pl.DataFrame({"id": ["a"]})
    (store.put_frame("rows", "v", frame) / "table.parquet").write_bytes(b"PAR1")
    with pytest.raises(HeadwaterError, match="missing or damaged"):
        store.read_frame("rows", "v")
    store.put_frame("rows", "v", frame)
    assert store.read_frame("rows", "v").equals(frame)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def write_half(path):
        with replacing(path) as draft:
            draft.write_text("ha")
            raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_half(tmp_path / "file")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_concurrent_appends_make_one_unbroken_chain(tmp_path):
    ledger = Ledger(tmp_path / "ledger.db")
    requests = [Request(topic=f"r{n}", action="erase", target="row", keys=[]) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ledger.append, requests))
    with closing(sqlite3.connect(ledger.path)) as db:
        rows = db.execute("select * from entries order by number").fetchall()
    assert [row[0] for row in rows] == list(range(1, 41))
    previous = ["", *(row[-1] for row in rows[:-1])]
    assert [digest([p, *row[:-1]]) for p, row in zip(previous, rows, strict=True)] == [
        r[-1] for r in rows
    ]


def test_the_cache_computes_each_text_once_per_recipe(tmp_path):
    asked = []

    def shout(texts):
        asked.extend(texts)
        return [(text, text.upper().encode()) for text in reversed(texts)]

    cache = Cache(tmp_path / "cache.db")
    assert cache.fetch("one", ["a", "b", "a"], shout) == [b"A", b"B", b"A"]
    assert cache.fetch("one", ["c", "b"], shout) == [b"C", b"B"]
    cache.fetch("other", ["a"], shout)
    assert asked == ["a", "b", "c", "a"]


def test_nothing_runs_with_a_wrong_or_missing_key(tmp_path, monkeypatch):
    key, key_file = Workspace(tmp_path).key, tmp_path / ".headwater" / "key"
    assert key_file.stat().st_mode & 0o077 == 0
    key_file.unlink()
    with pytest.raises(InputError, match="key is missing"):
        _ = Workspace(tmp_path).key
    monkeypatch.setenv("HEADWATER_KEY", "another")
    with pytest.raises(InputError, match="not the key"):
        _ = Workspace(tmp_path).key
    monkeypatch.setenv("HEADWATER_KEY", key.secret.decode())
    assert Workspace(tmp_path).key == key
    assert not key_file.exists()


def test_a_newer_format_is_refused(tmp_path):
    _ = Workspace(tmp_path).key
    (tmp_path / ".headwater" / "format.json").write_text(json.dumps({"format": 999}))
    with pytest.raises(InputError, match="Upgrade Headwater"):
        Workspace(tmp_path)
