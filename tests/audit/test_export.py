import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headwater.audit.export import FORMATS, export_rows
from headwater.audit.formats import as_trl
from headwater.records.schema import conform
from support import assistant, frame_of, ingest, read_lines, row, user

AWKWARD = [
    "=1+1",
    "'=x",
    "-5",
    "007",
    "null",
    "[]",
    '[{"role": "user", "content": "x"}]',
    "Human: x",
    'a,"b"\r\nc',
]
TEXT = (st.text(min_size=1) | st.sampled_from(AWKWARD)).filter(str.strip)
CALL = assistant("") | {
    "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {}}}]
}
PAIRS = st.builds(
    row,
    st.builds(
        lambda history, text: [*history, user(text)],
        st.sampled_from([[], [user("Hi"), assistant("Yes?")]]),
        TEXT,
    ),
    st.builds(lambda text: [assistant(text)], TEXT | st.just("")),
    st.builds(
        lambda before, text: [*before, assistant(text)],
        st.sampled_from([[], [CALL, {"role": "tool", "content": "1"}]]),
        TEXT,
    ),
)


def export(rows, *arguments):
    """Write each row as a batch of its own, so that batches differ in their columns."""
    return export_rows(lambda: rows.iter_slices(1), *arguments)


def contents(rows):
    return sorted(json.dumps(as_trl(r | {"id": None})) for r in conform(rows).iter_rows(named=True))


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=60)
@given(st.lists(PAIRS, min_size=1, max_size=3))
def test_export_then_import_keeps_every_pair(tmp_path_factory, format, lines):
    folder = tmp_path_factory.mktemp("trip")
    if format in ("openai", "sharegpt"):  # they take one message on each side
        lines = [line | {"rejected": line["rejected"][-1:]} for line in lines]
    rows = frame_of(folder, lines)
    assert export(rows, folder / "out", format).count == len(lines)
    assert contents(ingest(folder / "out").rows) == contents(rows)


MIXED = [
    row(tie=True, tools=[{"name": "f"}]),
    {"prompt": "Q", "completion": "A", "label": False},
    {
        "messages": [user("Q"), assistant("A") | {"thumbs": "up"}, user("And?"), assistant("B")],
        "rating": 2,
    },
    {"messages": [user("Q"), CALL], "reward": 0.5},
]


@pytest.mark.parametrize("format", ["trl", "sharegpt", "parquet", "csv"])
def test_ties_ratings_chats_and_episodes_come_back_too(tmp_path, format):
    rows = frame_of(tmp_path, MIXED)
    export(rows, tmp_path / "out", format)
    assert contents(ingest(tmp_path / "out").rows) == contents(rows)


def test_openai_s_format_leaves_out_what_it_would_misstate(tmp_path):
    assert export(frame_of(tmp_path, MIXED), tmp_path / "out", "openai").count == 2


def _call(city, **more):
    return {
        "type": "function",
        "function": {"name": "f", "arguments": f'{{"in": "{city}"}}'},
    } | more


TOOL_CHAT = {
    "tools": [{"name": "f", "description": "Weather.", "input_schema": {"type": "object"}}],
    "messages": [
        user("Q"),
        assistant("Looking.") | {"tool_calls": [_call("Oslo"), _call("Lima", id="mine")]},
        {"role": "tool", "content": "30", "tool_call_id": "mine"},
        {"role": "tool", "content": "4"},
        assistant("A"),
        user("Thanks"),
    ],
}
FUNCTION = {"name": "f", "description": "Weather.", "parameters": {"type": "object"}}


def exported(folder, lines, format):
    export(frame_of(folder, lines), folder / "out", format)
    return read_lines(folder / "out")


def test_openai_s_format_has_ids_string_arguments_and_wrapped_tools(tmp_path):
    from openai.types.chat import ChatCompletionMessage

    [chat] = exported(tmp_path, [TOOL_CHAT], "openai")
    assert chat["tools"] == [{"type": "function", "function": FUNCTION}]
    _, calling, lima, oslo, last = chat["messages"]
    calls = ChatCompletionMessage.model_validate(calling).tool_calls
    assert [json.loads(call.function.arguments)["in"] for call in calls] == ["Oslo", "Lima"]
    assert [oslo["tool_call_id"], lima["tool_call_id"]] == [calls[0].id, "mine"]
    assert last == assistant("A")


@pytest.mark.parametrize("format", ["openai", "sharegpt"])
def test_a_side_of_several_turns_is_left_out_where_it_would_be_misread(tmp_path, format):
    longer = row(chosen=[assistant("A"), user("And?"), assistant("B")], rejected=[assistant("C")])
    assert len(exported(tmp_path, [longer, row()], format)) == 1


def test_sharegpt_s_speakers_alternate_and_its_arguments_are_objects(tmp_path):
    [chat] = exported(tmp_path, [TOOL_CHAT], "sharegpt")
    turns = chat["conversations"]
    assert [turn["from"] for turn in turns] == ["human", "function_call", "observation", "gpt"]
    assert (turns[2]["value"], json.loads(chat["tools"])) == ("30\n4", [FUNCTION])
    text, _, calls = turns[1]["value"].removesuffix("</tool_call>").partition("<tool_call>")
    assert text == "Looking."
    assert [call["arguments"] for call in json.loads(calls)] == [{"in": "Oslo"}, {"in": "Lima"}]
    reread = as_trl(conform(ingest(tmp_path / "out").rows).row(0, named=True))["messages"][1]
    assert (reread["content"], len(reread["tool_calls"])) == ("Looking.", 2)


def test_a_formula_stays_text(tmp_path):
    export(frame_of(tmp_path, [row("=SUM(A1)", "+1", "@x")]), tmp_path / "out.csv")
    [_, cells] = csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert cells[1:] == ["'=SUM(A1)", "'+1", "'@x"]
