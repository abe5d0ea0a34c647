"""Every provider's spelling of a conversation gives the same messages."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.curation.intake.values import decode
from headwater.records.examples import ranked_replies
from headwater.records.schema import conform
from support import assistant, frame_of, user, verdicts

ARGUMENTS = {"item": "tube"}
CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": ARGUMENTS}}
EXPECTED = [
    {"role": "system", "content": "S"},
    user("Q"),
    assistant("") | {"tool_calls": [CALL], "reasoning_content": "R"},
    {"role": "tool", "content": "14", "tool_call_id": "c1"},
    assistant("A"),
]
PROVIDERS = {
    "openai": {"messages": EXPECTED},
    "responses": {
        "instructions": "S",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Q"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "R"}]},
            {
                "type": "function_call",
                "id": "x",
                "call_id": "c1",
                "name": "stock",
                "arguments": ARGUMENTS,
            },
            {"type": "function_call_output", "call_id": "c1", "output": "14"},
        ],
        "output": [
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "A"}],
            }
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "S"}],
        "messages": [
            user("Q"),
            assistant(
                [
                    {"type": "thinking", "thinking": "R", "signature": "x"},
                    {"type": "tool_use", "id": "c1", "name": "stock", "input": ARGUMENTS},
                ]
            ),
            user(
                [
                    {
                        "type": "tool_result",
                        "tool_use_id": "c1",
                        "content": [{"type": "text", "text": "14"}],
                    }
                ]
            ),
        ],
        "response": {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": "A"}],
        },
    },
    "gemini": {
        "systemInstruction": {"parts": [{"text": "S"}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Q"}]},
            {
                "role": "model",
                "parts": [
                    {"text": "R", "thought": True},
                    {"functionCall": {"id": "c1", "name": "stock", "args": ARGUMENTS}},
                ],
            },
            {
                "role": "user",
                "parts": [{"functionResponse": {"id": "c1", "name": "stock", "response": "14"}}],
            },
        ],
        "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": "A"}]}}]},
    },
    "bedrock": {
        "system": [{"text": "S"}],
        "messages": [
            user([{"text": "Q"}]),
            assistant(
                [
                    {"reasoningContent": {"reasoningText": {"text": "R"}}},
                    {"toolUse": {"toolUseId": "c1", "name": "stock", "input": ARGUMENTS}},
                ]
            ),
            user([{"toolResult": {"toolUseId": "c1", "content": [{"text": "14"}]}}]),
        ],
        "output": {"message": assistant([{"text": "A"}])},
    },
    "opentelemetry": {
        "attributes": {
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "S"}]),
            "gen_ai.input.messages": json.dumps(
                [
                    {"role": "user", "parts": [{"type": "text", "content": "Q"}]},
                    {
                        "role": "assistant",
                        "parts": [
                            {"type": "reasoning", "content": "R"},
                            {
                                "type": "tool_call",
                                "id": "c1",
                                "name": "stock",
                                "arguments": ARGUMENTS,
                            },
                        ],
                    },
                    {
                        "role": "tool",
                        "parts": [{"type": "tool_call_response", "id": "c1", "response": "14"}],
                    },
                ]
            ),
            "gen_ai.output.messages": [
                {"role": "assistant", "parts": [{"type": "text", "content": "A"}]}
            ],
        }
    },
    "langchain": {
        "messages": [
            {
                "lc": 1,
                "type": "constructor",
                "id": ["messages", "SystemMessage"],
                "kwargs": {"content": "S"},
            },
            {"type": "human", "data": {"content": "Q"}},
            {
                "type": "ai",
                "content": "",
                "reasoning_content": "R",
                "tool_calls": [
                    {"name": "stock", "args": ARGUMENTS, "id": "c1", "type": "tool_call"}
                ],
            },
            {"type": "tool", "content": "14", "tool_call_id": "c1"},
        ],
        "output": {"generations": [[{"text": "A"}]]},
    },
}


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("in_cells", [False, True])
def test_each_provider_gives_the_same_conversation(read, provider, in_cells):
    line = PROVIDERS[provider]
    if in_cells:
        line = {k: v if isinstance(v, str) else json.dumps(v) for k, v in line.items()}
    [chat] = read(line)
    assert chat["messages"] == EXPECTED


def test_an_image_sets_its_row_aside_and_json_that_somebody_wrote_stays_text(read):
    picture = user(
        [{"type": "text", "text": "Q"}, {"type": "image_url", "image_url": {"url": "x"}}]
    )
    said = ['{"role":  "admin"}', '[{"a": 1}]', '{"text": "hi"}']
    image, *chats = read(
        {"messages": [picture, assistant("A")]}, *({"prompt": s, "completion": s} for s in said)
    )
    assert image["problem"] == "content_is_not_text"
    assert [chat["messages"] for chat in chats] == [[user(s), assistant(s)] for s in said]


@given(st.lists(st.text(), min_size=2, max_size=4))
def test_a_list_as_numpy_prints_it_is_not_run_together(texts):
    assert decode("[" + "\n ".join(map(repr, texts)) + "]") == texts


@pytest.mark.parametrize(
    "mark", [{"weight": 0}, {"train": False}, {"loss": False}, {"error": True}]
)
def test_a_marked_reply_is_context_and_never_a_target(tmp_path, mark):
    turns = [user("Q"), assistant("Wrong") | mark, user("Again"), assistant("Right")]
    rows = frame_of(tmp_path, [{"messages": turns}])
    [reply] = ranked_replies(conform(rows.with_columns(split=rows["kind"])), "chat", 0)
    assert (reply.prompt[1]["content"], reply.reply) == ("Wrong", [assistant("Right")])


def node(id_, parent, message, **more):
    return {"id": id_, "parent_id": parent} | message | more


TREE = [
    node(1, None, user("Q")),
    node(2, 1, assistant("First"), thumbs="down"),
    node(3, 1, assistant("Second")),
    node(4, 3, user("More")),
    node(5, 4, assistant("Third"), thumbs="up"),
]


@pytest.mark.parametrize("lines", [[{"messages": TREE}], [n | {"chat_id": 1} for n in TREE[::-1]]])
def test_a_regenerated_reply_leaves_the_chat_and_keeps_its_thumb(read, lines):
    chat, rating = records = read(*lines)
    assert [turn["content"] for turn in chat["messages"]] == ["Q", "Second", "More", "Third"]
    assert (rating["prompt"], verdicts(records)) == ([user("Q")], ["Third+", "First-"])


def test_replies_that_name_only_their_question_are_still_one_chat(read):
    turns = [TREE[0], TREE[2], node(4, None, user("More")), TREE[4]]
    assert len(read({"messages": turns})[0]["messages"]) == 4


@pytest.mark.parametrize("seed", range(3))
def test_a_log_is_parted_by_person_ordered_by_time_and_rid_of_deleted_messages(read, seed):
    log = [
        user("Ann asks") | {"user_id": "ann"},
        assistant("To Ann"),
        user("Bo asks") | {"user_id": "bo"},
        assistant("To Bo") | {"user_id": "bo"},
        user("Oops") | {"user_id": "ann", "deleted": True},
        assistant("To oops") | {"user_id": "ann"},
    ]
    lines = [m | {"session_id": "s", "sentAt": f"2026-03-01T10:0{n}"} for n, m in enumerate(log)]
    random.Random(seed).shuffle(lines)
    chats = {chat["authors"][0]: chat["messages"] for chat in read(*lines)}
    assert chats == {
        "ann": [user("Ann asks"), assistant("To Ann")],
        "bo": [user("Bo asks"), assistant("To Bo")],
    }


def test_alternatives_to_one_turn_are_a_pair_and_the_chosen_one_goes_on(read):
    rows = [(0, "Q", "Poor", 10), (0, "Q", "Fine", 80), (1, "More", "Next", None)]
    names = ("turn", "prompt", "response", "score")
    chat, pair = read(*(dict(zip(names, row, strict=True)) | {"chat_id": 1} for row in rows))
    assert [turn["content"] for turn in chat["messages"]] == ["Q", "Fine", "More", "Next"]
    assert verdicts([pair]) == ["Fine>Poor"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ({"prompt": "Q", "response": "Old", "edited_response": "New"}, ["New>Old"]),
        ({"prompt": "Q", "response": "Old", "edited_response": "Old", "edited": True}, []),
        ({"messages": [user("Q"), assistant("New") | {"originalContent": "Old"}]}, ["New>Old"]),
        ({"messages": [user("Q"), assistant("Old") | {"corrected_content": "New"}]}, ["New>Old"]),
        (
            {
                "prompt": "Q",
                "response": "Old",
                "feedback": [{"name": "correction", "value": "New"}],
            },
            ["New>Old"],
        ),
    ],
)
def test_a_correction_beats_the_reply_that_it_corrects(read, line, expected):
    assert verdicts(read(line)) == expected


@pytest.mark.parametrize(
    "vote",
    [
        {"message_id": "m1", "thumbs": "down"},
        {"index": 1, "value": "First", "liked": False},
        {"feedback": [{"message_id": "m1", "value": "down"}]},
        {"feedback": {"message_index": 1, "value": "down"}},
    ],
)
def test_a_vote_lands_on_the_reply_that_it_names(read, vote):
    turns = [user("Q"), assistant("First") | {"id": "m1"}, user("More"), assistant("Second")]
    assert verdicts(read({"messages": turns} | vote)) == ["First-"]


def test_mongodb_s_typed_values_and_a_missing_correction_are_read_plainly(read):
    typed = {"stars": {"$numberInt": "1"}, "userId": {"$oid": "u1"}, "corrected_response": "nan"}
    [rating] = read({"prompt": "Q", "response": "A"} | typed)
    assert (verdicts([rating]), rating["authors"]) == (["A-"], ["u1"])
