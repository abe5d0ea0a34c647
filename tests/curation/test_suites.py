import json

import pytest

from headwater.curation.suites import failed_checks, read_cases
from headwater.errors import InputError
from support import assistant, user, write_lines

CALL = {"function": {"name": "refund", "arguments": {"order": 7, "why": "late"}}}
ANSWER = assistant(" Order 7 is late. ") | {"tool_calls": json.dumps([CALL])}


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        ("contains", ["late", "7"], ["late", "early"]),
        ("contains", 7, "order"),
        ("not_contains", "[1]", ["early", "late"]),
        ("regex", r"(?i)^order \d", r"\d$"),
        ("equals", ["Soon.", "Order 7 is late."], "Order 7"),
        ("tool", "refund", "cancel"),
        (
            "tool",
            {"name": "refund", "arguments": {"order": 7}},
            {"name": "refund", "arguments": {"order": 8}},
        ),
    ],
)
def test_each_check_can_pass_and_fail(tmp_path, check, passing, failing):
    rows = [{"prompt": "Hi", check: passing}, {"messages": [user("Hi")], check: failing}]
    cases = read_cases(write_lines(tmp_path / "suite.jsonl", rows))
    assert [failed_checks(case, ANSWER, "", None) for case in cases] == [[], [check]]


def test_a_spreadsheet_holds_the_same_cases(tmp_path):
    path = tmp_path / "suite.csv"
    path.write_text(
        'Prompt;Contains;Not contains\r\nHi;"[""a"", ""b""]";\r\nHo;;c\r\n', "utf-8-sig"
    )
    assert [case.checks for case in read_cases(path)] == [
        {"contains": ["a", "b"]},
        {"not_contains": ["c"]},
    ]


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"prompt": "Hi"}, "no.check"),
        ({"prompt": "Hi", "equals": "a", "contain": "b"}, "misspelt.contains"),
        ({"prompt": "Hi", "regex": "("}, "bad.regex"),
        ({"messages": [user("Hi"), assistant("Ho")], "equals": "a"}, "end.before"),
    ],
)
def test_a_case_that_could_not_fail_is_refused_by_its_line(tmp_path, row, fault):
    path = write_lines(tmp_path / "suite.jsonl", [{"prompt": "Hi", "equals": "a"}, row])
    with pytest.raises(InputError, match=f"suite.jsonl.*2.*{fault}"):
        read_cases(path)
