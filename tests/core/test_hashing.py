import hashlib

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from headwater.hashing import Key, digest, digest_unordered
from headwater.lessons import ranked_pairs
from headwater.records import conform, opening_prompt, version_of
from support import feedback, frame_of, row


def test_the_stored_format_s_hash_is_pinned():
    assert digest({"b": [1, "é"], "a": 0.5, "c": None}) == (
        hashlib.sha256(b'{"a":0.5,"b":[1,"\\u00e9"]}').hexdigest()
    )


@given(st.lists(st.text(), min_size=1), st.randoms())
def test_order_does_not_enter_a_version_but_every_row_does(values, random):
    assert digest_unordered(random.sample(values, len(values))) == digest_unordered(values)
    assert digest_unordered(values + values[:1]) != digest_unordered(values)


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
