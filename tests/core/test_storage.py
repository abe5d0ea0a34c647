import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import polars as pl
import pytest

from headwater.errors import HeadwaterError, InputError
from headwater.ledger.chain import BrokenLedgerError, Ledger
from headwater.ledger.entries import Request
from headwater.storage.cache import Cache
from headwater.storage.store import Store, replacing
from headwater.workspace.local import Workspace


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


def test_a_replacement_that_was_cut_short_is_finished(tmp_path, monkeypatch):
    store, new = Store(tmp_path), pl.DataFrame({"id": ["b"]})
    store.put_frame("snapshots", "s", pl.DataFrame({"id": ["a"]}))
    discard = store._discard

    def die_after(folder):
        discard(folder)
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "_discard", die_after)
    with pytest.raises(KeyboardInterrupt):
        store.put_frame("snapshots", "s", new)
    Store(tmp_path).sweep()
    assert store.read_frame("snapshots", "s").equals(new)


def request(n):
    return Request(id=f"r{n}", action="erase", target="row", keys=[])


def test_concurrent_appends_make_one_unbroken_chain(tmp_path):
    path = tmp_path / "ledger.jsonl"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: Ledger(path).append(request(n)), range(40)))
    lines, previous = path.read_bytes().splitlines(keepends=True), ""
    assert [json.loads(line)["number"] for line in lines] == list(range(1, 41))
    for line in lines:  # as the manual describes it
        previous = hashlib.sha256(previous.encode() + line.partition(b",")[2]).hexdigest()
        assert json.loads(line)["hash"] == previous


def test_every_byte_of_the_ledger_is_covered(tmp_path):
    path = tmp_path / "ledger.jsonl"
    for n in range(2):
        Ledger(path).append(request(n))
    original = path.read_bytes()
    for index, byte in product(range(len(original)), (None, 10, 32)):
        changed = bytearray(original)
        changed[index] = original[index] ^ 1 if byte in (None, original[index]) else byte
        path.write_bytes(changed)
        with pytest.raises(BrokenLedgerError):
            Ledger(path).hashes()


def test_a_line_that_a_power_cut_left_unfinished_is_written_over(tmp_path):
    path = tmp_path / "ledger.jsonl"
    for n in range(2):
        Ledger(path).append(request(n))
    path.write_bytes(path.read_bytes()[:-30])
    Ledger(path).append(request(2))
    assert [entry.id for entry in Ledger(path).requests()] == ["r0", "r2"]


def test_the_cache_forgets_a_row_and_whatever_has_no_owner(tmp_path):
    def padded(texts):
        return [(text, f"<{text}>".encode() * 40) for text in texts]

    cache, texts = Cache(tmp_path / "cache.db"), [f"text {n}" for n in range(600)]
    cache.fetch("base", texts, padded, [[f"row {n % 3}"] for n in range(600)])
    cache.fetch("tuned", ["text 1", "stray"], padded)
    assert (cache.count_from(["row 0"]), cache.forget(["row 0"])) == (200, 202)
    left = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert [t for t in [*texts, "stray"] if f"<{t}>".encode() in left] == [
        text for n, text in enumerate(texts) if n % 3
    ]


def test_the_cache_computes_each_text_once_per_fingerprint(tmp_path):
    computed = []

    def shout(texts):
        computed.extend(texts)
        return [(text, text.upper().encode()) for text in reversed(texts)]

    cache = Cache(tmp_path / "cache.db")
    assert cache.fetch("one", ["a", "b", "a"], shout) == [b"A", b"B", b"A"]
    assert cache.fetch("one", ["c", "b"], shout) == [b"C", b"B"]
    cache.fetch("other", ["a"], shout)
    assert computed == ["a", "b", "c", "a"]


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
        Workspace(tmp_path).open_project()
