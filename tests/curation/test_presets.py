"""Each tool's export, as JSON Lines and as a table. The rows are generated."""

import csv
import json

import pytest

from headwater.curation.intake.presets import presets
from headwater.curation.intake.questions import AmbiguousFileError
from headwater.orchestration import Project
from support import assistant, pasted, shared_data, user, verdicts

WHEN = "2026-03-01T10:00:00"
EPOCH = 1772359200
REQUEST = {"model": "m", "messages": [user("Q")]}
RESPONSE = {"choices": [{"index": 0, "message": assistant("A")}]}
TRACE = {
    "id": "t",
    "timestamp": WHEN,
    "userId": "ann",
    "sessionId": "s",
    "input": REQUEST,
    "output": "A",
}
WEBUI = {
    "history": {
        "currentId": "b",
        "messages": {
            "q": user("Q") | {"id": "q", "parentId": None},
            "a": assistant("A") | {"id": "a", "parentId": "q", "annotation": {"rating": -1}},
            "b": assistant("B") | {"id": "b", "parentId": "q", "annotation": {"rating": 1}},
        },
    }
}
SPAN = {
    "gen_ai.input.messages": json.dumps([user("Q")]),
    "gen_ai.output.messages": json.dumps([assistant("A")]),
    "user.id": "ann",
}
TWO = {"prompt": "Q", "answer1": "A", "answer2": "B"}
PRODIGY = {"_annotator_id": "ann", "_timestamp": EPOCH, "_task_hash": 1}
STEP = {"parentId": None, "feedback": None}

# By preset: a row, its verdicts, and which of the person and the time it lacks.
EXPORTS = {
    "langfuse": (TRACE | {"tags": ["x"], "user-feedback": [0], "tone": ["too curt"]}, ["A-"]),
    "langfuse-api": (
        TRACE
        | {
            "scores": [
                {
                    "name": "thumbs",
                    "source": "API",
                    "dataType": "BOOLEAN",
                    "value": 0,
                    "stringValue": "False",
                },
                {"name": "judge", "source": "EVAL", "dataType": "NUMERIC", "value": 1},
                {
                    "name": "output",
                    "source": "ANNOTATION",
                    "dataType": "CORRECTION",
                    "stringValue": "B",
                },
            ]
        },
        ["A-", "B>A"],
    ),
    "langfuse-download": (
        {
            "trace": TRACE | {"input": json.dumps(json.dumps({"args": ["Q"], "kwargs": {}}))},
            "observations": [],
        },
        [],
    ),
    "langsmith": (
        {
            "id": "r",
            "run_type": "chain",
            "start_time": WHEN,
            "inputs": {"question": "Q"},
            "outputs": {"output": "A"},
            "extra": {"metadata": {"user_id": "ann"}},
            "feedback_stats": {"user_score": {"n": 1, "avg": 0.0}},
        },
        ["A-"],
    ),
    "mlflow": (
        {
            "trace_id": "t",
            "request_time": EPOCH * 1000,
            "request": REQUEST,
            "response": RESPONSE,
            "trace_metadata": {"mlflow.trace.user": "ann"},
            "assessments": [
                {
                    "assessment_name": "thumbs",
                    "source": {"source_type": kind},
                    "feedback": {"value": up},
                    "valid": valid,
                }
                for kind, up, valid in [
                    ("HUMAN", False, True),
                    ("LLM_JUDGE", True, True),
                    ("HUMAN", True, False),
                ]
            ],
        },
        ["A-"],
    ),
    "phoenix": (
        {
            "span_kind": "LLM",
            "context.span_id": "s",
            "parent_id": None,
            "start_time": WHEN,
            "attributes.user.id": "ann",
            "attributes.output.value": "A",
            "attributes.llm.input_messages": [{"message.role": "user", "message.content": "Q"}],
            "annotation_name": "user_feedback",
            "annotator_kind": "HUMAN",
            "result.score": 0,
        },
        ["A-"],
    ),
    "phoenix-api": (
        {
            "span_kind": "CHAIN",
            "context": {"span_id": "s"},
            "start_time": WHEN,
            "attributes": {"input.value": "Q", "output.value": "A", "user.id": "ann"},
        },
        [],
    ),
    "helicone": (
        {
            "request_id": "r",
            "request_created_at": WHEN,
            "request_user_id": "ann",
            "request_body": REQUEST,
            "response_body": RESPONSE,
            "scores": {"helicone-score-feedback": 0},
        },
        ["A-"],
    ),
    "litellm": (
        {
            "request_id": "r",
            "call_type": "acompletion",
            "startTime": WHEN,
            "end_user": "ann",
            "messages": {},
            "proxy_server_request": REQUEST,
            "response": RESPONSE,
        },
        [],
    ),
    "opentelemetry": ({"name": "chat", "start_time": WHEN, "attributes": SPAN}, []),
    "otlp": (
        {
            "resourceSpans": [
                {
                    "scopeSpans": [
                        {
                            "spans": [
                                {
                                    "name": "chat",
                                    "spanId": "s",
                                    "startTimeUnixNano": str(EPOCH * 10**9),
                                    "attributes": [
                                        {"key": k, "value": {"stringValue": v}}
                                        for k, v in SPAN.items()
                                    ],
                                }
                            ]
                        }
                    ]
                }
            ]
        },
        [],
    ),
    "open-webui": ({"id": "c", "user_id": "ann", "created_at": EPOCH, "chat": WEBUI}, ["B+", "A-"]),
    "open-webui-feedback": (
        {
            "id": "f",
            "user_id": "ann",
            "created_at": EPOCH,
            "data": {"rating": -1},
            "meta": {"message_id": "a"},
            "snapshot": {"chat": {"chat": WEBUI}},
        },
        ["A-"],
    ),
    "librechat": (
        {
            "conversationId": "c",
            "endpoint": "x",
            "messagesTree": [
                {
                    "messageId": "q",
                    "isCreatedByUser": True,
                    "text": "Q",
                    "createdAt": WHEN,
                    "user": "ann",
                    "children": [
                        {
                            "messageId": "a",
                            "isCreatedByUser": False,
                            "sender": "Some model",
                            "text": "",
                            "content": [{"type": "text", "text": {"value": "A"}}],
                            "feedback": {"rating": "thumbsDown"},
                        }
                    ],
                }
            ],
        },
        ["A-"],
    ),
    "chainlit": (
        {
            "id": "t",
            "createdAt": WHEN,
            "userId": "ann",
            "steps": [
                STEP | {"id": "q", "type": "user_message", "output": "Q"},
                STEP | {"id": "r", "type": "run", "feedback": {"forId": "r", "value": 0}},
                STEP | {"id": "a", "type": "assistant_message", "output": "A", "parentId": "r"},
            ],
        },
        ["A-"],
    ),
    "chatgpt": (
        {
            "id": "c",
            "create_time": EPOCH,
            "current_node": "a",
            "mapping": {
                "root": {"id": "root", "parent": None, "message": None},
                **{
                    id_: {
                        "id": id_,
                        "parent": parent,
                        "message": {
                            "author": {"role": role},
                            "content": {"content_type": "text", "parts": [id_.upper()]},
                        },
                    }
                    for id_, parent, role in [
                        ("q", "root", "user"),
                        ("a", "q", "assistant"),
                        ("b", "q", "assistant"),
                    ]
                },
            },
        },
        [],
        "person",
    ),
    "claude": (
        {
            "uuid": "c",
            "created_at": WHEN,
            "account": {"uuid": "ann"},
            "chat_messages": [
                {"sender": "human", "text": "Q"},
                {"sender": "assistant", "text": "A"},
            ],
        },
        [],
    ),
    "label-studio": (
        {
            "id": 1,
            "created_at": WHEN,
            "data": TWO,
            "predictions": [],
            "annotations": [
                {
                    "completed_by": {"id": "ann"},
                    "result": [{"from_name": "p", "value": {"selected": "right"}}],
                },
                {"completed_by": "bo", "was_cancelled": True, "result": []},
            ],
        },
        ["B>A"],
    ),
    "argilla": (
        TWO
        | {
            "status": "completed",
            "best.responses": [["answer2", "answer1"]],
            "best.responses.users": ["ann"],
        },
        ["B>A"],
        "time",
    ),
    "argilla-records": (
        {
            "fields": {"prompt": "Q", "response": "A"},
            "suggestions": {},
            "responses": {"helpful": [{"value": "no", "user_id": "ann"}]},
        },
        ["A-"],
        "time",
    ),
    "prodigy-choice": (
        PRODIGY
        | {
            "text": "Q",
            "options": [{"id": n, "text": t} for n, t in enumerate("ABC")],
            "accept": [1],
            "answer": "accept",
        },
        ["B>A", "B>C"],
    ),
    "prodigy": (PRODIGY | {"prompt": "Q", "response": "A", "answer": "reject"}, ["A-"]),
    "prodigy-compare": (
        PRODIGY
        | {
            "input": {"text": "Q"},
            "accept": {"text": "A"},
            "reject": {"text": "B"},
            "answer": "reject",
        },
        ["B>A"],
    ),
}


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for row in rows:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()}
            )
    return path


@pytest.mark.parametrize("preset", EXPORTS)
def test_a_tool_s_export_is_read_without_settings(read, tmp_path, preset):
    line, expected, *lacks = EXPORTS[preset]
    head, *_ = records = read(line)
    assert verdicts(records) == expected
    assert (head.get("prompt") or head["messages"])[0] == user("Q")
    assert head.get("messages", [assistant("A")])[-1]["content"] == (
        "B" if preset == "open-webui" else "A"
    )
    assert head.get("authors", head.get("annotators")) == (None if "person" in lacks else ["ann"])
    assert head.get("time") == (None if "time" in lacks else WHEN)
    from_table = Project(tmp_path).preview(write_table(tmp_path / "f.csv", [line]))
    assert [r | {"file": "", "line": 0} for r in from_table] == [
        r | {"file": "", "line": 0} for r in records
    ]


def test_the_source_s_own_mapping_wins_over_a_preset(read):
    line = EXPORTS["langfuse"][0] | {"metadata": {"solved": True, "account": "bo"}}
    [rating] = read(line, fields={"label": "metadata.solved"}, subject_field="metadata.account")
    assert (verdicts([rating]), rating["authors"]) == (["A+"], ["bo"])


def test_every_preset_is_tried_here_or_on_the_public_files():
    public = {"bedrock-preference", "helpsteer", "helpsteer2-preference", "helpsteer3-preference"}
    assert set(presets()) == {*EXPORTS, *public, "shp", "summarize-from-feedback", "convai"}


# The public files share three questions. Each has a right reply, and the second a wrong one.
RIGHT, WRONG = ("About every 200", "Around 6 bar", "The pads are"), "Pump until it bursts."
WITH_PAIRS = """
    autoj labelstudio_pairwise_with labelstudio_pairwise_text1 labelstudio_ranker datasets_to_csv
    system_field_with system_field_repeats camelcase gemini bedrock msswift helpsteer2_preference
    helpsteer3 shp summarize prism alpaca prodigy
"""
WITH_RATINGS = """
    message_feedback langfuse_traces_score langfuse_traces_json row_feedback argilla
    helpsteer2_helpfulness openwebui_feedback openwebui_chat langsmith mlflow chainlit convai
"""
ASKED_ABOUT = ("autoj", "alpaca", "rating_0_or_1")


def read_public(start):
    [path] = shared_data("exports").glob(f"{start}*")
    if start not in ASKED_ABOUT:
        return list(Project(path.parent).preview(path))
    with pytest.raises(AmbiguousFileError) as question:
        list(Project(path.parent).preview(path))
    return list(Project(path.parent).preview(path, settings=pasted(question.value)))


@pytest.mark.parametrize("start", WITH_PAIRS.split())
def test_a_public_file_of_pairs_has_the_right_winners(start):
    decided = [verdict for verdict in verdicts(read_public(start)) if ">" in verdict]
    assert [v.startswith(right) for v, right in zip(decided, RIGHT, strict=True)] == [True] * 3


@pytest.mark.parametrize("start", WITH_RATINGS.split())
def test_a_public_file_of_ratings_has_the_thumb_on_the_right_reply(start):
    first, second, third = verdicts(read_public(start))
    assert (first[-1], second, third[-1]) == ("+", f"{WRONG}-", "+")


def test_a_public_file_of_likes_alone_is_asked_about():
    assert [verdict[-1] for verdict in verdicts(read_public("rating_0_or_1"))] == ["+"] * 3
