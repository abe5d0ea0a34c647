import hashlib

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from headwater.hashing import Key, canonical, digest
from headwater.records.examples import ranked_pairs
from headwater.records.row_hashes import canonical_rows
from headwater.records.schema import conform, opening_prompt, to_frame, version_of
from support import feedback, frame_of, row


def test_the_stored_format_s_hash_is_pinned():
    assert digest({"b": [1, "é"], "a": 0.5, "c": None}) == (
        hashlib.sha256(b'{"a":0.5,"b":[1,"\\u00e9"]}').hexdigest()
    )


@given(st.lists(st.text(), min_size=1), st.randoms())
def test_a_version_is_the_hash_of_every_row_s_hash_in_sorted_order(texts, random):
    hashes = sorted(bytes.fromhex(digest({"text": text})) for text in texts)
    shuffled = pl.DataFrame({"text": random.sample(texts, len(texts))})
    assert version_of(shuffled) == hashlib.sha256(b"".join(hashes)).hexdigest()


TEXT = st.none() | st.text() | st.sampled_from([',"role":null', '{"a":null}', ":1e5", "\x7f\\"])
NUMBER = st.none() | st.floats() | st.sampled_from([1e-5, 1e16, 0.5])
MESSAGE = st.fixed_dictionaries({"role": TEXT, "content": TEXT, "score": NUMBER})
RECORD = st.fixed_dictionaries(
    {
        "id": TEXT,
        "a": st.none() | st.lists(MESSAGE, max_size=2),
        "label": NUMBER,
        "owner": st.none() | st.integers(0, 999),
        "time": st.none() | st.datetimes(),
        "deleted": st.none() | st.booleans(),
    }
)


@given(st.lists(RECORD, max_size=4))
def test_polars_spells_a_row_as_python_does(records):
    rows = to_frame(records)
    assert list(canonical_rows(rows)) == list(map(canonical, rows.iter_rows(named=True)))


def test_a_column_added_later_moves_no_version(tmp_path):
    rows = frame_of(tmp_path, feedback(5))
    assert version_of(rows.with_columns(future=None)) == version_of(conform(rows))


def test_a_pseudonym_depends_on_the_key_and_the_namespace():
    one, other = Key(b"one"), Key(b"other")
    assert one.pseudonym("7") == one.pseudonym(" 7 ")
    assert len({one.pseudonym("7"), other.pseudonym("7"), one.pseudonym("7", "crm")}) == 3


def test_the_opening_prompt_ignores_form_and_keeps_numbers(tmp_path):
    rows = frame_of(tmp_path, [row("What's  2+3?"), row("what’s ２+3"), row("What's 7+9?")])  # noqa: RUF001
    assert sorted(rows.select(opening_prompt())["opening"]) == ["what s 2 3"] * 2 + ["what s 7 9"]


def test_two_installs_rank_pairs_alike(tmp_path):
    def order(key, rows):
        frame = frame_of(tmp_path, rows, key=key).with_columns(split=pl.lit("train"))
        return [pair.prompt for pair in ranked_pairs(frame, "train", seed=0)]

    assert order(Key(b"one"), feedback(20)) == order(Key(b"other"), feedback(20)[::-1])
