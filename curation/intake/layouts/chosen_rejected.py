"""Layouts that name the better reply: HH-RLHF, TRL, LLaMA-Factory and OpenAI."""

from headwater.curation.intake.layouts.base import MESSAGES, Layout, has, pair, prompt_of, system_of
from headwater.curation.intake.messages import is_transcript, parse_messages, parse_transcript
from headwater.curation.intake.rows import Fields, UnreadableError, first, is_blank
from headwater.curation.intake.values import Scale, decode, normalize_label
from headwater.records.schema import Row

_CHOSEN = ("chosen", "chosen_messages", "chosen_response", "preferred", "preferred_output")
_REJECTED = (
    "rejected",
    "rejected_messages",
    "rejected_response",
    "dispreferred",
    "non_preferred_output",
)


def _read_transcripts(row: Fields, _: Scale) -> list[Row]:
    chosen, rejected = first(row, *_CHOSEN), first(row, *_REJECTED)
    if not (is_transcript(chosen) and is_transcript(rejected)):
        raise UnreadableError("not_a_transcript")
    return [pair([], parse_transcript(chosen), parse_transcript(rejected))]


def _read_preference(row: Fields, _: Scale) -> list[Row]:
    chosen, rejected = parse_messages(first(row, *_CHOSEN)), parse_messages(first(row, *_REJECTED))
    prompt, context = prompt_of(row), first(row, *MESSAGES)
    # Beside whole conversations, `messages` is a copy of the chosen one and not a prompt.
    if not prompt and not is_blank(context) and chosen and chosen[0]["role"] == "assistant":
        prompt = system_of(row) + parse_messages(decode(context), "user")
    is_tie = normalize_label(row.get("tie")) == "true"
    return [pair(prompt, chosen, rejected, 0.5 if is_tie else 1.0)]


def _read_openai(row: Fields, scale: Scale) -> list[Row]:
    if not isinstance(request := decode(row.get("input")), dict):
        raise UnreadableError("missing_field")
    [record] = _read_preference(row | {"prompt": request.get("messages"), "input": None}, scale)
    return [record | {"tools": request.get("tools")}]


def _is_preference(row: Fields) -> bool:
    """Whether a row is a pair. In a table of mixed rows, ratings and chats have its columns too."""
    is_empty = is_blank(first(row, *_CHOSEN)) and is_blank(first(row, *_REJECTED))
    return has(row, _CHOSEN + _REJECTED) and not (is_empty and has(row, ("completion", *MESSAGES)))


def _is_llama_factory(row: Fields) -> bool:
    return _is_preference(row) and has(row, ("conversations", "chosen_messages", "instruction"))


LAYOUTS = [
    Layout("hh", lambda row: is_transcript(first(row, *_CHOSEN)), _read_transcripts),
    Layout("openai-preference", lambda row: has(row, "input", "preferred_output"), _read_openai),
    Layout("llamafactory-preference", _is_llama_factory, _read_preference),
    Layout("trl-preference", _is_preference, _read_preference),
]
