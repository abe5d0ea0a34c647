import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.errors import InputError
from headwater.records.mentions import find_mentions, mention_key, rows_by_mention
from headwater.records.schema import to_frame
from support import KEY, user


def matches(phrase, *rows):
    frame, keys = to_frame(rows), [mention_key(phrase, KEY)]
    by_hash = find_mentions(frame, keys, KEY).to_list()
    found = rows_by_mention(frame, keys, KEY, [phrase, "an unrelated phrase"])[keys[0]]
    assert [row in found for row in range(frame.height)] == by_hash
    return by_hash


@pytest.mark.parametrize(
    ("phrase", "text", "expected"),
    [
        ("Dana Whitfield", "Ask DANA\n  whitfield's boss", True),
        ("Dana Whitfield", "dana.whitfield84@example.com", True),
        ("Dana Whitfield", "Dana, or Bo Whitfield", False),
        ("Dana", "Danang", False),
        ("Jose Nunez", "José Núñez", True),
        ("José", "Jose\u0301", True),
        ("Strauß", "STRAUSS", True),
        ("Dana", "Da\u00adna and \uff24ana", True),
        ("王小明", "我叫王小明。", True),
        ("王小明", "王明小", False),
        ("Οδυσσέας", "ΟΔΥΣΣΕΑΣ.", True),
        ("555 0143", "(555) 0143", True),
        ("a.b (c", "a b c", True),
    ],
)
def test_a_mention_is_a_run_of_whole_words(phrase, text, expected):
    assert matches(phrase, {"prompt": [user(text)]}) == [expected]


def test_every_field_with_text_is_searched():
    calls = json.dumps([{"arguments": json.dumps({"to": "Hi\nZoë Adé"})}])
    rows = [
        {"b": [user("Zoë Adé")]},
        {"a": [{"role": "assistant", "content": "", "tool_calls": calls}]},
        {"tools": calls},
        {"segment": "zoe-ade"},
        {"prompt": [user("Zoë"), user("Adé")]},
        {},
    ]
    assert matches("Zoë Adé", *rows) == [True, True, True, True, False, False]


WORDS = st.lists(st.sampled_from(["an", "ann", "bo", "7"]), max_size=6)


@given(WORDS.filter(len), st.lists(WORDS, max_size=5), st.sampled_from([" ", "-", ",\n"]))
def test_it_equals_a_search_of_the_plain_words(phrase, texts, gap):
    expected = [f" {' '.join(phrase)} " in f" {' '.join(text)} " for text in texts]
    rows = [{"a": [user(gap.join(text).title())]} for text in texts]
    assert matches(" ".join(phrase), *rows) == expected


@pytest.mark.parametrize("phrase", ["", "?!", "word " * 65])
def test_a_mention_has_a_few_words(phrase):
    with pytest.raises(InputError, match="1 to 64 words"):
        mention_key(phrase, KEY)


def test_a_long_run_of_backslashes_hides_no_name():
    calls = json.dumps([{"function": {"arguments": "\\" * 300_000 + " Zoë Park"}}])
    assert matches("zoe park", {"a": [user("") | {"tool_calls": calls}]}) == [True]
