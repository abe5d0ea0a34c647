import random
import re
from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.curation.filtering.contamination import find_contaminated, read_questions
from headwater.curation.filtering.language import detect_languages
from headwater.curation.filtering.near_duplicates import find_leaks, find_near_duplicates
from headwater.curation.filtering.shingles import tokenize
from headwater.hashing import Key
from support import frame_of, row, user, write_lines

VOCABULARY = [a + b for a in "bcdfghjklmnprstv" for b in ["an", "el", "ix", "or", "ut", "ay", "oo"]]


def prose(seed, words=60):
    return " ".join(random.Random(seed).choices(VOCABULARY, k=words))


def edited(text, position=5):
    words = text.split()
    return " ".join([*words[:position], "changed", *words[position + 1 :]])


def under(system, prompt):
    return [{"role": "system", "content": system}, user(prompt)]


P, A, B = prose(1), prose(2), prose(3)
SAYING = "学而时习之，不亦说乎？有朋自远方来，不亦乐乎？人不知而不愠，不亦君子乎？"
JAPANESE = "吾輩は猫である。名前はまだ無い。どこで生れたかとんと見当がつかぬ。"
CASES = {
    "an edit in each part": (row(P, A, B), row(edited(P), edited(A), edited(B)), True),
    "case and spacing": (row("cat", "Yes!", "no"), row("Cat", "yes", " No."), True),
    "the other order of sides": (
        row(P, A, B),
        {"prompt": P, "response_a": B, "response_b": edited(A), "winner": "b"},
        True,
    ),
    "two attributions": (row(SAYING + "孔子", "好", "不"), row(SAYING + "论语", "好", "不"), True),
    "japanese": (
        row("誰?", JAPANESE, "犬"),
        row("誰?", JAPANESE.replace("無い", "ない"), "犬"),
        True,
    ),
    "short texts": (row("cat"), row("dog"), False),
    "other chinese": (row(SAYING, "好", "不"), row("三人行必有我师焉", "好", "不"), False),
    "other numbers": (row(f"{P} 2+3", A, B), row(f"{P} 7+9", A, B), False),
    "another operator": (row("2+3"), row("2*3"), False),
    "a shared system prompt": (
        row(under(prose(4, 900), "cat")),
        row(under(prose(4, 900), "dog")),
        False,
    ),
    "another system prompt": (
        row(under("Be kind", P), A, B),
        row(under("Be rude", P), A, B),
        False,
    ),
    "other replies": (row(prose(5, 900), "Yes", "No"), row(prose(5, 900), "Yes", "Perhaps"), False),
    "the opposite label": (row(P, A, edited(A)), row(P, edited(A), A), False),
    "another person's vote": (row(P, A, B, judge=1), row(P, edited(A), B, judge=2), False),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_a_near_duplicate(tmp_path, case):
    *lines, expected = CASES[case]
    assert find_near_duplicates(frame_of(tmp_path, lines), 0.75).height == expected


@given(st.lists(st.text("ab1 .é\0", max_size=12), max_size=5))
def test_tokens_are_equal_exactly_when_their_words_are(texts):
    tokens, _ = tokenize(pl.Series(texts, dtype=pl.String))
    pairs = {
        p
        for n, text in enumerate(texts)
        for p in zip(re.findall(r"\w+", text), tokens[n][1:], strict=True)
    }
    assert len(pairs) == len(dict(pairs)) == len({hashed for _, hashed in pairs})


def test_survivors_depend_on_neither_order_nor_key_and_every_copy_is_close_to_its_survivor(
    tmp_path,
):
    def phrases(text):
        return set(pairwise(["^", *text.split(), "^"]))

    chain = [P]
    for position in range(0, 60, 3):  # each is close to the last, and the ends are far apart
        chain.append(edited(chain[-1], position))

    def merges(texts, key):
        rows = frame_of(tmp_path, [row(text) for text in texts], key=Key(key))
        text_of = {id_: prompt[0]["content"] for id_, prompt in rows.select("id", "prompt").rows()}
        return {
            (text_of[copy], text_of[into]) for copy, into in find_near_duplicates(rows, 0.75).rows()
        }

    merged = merges(chain, b"one")
    assert merged == merges(chain[::-1], b"other")
    assert len(merged) > 8
    assert not {copy for copy, _ in merged} & {into for _, into in merged}
    for one, other in ((phrases(copy), phrases(into)) for copy, into in merged):
        assert len(one & other) / len(one | other) >= 0.7


def test_a_test_prompt_near_a_training_prompt_is_found(tmp_path):
    prompts = {P: "train", edited(P, 9): "train", edited(P): "test", A: "test", edited(A): "test"}
    rows = frame_of(tmp_path, map(row, prompts)).with_columns(split=pl.Series(prompts.values()))
    assert find_leaks(rows, 0.75).to_list() == [rows["id"][2]]


def test_evaluation_questions_are_found_inside_rows(tmp_path):
    template = prose(9, 100)
    questions = [
        {"question": q}
        for q in [P, "What is 2+3?", *(f"{template} {prose(n, 20)}" for n in range(20, 40))]
    ]
    lines = {
        True: [
            row(f"Please solve: {edited(P).upper()} Thanks"),
            row("Quiz me", f"{A} {P}"),
            row("what is 2 + 3"),
        ],
        False: [row(A), row("What is 7+9?"), row("Who asked what is 2+3?"), row(f"{template} {B}")],
    }
    rows = frame_of(tmp_path, lines[True] + lines[False])
    contaminated = find_contaminated(
        rows, read_questions(write_lines(tmp_path / "e.jsonl", questions), "e", [])
    )
    assert set(contaminated) == set(rows["id"][:3])


def test_a_language_is_named_only_when_it_is_clear():
    texts = [
        "Where is the parcel that I ordered last week?",
        "Wo ist das Paket, das ich bestellt habe?",
        "ok",
    ]
    assert detect_languages(pl.Series(texts)).to_list() == ["en", "de", None]
