"""Layouts with one conversation, perhaps with thumbs or ratings."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headwater.curation.intake.layouts.base import (
    MESSAGES,
    PROMPT,
    REPLY,
    GroupedLayout,
    Layout,
    Line,
    has,
    prompt_of,
    record,
    system_of,
)
from headwater.curation.intake.layouts.comparisons import exchanges
from headwater.curation.intake.messages import (
    CONTENT,
    FIVE_STARS,
    ROLE,
    STARS,
    THUMBS,
    Scale,
    parse_message,
    parse_messages,
    say,
)
from headwater.curation.intake.rows import Fields, UnreadableError, first, is_blank
from headwater.curation.intake.values import (
    as_list,
    decode,
    parse_number,
    parse_rating,
    parse_thumb,
)
from headwater.records.schema import Message, Row

LABEL = ("label", "kto_tag")
CONVERSATION_ID = ("conversation_id", "session_id", "chat_id", "thread_id")
_TURN = ("turn", "turn_id", "turn_index", "message_index")


def _thumb(row: Fields) -> float | None:
    if not is_blank(label := first(row, *LABEL)):
        return parse_thumb(label)
    feedback = decode(first(row, *THUMBS))
    with suppress(UnreadableError):  # `feedback` may be a comment
        return parse_thumb(
            first(feedback, *THUMBS, *STARS, "value") if isinstance(feedback, dict) else feedback
        )
    return None


def _stars(row: Fields, scale: Scale) -> float | None:
    if not is_blank(stars := first(row, *STARS)):
        return parse_rating(stars, scale or FIVE_STARS)
    return parse_rating(row.get("score"), scale or (0, 1))


def judged(messages: list[Message], row: Fields, scale: Scale) -> list[Row]:
    """A thumb is about the last reply. A rating is about the chat, unless it has one reply."""
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    thumb = _thumb(row)
    label = _stars(row, scale) if thumb is None else thumb
    if label is not None and replies and (thumb is not None or len(replies) == 1):
        return [record("rating", messages[: replies[-1]], [messages[replies[-1]]], label=label)]
    return [record("chat", [], messages, label=label)]


def _messages(row: Fields, scale: Scale) -> list[Row]:
    messages = parse_messages(decode(first(row, *MESSAGES)), "user", scale)
    return judged(system_of(row) + messages, row, scale)


def _exchange(row: Fields, scale: Scale) -> list[Row]:
    return judged(prompt_of(row) + parse_messages(first(row, *REPLY), "assistant"), row, scale)


def _parallel(row: Fields, scale: Scale) -> list[Row]:
    asked = _without_prefix(as_list(row.get("user_turns")), "User:")
    messages = exchanges(asked, _without_prefix(as_list(row.get("assistant_turns")), "AI:"))
    ratings = decode(row.get("turn_ratings"))
    if isinstance(ratings, dict):  # votes that quote their reply: {key: [text, rating]}
        ratings = _matched(ratings, [reply["content"] for reply in messages[1::2]])
    if not is_blank(ratings):
        if len(as_list(ratings)) != len(messages) // 2:
            raise UnreadableError("lists_differ_in_length")
        for reply, rating in zip(messages[1::2], ratings, strict=True):
            reply["score"] = parse_rating(rating, scale or FIVE_STARS)
    return [record("chat", [], system_of(row) + messages, label=_stars(row, scale))]


def _matched(votes: dict[str, Any], replies: list[str]) -> list[Any]:
    """A reply may recur word for word, and a vote cast while it streamed quotes only its start.

    So votes are taken in the order of the numbers in their keys, each after the last if it can be.
    """
    ratings, unrated, last = [None] * len(replies), dict(enumerate(replies)), -1
    for key in sorted(votes, key=lambda key: [*map(int, re.findall(r"\d{1,9}", str(key)))]):
        if isinstance(votes[key], list) and len(votes[key]) == 2:
            quoted = say("assistant", votes[key][0])["content"]
            fitting = [at for at, reply in unrated.items() if quoted and reply.startswith(quoted)]
            if fitting:
                last = min((at < last, unrated[at] != quoted, at) for at in fitting)[2]
                ratings[last] = votes[key][1]
                del unrated[last]
    return ratings


def _without_prefix(turns: list[Any], prefix: str) -> list[Any]:
    marked = all(isinstance(turn, str) and turn.startswith(prefix) for turn in turns)
    return [turn.removeprefix(prefix) for turn in turns] if marked else turns


def _logged(lines: list[Line], scale: Scale) -> Iterator[tuple[int, Row | UnreadableError]]:
    """A row is a message or an exchange. Without turn numbers, the file's order is the chat's."""
    rows = sorted((row for _, row in lines), key=lambda row: parse_number(first(row, *_TURN)) or 0)
    messages = []
    for row in rows:
        if has(row, ROLE, CONTENT):
            messages.append(parse_message(row, scale))
        else:
            thumb, reply = _thumb(row), say("assistant", first(row, *REPLY))
            reply["score"] = _stars(row, scale) if thumb is None else thumb
            messages += [say("user", first(row, *PROMPT)), reply]
    yield lines[0][0], record("chat", [], messages, rows=rows)


def _is_logged(row: Fields) -> bool:
    return has(row, CONVERSATION_ID) and (has(row, ROLE, CONTENT) or has(row, _TURN, PROMPT, REPLY))


def _has_messages(row: Fields) -> bool:
    return has(row, MESSAGES) and not (is_blank(first(row, *MESSAGES)) and has(row, PROMPT, REPLY))


CHAT_LOG = GroupedLayout("chat-log", _is_logged, CONVERSATION_ID, _logged)
PARALLEL = Layout(
    "parallel-turns", lambda row: has(row, "user_turns", "assistant_turns"), _parallel
)
SHAREGPT = Layout("sharegpt", lambda row: has(row, "conversations"), _messages)
RATED_CHAT = Layout(
    "rated-chat", lambda row: _has_messages(row) and has(row, LABEL + THUMBS + STARS), _messages
)
OPENAI_CHAT = Layout("openai-chat", _has_messages, _messages)
ALPACA = Layout("alpaca", lambda row: has(row, "instruction", "output"), _exchange)
UNPAIRED = Layout(
    "trl-unpaired", lambda row: has(row, PROMPT, REPLY, LABEL + THUMBS + STARS), _exchange
)
COMPLETION = Layout("trl-completion", lambda row: has(row, PROMPT, REPLY), _exchange)
