"""Layouts with one conversation, perhaps with thumbs or ratings."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headwater.curation.intake.layouts import base
from headwater.curation.intake.layouts.base import MESSAGES, PROMPT, REPLY, Layout, has, record
from headwater.curation.intake.messages import (
    CONTENT,
    ROLE,
    STARS,
    THUMBS,
    as_message,
    parse_message,
    parse_messages,
)
from headwater.curation.intake.rows import Fields, UnreadableError, first, is_blank
from headwater.curation.intake.values import (
    Scale,
    as_list,
    decode,
    parse_number,
    parse_rating,
    parse_thumb,
)
from headwater.records.schema import Message, Row

_LABEL = ("label", "kto_tag")
_FEEDBACK = _LABEL + THUMBS + STARS
_CHAT_ID = ("conversation_id", "session_id", "chat_id", "thread_id")
_TURN = ("turn", "turn_id", "turn_index", "message_index")


def _thumb(row: Fields) -> float | None:
    if not is_blank(label := first(row, *_LABEL)):
        return parse_thumb(label)
    if isinstance(feedback := decode(first(row, *THUMBS)), dict):
        feedback = first(feedback, *THUMBS, *STARS, "value")
    with suppress(UnreadableError):  # `feedback` may be a comment
        return parse_thumb(feedback)
    return None


def _stars(row: Fields, scale: Scale) -> float | None:
    if not is_blank(stars := first(row, *STARS)):
        return parse_rating(stars, scale)
    return parse_rating(row.get("score"), scale or (0, 1))


def chat_or_rating(messages: list[Message], row: Fields, scale: Scale) -> list[Row]:
    """Make a record. A thumb rates the last reply; stars rate the chat, or its only reply."""
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    thumb = _thumb(row)
    label = _stars(row, scale) if thumb is None else thumb
    if label is not None and replies and (thumb is not None or len(replies) == 1):
        return [record("rating", messages[: replies[-1]], [messages[replies[-1]]], label=label)]
    return [record("chat", [], messages, label=label)]


def _read_messages(row: Fields, scale: Scale) -> list[Row]:
    messages = parse_messages(decode(first(row, *MESSAGES)), "user", scale)
    return chat_or_rating(base.system_of(row) + messages, row, scale)


def _read_exchange(row: Fields, scale: Scale) -> list[Row]:
    return chat_or_rating(base.prompt_of(row) + parse_messages(first(row, *REPLY)), row, scale)


def _read_parallel(row: Fields, scale: Scale) -> list[Row]:
    questions = _without_prefix(as_list(row.get("user_turns")), "User:")
    replies = _without_prefix(as_list(row.get("assistant_turns")), "AI:")
    messages, ratings = base.interleave(questions, replies), decode(row.get("turn_ratings"))
    if isinstance(ratings, dict):
        ratings = _match_votes(ratings, [reply["content"] for reply in messages[1::2]])
    if not is_blank(ratings):
        if len(as_list(ratings)) != len(replies):
            raise UnreadableError("lists_differ_in_length")
        for reply, rating in zip(messages[1::2], ratings, strict=True):
            reply["score"] = parse_rating(rating, scale)
    return [record("chat", [], base.system_of(row) + messages, label=_stars(row, scale))]


def _match_votes(votes: dict[str, Any], replies: list[str]) -> list[Any]:
    """Return each reply's rating, from votes of the form {key: [quoted reply, rating]}.

    A reply may recur word for word, and a vote cast while it streamed quotes only its start.
    So votes are taken in the order of the numbers in their keys, each after the last if it can be.
    """
    ratings, unrated, last = [None] * len(replies), dict(enumerate(replies)), -1
    for key in sorted(votes, key=lambda key: [*map(int, re.findall(r"\d{1,9}", str(key)))]):
        if isinstance(votes[key], list) and len(votes[key]) == 2:
            quote = as_message("assistant", votes[key][0])["content"]
            if matches := [i for i, reply in unrated.items() if quote and reply.startswith(quote)]:
                last = min((i < last, unrated[i] != quote, i) for i in matches)[2]
                ratings[last] = votes[key][1]
                del unrated[last]
    return ratings


def _without_prefix(turns: list[Any], prefix: str) -> list[Any]:
    all_have_it = all(isinstance(turn, str) and turn.startswith(prefix) for turn in turns)
    return [turn.removeprefix(prefix) for turn in turns] if all_have_it else turns


def _read_log(lines: list[base.Line], scale: Scale) -> Iterator[tuple[int, Row]]:
    """Make a chat from rows of a message or an exchange each, by turn number or in file order."""
    rows = sorted((row for _, row in lines), key=lambda row: parse_number(first(row, *_TURN)) or 0)
    messages = []
    for row in rows:
        if has(row, ROLE, CONTENT):
            messages.append(parse_message(row, scale))
        else:
            thumb, reply = _thumb(row), as_message("assistant", first(row, *REPLY))
            reply["score"] = _stars(row, scale) if thumb is None else thumb
            messages += [as_message("user", first(row, *PROMPT)), reply]
    yield lines[0][0], record("chat", [], messages, rows=rows)


def _is_log(row: Fields) -> bool:
    return has(row, _CHAT_ID) and (has(row, ROLE, CONTENT) or has(row, _TURN, PROMPT, REPLY))


def _is_chat(row: Fields) -> bool:
    return has(row, MESSAGES) and not (is_blank(first(row, *MESSAGES)) and has(row, PROMPT, REPLY))


LAYOUTS: list[Layout | base.GroupedLayout] = [
    Layout("parallel-turns", lambda row: has(row, "user_turns", "assistant_turns"), _read_parallel),
    Layout("sharegpt", lambda row: has(row, "conversations"), _read_messages),
    Layout("rated-chat", lambda row: _is_chat(row) and has(row, _FEEDBACK), _read_messages),
    Layout("openai-chat", _is_chat, _read_messages),
    base.GroupedLayout("chat-log", _is_log, _CHAT_ID, _read_log),
    Layout("alpaca", lambda row: has(row, "instruction", "output"), _read_exchange),
    Layout("trl-unpaired", lambda row: has(row, PROMPT, REPLY, _FEEDBACK), _read_exchange),
    Layout("trl-completion", lambda row: has(row, PROMPT, REPLY), _read_exchange),
]
