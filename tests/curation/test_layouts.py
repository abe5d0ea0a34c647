"""Each layout gives the right records, and no value crashes one."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.errors import InputError
from support import assistant, ingest, user, write_lines

AB = {"prompt": "Q", "response_a": "A", "response_b": "B"}
ABC = {"prompt": "Q", "responses": ["A", "B", "C"]}
CHAT = [user("Q"), assistant("A")]


def outcomes(records):
    return [
        r["chosen"][-1]["content"] + ("=" if r.get("tie") else ">") + r["rejected"][-1]["content"]
        for r in records
    ]


def studio(data, *values):
    return {
        "data": data,
        "annotations": [
            {"completed_by": n, "result": [{"value": v}]} for n, v in enumerate(values)
        ],
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (AB | {"winner": "model_b"}, ["B>A"]),
        (AB | {"winner": "tie (bothbad)"}, ["A=B"]),
        (AB | {"winner": "big", "model_a": "big", "model_b": "small"}, ["A>B"]),
        (AB | {"rater_1": "A", "rater_2": "Right", "rater_3": ""}, ["A>B", "B>A"]),
        (AB | {"score_a": "2,5", "score_b": 3}, ["B>A"]),
        ({"input": "Q", "output_1": "A", "output_2": "B", "label": 2}, ["B>A"]),
        ({"prompt": "Q", "response_0": "A", "response_1": "B", "better_response_id": 0}, ["A>B"]),
        (ABC | {"scores": [1, 3, 3]}, ["B>A", "C>A", "B=C"]),
        (ABC | {"ranks": [2, 3, 1]}, ["A>B", "C>A", "C>B"]),
        (ABC | {"order": [2, 3, 1]}, ["B>A", "C>A", "B>C"]),
        ({"prompt": "Q", "ranked_replies": ["A", "B", "C"]}, ["A>B", "A>C", "B>C"]),
        (
            {
                "instruction": "Q",
                "completions": [{"response": r, "overall_score": s} for r, s in ["A1", "B2"]],
            },
            ["B>A"],
        ),
        (
            studio(
                {"prompt": "Q", "answer1": "A", "answer2": "B"},
                {"selected": "left"},
                {"choices": ["Answer 2"]},
            ),
            ["A>B", "B>A"],
        ),
    ],
)
def test_a_comparison_gives_the_right_winners(read, line, expected):
    assert outcomes(read(line)) == expected


@pytest.mark.parametrize(
    ("lines", "remedy", "settings", "expected"),
    [
        ([AB | {"label": 1}], "labels", {"labels": {"0": "a", "1": "b"}}, ["B>A"]),
        (
            [ABC | {"ranking": [2, 3, 1]}],
            "fields.ranks",
            {"fields": {"ranks": "ranking"}},
            ["A>B", "C>A", "C>B"],
        ),
        (
            [{"prompt": "Q", "answer1": "A", "answer2": "B", "label": n % 2} for n in range(20)],
            "not clear which reply",
            {"labels": {"0": "a", "1": "b"}},
            ["A>B", "B>A"] * 10,
        ),
    ],
)
def test_an_ambiguous_label_is_refused_until_a_setting_settles_it(
    read, lines, remedy, settings, expected
):
    with pytest.raises(InputError, match=remedy):
        read(*lines)
    assert outcomes(read(*lines, **settings)) == expected


def test_thumbs_and_ratings(read):
    lines = [
        {"messages": CHAT} | more
        for more in ({"thumbs": "👎"}, {"rating": 4}, {"feedback": "So slow"})
    ]
    assert [(r["kind"], r.get("label"), r.get("score")) for r in read(*lines)] == [
        ("rating", False, None),
        ("rating", True, 0.75),
        ("chat", None, None),
    ]
    with pytest.raises(InputError, match=r"rating_scale = \[1, 10\]"):
        read({"messages": CHAT, "rating": 9})
    assert read({"messages": CHAT, "rating": 9}, rating_scale=[0, 10])[0]["score"] == 0.9


def test_a_log_with_a_message_per_row_is_put_back_together(read):
    rows = [
        ("c", 2, assistant("A") | {"thumbs": "up"}),
        ("d", 1, user("Other")),
        ("c", 1, user("Q")),
    ]
    one, other = read(
        *({"chat_id": chat, "turn": turn, "user_id": chat} | m for chat, turn, m in rows)
    )
    assert one["messages"] == [user("Q"), assistant("A") | {"turn_score": 1.0}]
    assert (one["authors"], other["authors"]) == (["c"], ["d"])


def test_sharegpt_s_tool_calls_become_openai_s(read):
    turns = [
        ("human", "Q"),
        ("function_call", '{"name": "f", "arguments": {"x": 1.5}}'),
        ("observation", "2"),
        ("gpt", "A"),
    ]
    [chat] = read({"conversations": [{"from": speaker, "value": text} for speaker, text in turns]})
    call = {"type": "function", "function": {"name": "f", "arguments": {"x": 1.5}}}
    assert chat["messages"][1:3] == [
        assistant("") | {"tool_calls": [call]},
        {"role": "tool", "content": "2"},
    ]


def test_a_mapping_decodes_joins_and_renames(read, tmp_path):
    (tmp_path / "questions.csv").write_text("Id;Text\n1.0;Why?\n")
    settings = {
        "decode": "pair",
        "join": {"asked": {"path": "questions.csv", "on": {"question id": "id"}}},
        "fields": {"prompt": "asked.text", "chosen": "pair.0", "rejected": "pair.1"},
    }
    joined, unjoined = read(*({"Question ID": n, "pair": "['A', 'B']"} for n in (1, 2)), **settings)
    assert (joined["prompt"], outcomes([joined]), unjoined["problem"]) == (
        [user("Why?")],
        ["A>B"],
        "no_prompt",
    )
    (tmp_path / "questions.csv").write_text("id,text\n1,Why?\n1,How?\n")
    with pytest.raises(InputError, match="line 3 has the same id"):
        read({}, **settings)


SHAPES = [
    AB | {"winner": "a", "annotator1": "b", "tools": None, "system": "S", "history": [["q", "a"]]},
    ABC | {"scores": [1, 2, 3]},
    ABC | {"order": [1, 2, 3]},
    {"conversation_a": CHAT, "conversation_b": CHAT, "winner": "tie", "turn": 1, "model_a": "m"},
    {
        "input": {"messages": CHAT[:1]},
        "preferred_output": CHAT[1:],
        "non_preferred_output": CHAT[1:],
    },
    {
        "messages": [user("Q"), assistant("A") | {"tool_calls": [{}], "rating": 3}],
        "feedback": "up",
        "user_id": 1,
        "time": 0,
    },
    {"query": "Q", "turn_history": {"actions": ["a"], "observations": ["o"], "rewards": [1]}},
    {"task": "Q", "steps": [{"action": "a", "observation": "o", "reward": 1}], "reward": 1},
    {"user_turns": ["Q"], "assistant_turns": ["A"], "turn_ratings": {"k": [["A"], True]}},
    {"chat_id": 1, "turn": 1, "role": "user", "content": "Q"},
    {"message_id": 1, "parent_id": None, "text": "Q", "role": "prompter", "rank": 0},
    {
        "message_tree_id": 1,
        "prompt": {
            "role": "prompter",
            "text": "Q",
            "replies": [{"role": "assistant", "text": "A", "rank": n} for n in (0, 1)],
        },
    },
    studio(AB, {"selected": "left"}),
    studio({"messages": CHAT}, {"rating": 3}),
]
JUNK = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["role", "text", "x"]), inner)
    ),
    max_leaves=4,
)


def damaged(value, data):
    """Return the value with one part, at any depth, replaced by junk."""
    if not (isinstance(value, dict | list) and value) or data.draw(st.integers(0, 3)) == 0:
        return data.draw(JUNK)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    copy[key] = damaged(value[key], data)
    return copy


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "-".join(list(shape)[:3]))
@given(data=st.data())
def test_no_value_crashes_a_layout(tmp_path_factory, shape, data):
    path = write_lines(
        tmp_path_factory.getbasetemp() / "damaged.jsonl", [json.dumps(damaged(shape, data)), shape]
    )
    with suppress(InputError):
        output = ingest(path)
        assert output.rows.height + output.decisions.height >= 1
