"""Layouts that name the better reply: HH-RLHF, TRL, LLaMA-Factory and OpenAI."""

from headwater.curation.intake.layouts.base import MESSAGES, Layout, has, pair, prompt_of, system_of
from headwater.curation.intake.messages import (
    Scale,
    is_transcript,
    parse_messages,
    parse_transcript,
)
from headwater.curation.intake.rows import Fields, UnreadableError, first, is_blank, named
from headwater.curation.intake.values import decode, word
from headwater.records.schema import Row

CHOSEN = ("chosen", "chosen_messages", "chosen_response", "preferred", "preferred_output")
REJECTED = (
    "rejected",
    "rejected_messages",
    "rejected_response",
    "dispreferred",
    "non_preferred_output",
)


def _label(row: Fields) -> float:
    return 0.5 if word(row.get("tie")) == "true" else 1.0


def _transcripts(row: Fields, _: Scale) -> list[Row]:
    chosen, rejected = first(row, *CHOSEN), first(row, *REJECTED)
    if not (is_transcript(chosen) and is_transcript(rejected)):
        raise UnreadableError("not_a_transcript")
    return [pair([], parse_transcript(chosen), parse_transcript(rejected))]


def _preference(row: Fields, _: Scale) -> list[Row]:
    chosen, rejected = (
        parse_messages(first(row, *side), "assistant") for side in (CHOSEN, REJECTED)
    )
    prompt, context = prompt_of(row), first(row, *MESSAGES)
    # Beside whole conversations, `messages` is a copy of the chosen one and not a prompt.
    if not prompt and not is_blank(context) and chosen[:1] and chosen[0]["role"] == "assistant":
        prompt = system_of(row) + parse_messages(decode(context), "user")
    return [pair(prompt, chosen, rejected, _label(row))]


def _openai(row: Fields, scale: Scale) -> list[Row]:
    if not isinstance(request := decode(row.get("input")), dict):
        raise UnreadableError("missing_field")
    [found] = _preference(row | {"prompt": request.get("messages"), "input": None}, scale)
    return [found | {"tools": request.get("tools")}]


def _is_filled_in(row: Fields) -> bool:
    """A table of mixed rows has these columns even where a row is a rating or a chat."""
    others = named(row, ("completion", *MESSAGES))
    blank = is_blank(first(row, *CHOSEN)) and is_blank(first(row, *REJECTED))
    return bool(named(row, CHOSEN + REJECTED)) and not (blank and others)


HH = Layout("hh", lambda row: is_transcript(first(row, *CHOSEN)), _transcripts)
OPENAI = Layout("openai-preference", lambda row: has(row, "input", "preferred_output"), _openai)
LLAMA_FACTORY = Layout(
    "llamafactory-preference",
    lambda row: (
        _is_filled_in(row) and has(row, ("conversations", "chosen_messages", "instruction"))
    ),
    _preference,
)
TRL = Layout("trl-preference", _is_filled_in, _preference)
