"""Layouts that name the better reply: HH-RLHF, TRL, LLaMA-Factory, ms-swift and OpenAI."""

from itertools import product
from typing import Any

from headwater.curation.intake.conversations.messages import (
    is_transcript,
    parse_messages,
    parse_transcript,
)
from headwater.curation.intake.labels import Labels
from headwater.curation.intake.layouts.base import (
    Layout,
    context_of,
    has,
    pair,
    prompt_of,
)
from headwater.curation.intake.rows import Cell, Fields, UnreadableError, first, is_blank
from headwater.curation.intake.values import decode, is_true, parse_number
from headwater.curation.intake.vocabulary import CHOSEN, MESSAGES, REJECTED
from headwater.records.schema import Message, Row
from headwater.settings.sources import MAX_REPLIES


def _read_transcripts(row: Fields, _: Labels) -> list[Row]:
    chosen, rejected = first(row, *CHOSEN), first(row, *REJECTED)
    if not (is_transcript(chosen) and is_transcript(rejected)):
        raise UnreadableError("not_a_transcript")
    return [pair([], parse_transcript(chosen), parse_transcript(rejected))]


def _read_preference(row: Fields, _: Labels) -> list[Row]:
    losers = _alternatives(first(row, *REJECTED))
    if not has(row, CHOSEN) and has(row, MESSAGES):  # the chat ends with the chosen reply
        chat = context_of(row)
        prompt, winners = chat[:-1], [chat[-1:]]
        if not chat or chat[-1]["role"] != "assistant":
            raise UnreadableError("missing_field")
    else:
        winners = _alternatives(first(row, *CHOSEN))
        # Beside whole conversations, `messages` is a copy of the chosen one and not a prompt.
        is_whole = not winners[0] or winners[0][0]["role"] != "assistant"
        prompt = prompt_of(row) if is_whole else context_of(row)
    if len(winners) + len(losers) > MAX_REPLIES:
        raise UnreadableError("too_many_replies")
    label = 0.5 if _is_tie(row) else 1.0
    return [pair(prompt, chosen, rejected, label) for chosen, rejected in product(winners, losers)]


def _alternatives(value: Any) -> list[list[Message]]:
    """Parse one side of a pair. A list of texts is several replies, each with that verdict."""
    listed = decode(value) if isinstance(value, Cell) else value
    is_texts = isinstance(listed, list) and listed and all(isinstance(v, str) for v in listed)
    return list(map(parse_messages, listed if is_texts else [value]))


def _is_tie(row: Fields) -> bool:
    """Whether a row is marked as a tie, or gives its two replies the same score."""
    if has(row, "score_chosen", "score_rejected") and not is_blank(row["score_chosen"]):
        return parse_number(row["score_chosen"]) == parse_number(row["score_rejected"])
    return row.get("status") == "tie" or ("tie" in row and is_true(row["tie"]))


def _read_openai(row: Fields, labels: Labels) -> list[Row]:
    if not isinstance(request := decode(row.get("input")), dict):
        raise UnreadableError("missing_field")
    records = _read_preference(row | {"prompt": request.get("messages"), "input": None}, labels)
    return [record | {"tools": request.get("tools")} for record in records]


def _is_preference(row: Fields) -> bool:
    """Whether a row is a pair. In a table of mixed rows, ratings and chats have its columns too."""
    if not has(row, CHOSEN + REJECTED):
        return False
    is_empty = is_blank(first(row, *CHOSEN)) and is_blank(first(row, *REJECTED))
    return not (is_empty and has(row, ("completion", *MESSAGES)))


def _is_llama_factory(row: Fields) -> bool:
    return has(row, ("conversations", "chosen_messages", "instruction")) and _is_preference(row)


def _is_openai(row: Fields) -> bool:
    return has(row, "input", "preferred_output")


_READS = "prompt messages chosen rejected"
LAYOUTS = [
    Layout(
        "hh", "chosen rejected", lambda row: is_transcript(first(row, *CHOSEN)), _read_transcripts
    ),
    Layout("openai-preference", "chosen rejected", _is_openai, _read_openai),
    Layout("llamafactory-preference", _READS, _is_llama_factory, _read_preference),
    Layout("trl-preference", _READS, _is_preference, _read_preference),
]
