"""Every chat template that TRL ships, with `apply_chat_template` as the oracle."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chat_templates import (
    ARGUMENTS,
    ASKED,
    ROWS,
    TEMPLATES,
    TOOLS,
    calling,
    format_of,
    renderer_of,
    row_of,
)
from headwater.models.policy.rendering import UnusableError
from headwater.records.examples import Origin, Reply
from support import assistant, renderer_for, tiny_tokenizer

EMPTY_THOUGHT = r"<think>\s*</think>\s*|<\|channel>thought\n<channel\|>"
# These templates give text beside a call a channel of its own, which is not read as content.
ASIDES = ("gptoss", "muse_spark")


def set_clock(monkeypatch, *day):
    clock = SimpleNamespace(now=lambda: datetime(*day, tzinfo=UTC))
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)


def oracle(name, messages, has_tools, **options):
    """Yield the template's text for each form in which a caller might pass these messages."""
    tokenizer = format_of(name).template.tokenizer
    thinks = dict.fromkeys(["enable_thinking", "thinking"], options.pop("thinks", False))
    for decode in (json.loads, str):
        chat = [dict(message) for message in messages]
        for turn in chat:
            if "tool_calls" in turn:
                turn["tool_calls"] = json.loads(turn["tool_calls"])
                for call in turn["tool_calls"]:
                    call["function"]["arguments"] = decode(call["function"]["arguments"])
            if "reasoning_content" in turn:
                turn["reasoning"] = turn["thinking"] = turn["reasoning_content"]
            turn |= {"name": "find_trip"} if turn["role"] == "tool" else {}
        as_parts = [
            turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in chat
        ]
        forms = [chat, as_parts]
        if chat[0]["role"] == "system":
            joined = f"{chat[0]['content']}\n\n{chat[1]['content']}"
            forms += [
                [chat[1] | {"content": c}, *chat[2:]]
                for c in (joined, [{"type": "text", "text": joined}])
            ]
        for form in forms:
            with suppress(Exception):
                tools = TOOLS if has_tools else None
                yield tokenizer.apply_chat_template(
                    form, tools, tokenize=False, **thinks, **options
                )


def facts(message):
    """The texts that any faithful rendering of a message holds."""
    calls = json.loads(message.get("tool_calls", "[]"))
    return [message["content"], *(each["from"][:4] for each in ARGUMENTS[: len(calls)])]


def turns_of(example):
    """Yield the tokens before each trained turn, and that turn's."""
    for tokens, mask in example.sides[0]:
        start = 0
        for is_trained, run in groupby(mask):
            end = start + len(list(run))
            if is_trained:
                yield tokens[:start], tokens[start:end]
            start = end


def summary(message):
    calls = message.get("tool_calls", [])
    functions = [call["function"] for call in (json.loads(calls) if type(calls) is str else calls)]
    parsed = [(function["name"], json.loads(function["arguments"])) for function in functions]
    return message["content"], message.get("reasoning_content"), parsed


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_kind_of_row_is_rendered_exactly_or_left_out_for_a_true_reason(name, monkeypatch):
    set_clock(monkeypatch, 2024, 7, 26)
    replies = format_of(name)
    decode = replies.template.tokenizer.decode
    for kind, (prompt, reply, has_tools) in ROWS.items():
        messages = prompt + reply
        try:
            example = renderer_of(name).render(row_of(kind))
        except UnusableError:
            assert has_tools, kind
            for text in oracle(name, messages, has_tools):
                is_whole = all(fact in text for message in messages for fact in facts(message))
                assert not is_whole or "'type': 'text'" in text, kind  # a list, printed by mistake
            continue
        if example.change == "reasoning_dropped":
            assert not any(
                "the hour" in text for text in oracle(name, messages, False, thinks=True)
            )
            messages = [*prompt, assistant(reply[0]["content"])]
        ends = [
            end for end in range(len(prompt), len(messages)) if messages[end]["role"] == "assistant"
        ]
        for end, (before, trained) in zip(ends, turns_of(example), strict=True):
            message, text = messages[end], decode(before + trained)
            thinks = "reasoning_content" in message
            served = oracle(
                name, messages[:end], has_tools, thinks=thinks, add_generation_prompt=True
            )
            assert decode(before).startswith(tuple(served)), kind
            assert all(fact in text for earlier in messages[:end] for fact in facts(earlier)), kind
            assert not re.search(EMPTY_THOUGHT, decode(trained)), kind

            expected = list(oracle(name, messages[: end + 1], has_tools, thinks=thinks))
            if thinks and not any("the hour" in whole for whole in expected):
                text = re.sub(r"They want the hour\.\s*", "", text)  # its prompt opens a thought
            stop = next(i for i, token in enumerate(trained) if token in replies.stop_tokens)
            plain, *wholes = (re.sub(f"{EMPTY_THOUGHT}|</think>", "", t) for t in [text, *expected])
            last = decode(trained[stop])
            assert text in expected or any(
                plain in (whole, whole + last) or whole.startswith(plain) for whole in wholes
            ), kind

            is_aside = kind == "text and a call" and name.startswith(ASIDES)
            reopens_turn = name == "diffusion_gemma" and messages[end - 1]["role"] == "tool"
            read = replies.read(before, trained[: stop + 1], TOOLS)
            assert summary(read)[2] == summary(message)[2], kind
            assert summary(read) == summary(message) or is_aside or reopens_turn, kind


@pytest.mark.parametrize("name", ["llama3_2", "gptoss", "muse_spark"])
def test_the_date_changes_no_token(name, monkeypatch):
    days, ours, theirs = [(2026, 1, 1), (2027, 5, 6)], set(), set()
    for day in days:
        set_clock(monkeypatch, *day)
        ours.add(renderer_of(name).render(row_of("one reply")).sides)
        theirs.add(next(oracle(name, [ASKED], False)))
    assert (len(ours), len(theirs)) == (1, 2)


@pytest.mark.parametrize(
    ("name", "stops"),
    [
        ("phi3_5", {"<|end|>"}),
        ("gptoss", {"<|return|>", "<|call|>"}),
        ("glm4moe", {"<|user|>", "<|observation|>"}),
        ("llama3_1", {"<|eot_id|>"}),
    ],
)
def test_the_stop_tokens_are_the_publisher_s(name, stops):
    replies = format_of(name)
    assert set(map(replies.template.tokenizer.decode, replies.stop_tokens)) == {*stops, "</s>"}


@pytest.mark.parametrize("name", ["qwen3", "deepseek_r1_distill", "qwen3_thinking_2507", "glm5_3"])
def test_thinking_is_off_unless_asked_for_and_a_cut_thought_is_no_answer(name):
    replies, tokenizer = format_of(name), format_of(name).template.tokenizer
    off, on = (renderer_of(name, thinking).prompt([ASKED], 1) for thinking in (False, True))
    assert tokenizer.decode(off).rstrip().endswith("</think>")
    assert "</think>" not in tokenizer.decode(on)
    cut = ("" if "<think>" in tokenizer.decode(on) else "<think>\n") + "No doubt they"
    message = replies.read(on, tokenizer.encode(cut))
    assert (message["content"], message["reasoning_content"]) == ("", "No doubt they")
    again = renderer_of(name).render(Reply(Origin(id=""), [ASKED], [message]))
    assert tokenizer.decode(again.sequences[0].tokens).count("<think>") == 1


def test_reasoning_inside_the_content_is_reasoning():
    inline = assistant("<think>\nThey want the hour.\n</think>\n\nAt nine, from gate 4.")
    example = renderer_of("qwen3").render(Reply(Origin(id=""), [ASKED], [inline]))
    assert example.sides == renderer_of("qwen3").render(row_of("reasoning")).sides


def test_a_tool_result_that_would_be_lost_is_named():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages if m.role != 'tool' %}{{ m.role }}: {{ m.content }}"
        "{{ m.tool_calls | tojson if m.tool_calls }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    rows = [row_of("tool call"), row_of("call, result and reply")]
    assert list(renderer_for(tokenizer, 999).take(rows, None)[1].values()) == [
        "template_drops_tool_results"
    ]


TEXTS = st.text(st.sampled_from("ab 1\"'\\{}[](),:=é\n"), max_size=12).map(str.strip)
VALUES = st.recursive(
    st.booleans() | st.integers(-99, 99) | st.floats(-9, 9, allow_subnormal=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=4,
)


@pytest.mark.parametrize(
    "name", ["qwen3", "llama3_1", "gptoss", "qwen3_6", "glm5", "gemma4_v10", "olmo3_instruct"]
)
@given(TEXTS, st.lists(VALUES, max_size=2))
def test_any_arguments_are_read_back_as_they_were_written(name, code, seats):
    [call] = json.loads(calling(1)["tool_calls"])
    call["function"]["arguments"] = json.dumps({"code": code, "seats": seats})
    message, replies = assistant("") | {"tool_calls": json.dumps([call])}, format_of(name)
    row = Reply(row_of("tool call").origin, [ASKED], [message])
    [(before, trained)] = turns_of(renderer_of(name).render(row))
    stop = next(i for i, token in enumerate(trained) if token in replies.stop_tokens)
    assert summary(replies.read(before, trained[: stop + 1], TOOLS)) == summary(message)


def test_gpt_oss_may_name_the_channel_before_the_tool():
    replies = format_of("gptoss")
    text = (
        "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant<|channel|>commentary"
        ' to=functions.find_trip <|constrain|>json<|message|>{"code":"7"}<|call|>'
    )
    read = replies.read([], replies.template.tokenizer.encode(text), TOOLS)
    assert summary(read) == ("", "Look.", [("find_trip", {"code": "7"})])
