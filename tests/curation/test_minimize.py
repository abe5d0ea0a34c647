import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.curation.minimize.redaction import count_findings, minimize, redact
from headwater.curation.minimize.rules import find_spans
from support import frame_of, row, user

# Published test numbers, reserved ranges, and keys assembled here.
PERSONAL = {
    "EMAIL": ["o'neil.a+tag@mail.example.co.uk", "josé@example.org", "почта@пример.рф"],
    "PHONE": [
        "+44 20 7946 0958",
        "(202) 555-0143",
        "202-555-0143",
        "+1 (202) 555-0143",
        "020 7946 0958",
        "+33 1 99 00 12 34",
        "+12025550143",
    ],
    "CARD": [
        "4111 1111 1111 1111",
        "4111-1111-1111-1111",
        "3782 822463 10005",
        "2221000000000009",
        "6205500000000000004",
    ],
    "IBAN": ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000", "BE68 5390 0754 7034"],
    "SECRET": [
        "sk-proj-" + "a1" * 20,
        "ghp_" + "A1" * 18,
        "AKIA" + "X" * 16,
        "-----BEGIN RSA PRIVATE KEY-----\nAB/c+\n-----END RSA PRIVATE KEY-----",
    ],
}
HARMLESS = [
    "at 1748503543012 ms",
    "4111 1111 1111 1112",
    "GB83 WEST 1234 5698 7654 32",
    "call on 2026-01-05",
    "from 1914-1918 and 1939-1945",
    "pi is 3.14159265358979",
    "ping 127.0.0.1 or 192.168.100.200",
    "it costs $1 200 300",
    "100 200 300 400 500",
    "ISBN 978-3-16-148410-0",
    "icon@2x.png and @mention",
    "The password is required.",
    "token = tokenizer2(text)",
    "sk-learn-is-a-well-known-library",
]


def found(text):
    return [(span.type, text[span.start : span.end]) for span in find_spans(text)]


def redacted(tmp_path, line):
    return redact(frame_of(tmp_path, [line]).row(0, named=True), find_spans)[0]


@pytest.mark.parametrize(("kind", "value"), [(k, v) for k, vs in PERSONAL.items() for v in vs])
@pytest.mark.parametrize("sentence", ["{}", "🙂 Use {}.", "It is ({}), then", "Try {} and 12 more"])
def test_a_value_is_found_whole(kind, value, sentence):
    assert found(sentence.format(value)) == [(kind, value)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my password is hunter2!x.", [("SECRET", "hunter2!x")]),
        ("postgres://app:s3cret@db/prod", [("SECRET", "s3cret")]),
        ("Call me on 5550143", [("PHONE", "5550143")]),
        ("card 4111 1111 1111 1111 12 28", [("CARD", "4111 1111 1111 1111")]),
        ("邮箱是li@example.com谢谢", [("EMAIL", "li@example.com")]),
    ],
)
def test_context_is_used_and_left_alone(text, expected):
    assert found(text) == expected


@pytest.mark.parametrize("text", HARMLESS)
def test_look_alikes_are_left(text):
    assert found(text) == []


def test_a_value_has_one_placeholder_across_a_pair(tmp_path):
    line = row("I am A@example.com", "Sent to b@example.com, not a@example.com", "a@example.com?")
    record = redacted(tmp_path, line)
    assert [record[part][0]["content"] for part in ("prompt", "a", "b")] == [
        "I am [EMAIL_1]",
        "Sent to [EMAIL_2], not [EMAIL_1]",
        "[EMAIL_1]?",
    ]


def test_placeholders_do_not_betray_the_label(tmp_path):
    one, other = "Write to a@example.com", "Ask b@example.com"
    forward, backward = (
        redacted(tmp_path, row("Q", one, other)),
        redacted(tmp_path, row("Q", other, one)),
    )
    assert (forward["a"], forward["b"]) == (backward["b"], backward["a"])


def test_tool_calls_are_redacted_and_stay_json(tmp_path):
    arguments = json.dumps({"card": 4111111111111111, "note": "to\nb@example.com", "n": 2})
    call = {"role": "assistant", "tool_calls": [{"function": {"arguments": arguments}}]}
    [after] = json.loads(redacted(tmp_path, row("Q", [call]))["a"][0]["tool_calls"])
    assert json.loads(after["function"]["arguments"]) == {
        "card": "[CARD_1]",
        "note": "to\n[EMAIL_1]",
        "n": 2,
    }


def test_what_minimizing_makes_identical_is_dropped(tmp_path):
    lines = [
        row("Q", "Use a@example.com", "Use b@example.com"),
        row("I am a@example.com"),
        row("I am b@example.com"),
    ]
    rows = frame_of(tmp_path, lines).with_columns(split=pl.Series(["train", "train", "test"]))
    output = minimize(rows, find_spans)
    reasons = dict(output.decisions.select("id", "reason").iter_rows())
    assert [reasons[id_] for id_ in rows["id"]] == [
        "identical_after_minimizing",
        "redacted",
        "prompt_in_train",
    ]
    assert count_findings(rows, find_spans).to_list() == [2, 1, 1]


PIECES = (
    [value for values in PERSONAL.values() for value in values]
    + HARMLESS
    + ["password:", "call", "1"]
)


@given(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=5),
    st.sampled_from([" ", ", ", "\n", ""]),
)
def test_a_second_scan_finds_nothing(pieces, glue):
    record = {"prompt": [user(glue.join(pieces))], "a": [], "b": [], "tools": None, "segment": None}
    assert find_spans(redact(record, find_spans)[0]["prompt"][0]["content"]) == []
