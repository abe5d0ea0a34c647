"""Mappings, scales, joined feedback, and the questions that stop a file from being misread."""

import pytest

from headwater.curation.intake.questions import AmbiguousFileError
from headwater.errors import InputError
from support import assistant, pasted, user, verdicts, write_lines

QA = {"prompt": "Q", "response": "A"}
CHAT = [user("Q"), assistant("A")]


@pytest.mark.parametrize(
    ("field", "values", "expected"),
    [
        ("feedback", [1, 5], "-+"),
        ("feedback", [1, 0], "+-"),
        ("rating", [1, -1], "+-"),
        ("rating", [1, 4], "-+"),
        ("feedback", [{"stars": 1}], "-"),
        ("helpful", [False, True], "-+"),
        ("vote", [1, 0, -1], "+?-"),
        ("feedback", ["👍🏽", "👎 Not helpful"], "+-"),
    ],
)
def test_a_field_has_the_one_scale_that_fits_all_its_values(read, field, values, expected):
    assert verdicts(read(*(QA | {field: value} for value in values))) == [f"A{s}" for s in expected]
    on_messages = ({"messages": [user("Q"), assistant("A") | {field: v}]} for v in values)
    assert verdicts(read(*on_messages)) == [f"A{s}" for s in expected.replace("?", "-")]


def scored(name, *values):
    return [QA | {"feedback": [{"name": name, "value": value}]} for value in values]


@pytest.mark.parametrize(
    ("lines", "option", "expected"),
    [
        ([QA | {"feedback": 1}], 0, ["A+"]),
        ([QA | {"feedback": 1}], 1, ["A-"]),
        ([QA | {"rating": n} for n in (1, 2)], 1, ["A+", "A-"]),
        ([QA | {"rating": 1}] * 600 + [QA | {"rating": 0}], 0, ["A+"] * 600 + ["A-"]),
        (scored("toxicity", 0.9, 0.1), 1, ["A-", "A+"]),
        (scored("helpful", True) + scored("funny", False), 0, ["A+"]),
        ([QA | {"csat": n} for n in (2, 9)], 0, ["A-", "A+"]),
        ([QA | {"meta": {"review": {"thumbsUp": False}}}], 0, ["A-"]),
        ([QA | {"disliked": n} for n in (0, 1)], 0, ["A+", "A-"]),
        ([QA | {"disliked": n} for n in (False, True)], 0, ["A+", "A-"]),
        ([{"messages": [user("Q"), assistant("A") | {"reaction": "dislike"}]}], 0, ["A-"]),
        ([QA | {"better_response": "A longer one"}], 1, ["A longer one>A"]),
        ([{"ask": "Q", "bot_text": "A", "liked": "no"}], 0, ["A-"]),
        ([QA | {"score": 0.9, "human_vote": "down"}], 0, ["A-"]),
        ([QA | {"feedback": {"is_fine": False}}], 0, ["A-"]),
        ([QA | {"summary": {"feedback": [{"payload": {"emoji": "👎"}}]}}], 0, ["A-"]),
        ([QA | {"rating (1=best)": n} for n in (1, 5)], 0, ["A+", "A-"]),
        ([QA | {"stars": n} for n in (5, 1, 0)], -1, ["A+", "A-"]),
        ([{"kwargs": {"messages": CHAT[:1]}, "full_response": "A", "liked": "f"}], 0, ["A-"]),
        ([{"log": CHAT, "liked": "no"}], 0, ["A-"]),
        ([{"payload": [QA | {"liked": "no"}]}], 0, ["A-"]),
        ([{"prompt": "Q", "answer_a": "A", "answer_b": "B", "pick": "right"}], 0, ["B>A"]),
    ],
)
def test_what_is_unclear_stops_with_a_line_that_makes_it_right(read, lines, option, expected):
    with pytest.raises(AmbiguousFileError) as question:
        read(*lines)
    assert verdicts(read(*lines, **pasted(question.value, option))) == expected


@pytest.mark.parametrize(
    ("fields", "key", "expected"),
    [
        ({"request": {"caller": {"customerId": "c-7"}}}, "authors", ["c-7"]),
        ({"answered_at": "2026-03-01T10:00:00Z"}, "time", "2026-03-01T10:00:00"),
        ({"date": "03/04/2026 10:00"}, "time", "2026-04-03T10:00:00"),
        ({"consent_training": False}, "problem", "no_consent"),
        ({"opted_out": "yes"}, "problem", "no_consent"),
    ],
)
def test_an_unused_person_time_or_consent_stops_until_mapped_or_ignored(
    read, fields, key, expected
):
    with pytest.raises(AmbiguousFileError, match="line 1 has") as question:
        read(QA | fields)
    assert "c-7" not in str(question.value)
    assert read(QA | fields, **pasted(question.value))[0][key] == expected
    assert key not in read(QA | fields, **pasted(question.value, -1))[0]


def test_a_log_needs_one_consent_and_no_refusal(read):
    answers = {"a": [True, None], "b": [True, False], "c": [None, None]}
    lines = [
        turn | {"chat_id": chat, "ok": ok}
        for chat in answers
        for turn, ok in zip(CHAT, answers[chat], strict=True)
    ]
    assert [r.get("problem") for r in read(*lines, consent_field="ok")] == [
        None,
        *["no_consent"] * 2,
    ]


def test_fields_that_only_sound_like_feedback_stop_nothing(read):
    harmless = {"response_time": 1.5, "feedback": "It was slow", "created_at": "2026-03-01"}
    assert read(QA | harmless | {"updated_at": "2026-03-02", "response_id": "r 1"})[0]["kind"]


def test_a_mapping_wins_over_every_usual_name(read):
    line = QA | {"messages": CHAT, "history": "Why?", "best": "B", "label": True, "mine": None}
    fields = {"prompt": "history", "completion": "best", "label": "mine"}
    [chat] = read(line, fields=fields)
    assert chat["messages"] == [user("Why?"), assistant("B")]


@pytest.mark.parametrize(
    "path",
    ["a.b.c.0", "a.B c.0", 'a."b.c"[0]', "scores[?by == 'me'] | [0].n", "Was it good (y/n)?"],
)
def test_a_path_reaches_through_dots_json_text_and_filters(read, path):
    line = {"a": '{"b.c": [false]}', "scores": [{"by": "you", "n": True}, {"by": "me", "n": False}]}
    assert verdicts(read(QA | line | {"Was it good (y/n)?": "n"}, fields={"label": path})) == ["A-"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fields": {"label": "votes[0].up"}}, "has the declared field"),
        ({"fields": {"label": "votes[0"}}, "nor valid JMESPath"),
        ({"fields": {"label": "best(votes)"}}, "Unknown function"),
        ({"score_name": "helpfull"}, "No score in"),
        ({"join": {"feedback": {"path": "votes.jsonl", "on": {"id": "id"}}}}, "matches a row of"),
    ],
)
def test_a_mapping_that_matches_nothing_is_an_error(read, tmp_path, settings, message):
    write_lines(tmp_path / "votes.jsonl", [{"id": "other", "thumbs": "up"}])
    with pytest.raises(InputError, match=message):
        read(*(line | {"id": "x"} for line in scored("helpful", True)), **settings)


def test_a_table_of_feedback_joins_by_trace_or_by_message_and_a_changed_vote_counts_once(
    read, tmp_path
):
    votes = [("m2", "ann", 0, "2026-03-02"), ("m2", "ann", 1, "2026-03-01"), ("m4", "bo", 1, None)]
    names = ("for_id", "user_id", "value", "created_at")
    write_lines(tmp_path / "votes.jsonl", [dict(zip(names, vote, strict=True)) for vote in votes])

    def joined(key, *lines):
        return read(*lines, join={"feedback": {"path": "votes.jsonl", "on": {key: "for_id"}}})

    traces = joined("id", QA | {"id": "m2"}, QA | {"id": "m4", "response": "B"})
    assert (verdicts(traces), traces[0]["annotators"]) == (["A-", "B+"], ["ann"])
    turns = [*CHAT, user("More"), assistant("B")]
    line = {"messages": [turn | {"id": f"m{n}"} for n, turn in enumerate(turns, start=1)]}
    [chat] = joined("messages[].id", line)
    assert (verdicts([chat]), chat["annotators"]) == (["A-", "B+"], ["ann", "bo"])


def test_a_tool_of_one_s_own_takes_the_settings_that_a_preset_does(read):
    calls = [{"env": "live", "io": {"in": "Q", "out": "A"}, "mood": "sad"}, {"env": "test"}]
    records = read(
        {"account": "c-7", "calls": calls},
        each="calls",
        where="env == 'live'",
        fields={"prompt": "io.in", "completion": "io.out", "label": "mood"},
        labels={"sad": False},
        subject_field="account",
    )
    assert (verdicts(records), records[0]["authors"]) == (["A-"], ["c-7"])
