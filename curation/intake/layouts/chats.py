"""Layouts with one conversation in a row, perhaps with thumbs, ratings or a corrected reply."""

import re
from collections.abc import Iterator
from typing import Any

from headwater.curation.intake.conversations.envelopes import role_of, turns_in
from headwater.curation.intake.conversations.messages import as_message, parse_messages, parse_turns
from headwater.curation.intake.conversations.threads import Tree
from headwater.curation.intake.labels import RATING_FIELDS, Labels
from headwater.curation.intake.layouts import base
from headwater.curation.intake.layouts.base import Layout, has, pair, record, with_system
from headwater.curation.intake.questions import UnclearError
from headwater.curation.intake.rows import (
    Fields,
    UnreadableError,
    find_field,
    first,
    folded,
    is_blank,
)
from headwater.curation.intake.values import as_list, decode
from headwater.curation.intake.vocabulary import FEEDBACK, MESSAGES, PROMPT, REPLY
from headwater.records.schema import Message, Row

RATINGS = "label rating feedback"
_RATED = tuple(name for name in RATING_FIELDS if name != "score")
_TARGET = ("message_id", "rated_message_id", "for_id", "message_index")
_MAX_BRANCHES = 64  # rated or edited ones in a chat, each of which repeats the turns before it


def chat_or_ratings(
    messages: list[Message], row: Fields, labels: Labels, rates_last: bool = False
) -> list[Row]:
    """Make a record for each person's rating, a pair from any correction, or else a plain chat.

    A thumb rates the last reply. Stars rate the whole chat, unless it has one reply or
    `rates_last` says otherwise.
    """
    replies = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    prompt, reply = (messages[: replies[-1]], [messages[replies[-1]]]) if replies else ([], [])
    records = []
    for score, is_thumb, voter in labels.ratings(row):
        if reply and (is_thumb or rates_last or len(replies) == 1):
            records.append(record("rating", prompt, reply, label=score, voters=voter))
        elif not reply:
            raise UnreadableError("rated_reply_is_missing")
        else:
            records.append(record("chat", [], messages, label=score, voters=voter))
    if reply and (edit := labels.edit(row)):
        records += _correction(prompt, parse_messages(edit[0]), reply, voters=edit[1])
    return records or [record("chat", [], messages)]


def _correction(
    prompt: list[Message], edited: list[Message], original: list[Message], **extra: Any
) -> list[Row]:
    is_changed = edited and edited[-1]["content"] != original[-1]["content"]
    return [pair(prompt, edited[-1:], original[-1:], **extra)] if is_changed else []


def branch_records(tree: Tree, path: list[int], row: Fields, labels: Labels) -> Iterator[Row]:
    """Yield what a chat's main thread leaves out: ratings of abandoned replies, and edits."""

    def up_to(index: int) -> list[Message]:
        return with_system(row, parse_turns(tree.thread(tree.path(index)), labels))

    rated = [i for i in tree.abandoned(path) if labels.of_turn(tree.turns[i]) is not None]
    edited = [
        i for i in path if tree.turns[i].get("original_content") or labels.edit(tree.turns[i])
    ]
    if len(rated) + len(edited) > _MAX_BRANCHES:
        raise UnreadableError("too_many_replies")
    for index in filter(lambda index: tree.thread([index]), rated + edited):
        *prompt, last = up_to(index) or [as_message("user", "")]
        score, turn = last.pop("score", None), tree.turns[index]
        if last["role"] != "assistant":
            continue
        if index in rated:
            yield from [] if score is None else [record("rating", prompt, [last], label=score)]
        elif edit := labels.edit(turn):
            yield from _correction(prompt, parse_messages(edit[0]), [last], voters=edit[1])
        else:
            yield from _correction(prompt, [last], parse_messages(turn["original_content"]))


def _read_messages(row: Fields, labels: Labels) -> list[Row]:
    if (listed := first(row, *MESSAGES)) is None:
        raise UnreadableError("missing_field")
    leaf_id = row.get("last_message")
    tree = Tree.of(turns_in(decode(listed), "user"), has_leaf=not is_blank(leaf_id))
    leaf = None if is_blank(leaf_id) else tree.find(leaf_id)
    if leaf is None and not is_blank(leaf_id):
        raise UnreadableError("last_message_is_missing")
    row = _with_votes_on_turns(row, tree)
    if leaf is None and has(row, RATING_FIELDS) and is_blank(first(row, *REPLY)):
        leaf = _target_of(row, tree)
    path = tree.path(leaf)
    said = with_system(row, parse_turns(tree.thread(path), labels))
    messages = _with_reply(said, row)
    is_about_one_reply = len(messages) > len(said) or leaf is not None
    records = chat_or_ratings(messages, row, labels, is_about_one_reply)
    if leaf is None or records[0]["kind"] == "chat":  # else the row is about that one reply
        records += branch_records(tree, path, row, labels)
    return [record | {"turns": tree.turns} for record in records]


def _with_votes_on_turns(row: Fields, tree: Tree) -> Fields:
    """Move the votes that name a message from the row to that message."""
    for name in filter(row.__contains__, FEEDBACK):
        votes, general = decode(row[name]), []
        for vote in votes if isinstance(votes, list) else [votes]:
            if not (isinstance(vote, dict) and first(folded(vote), *_TARGET) is not None):
                general.append(vote)
            elif (index := _target_of(folded(vote), tree)) is not None:
                turn = tree.turns[index]
                tree.turns[index] = turn | {name: [turn.get(name), vote]}
            elif any(turn.get("id") or turn.get("message_id") for turn in tree.turns):
                raise UnreadableError("rated_message_is_missing")
            else:
                general.append(vote)
        row = row | {name: general}
    return row


def _target_of(fields: Fields, tree: Tree) -> int | None:
    """Find the reply that a vote names, by its id or by its position from 0 or from 1."""
    if not is_blank(named := first(fields, *_TARGET[:-1])):
        return tree.find(named)
    replies = {index for index, turn in enumerate(tree.turns) if role_of(turn) == "assistant"}
    position = first(fields, "message_index", *(["index"] if "value" in fields else []))
    if not str(position).isdecimal():
        return None
    return next((index for index in (int(position), int(position) - 1) if index in replies), None)


def _with_reply(messages: list[Message], row: Fields) -> list[Message]:
    """Complete a logged request with the reply that stands beside it."""
    if is_blank(value := first(row, *REPLY)) or value in ({}, []) or not messages:
        return messages
    reply = parse_messages(value)
    if not reply or reply[-1]["content"] == messages[-1]["content"] != "":
        return messages
    if messages[-1]["role"] != "assistant":
        return base.continued(messages, reply)
    question = parse_messages(first(row, *PROMPT) or [], "user")
    return messages + question + reply if question and question[-1] not in messages else messages


def _read_exchange(row: Fields, labels: Labels) -> list[Row]:
    name = find_field(row, REPLY) or ""
    listed = row.get(name) if isinstance(row.get(name), list) else []
    if listed and len(listed) > 1 and all(isinstance(reply, str) for reply in listed):
        fault = f"has several replies in {name}, which may be listed best first."
        raise UnclearError(fault, {"fields.ranked_replies": name})
    messages = base.continued(base.prompt_of(row), parse_messages(row.get(name)))
    return chat_or_ratings(messages, row, labels, rates_last=True)


def _read_parallel(row: Fields, labels: Labels) -> list[Row]:
    questions = _without_prefix(as_list(row.get("user_turns")), "User:")
    replies = _without_prefix(as_list(row.get("assistant_turns")), "AI:")
    messages, ratings = base.interleave(questions, replies), decode(row.get("turn_ratings"))
    if isinstance(ratings, dict):
        ratings = _match_votes(ratings, [reply["content"] for reply in messages[1::2]])
    if not is_blank(ratings):
        if len(as_list(ratings)) != len(replies):
            raise UnreadableError("lists_differ_in_length")
        for reply, rating in zip(messages[1::2], ratings, strict=True):
            reply["score"] = labels.score(rating, "turn_ratings")
    overall = next((rating.score for rating in labels.ratings(row)), None)
    return [record("chat", [], with_system(row, messages), label=overall)]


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


def _is_chat(row: Fields) -> bool:
    if not has(row, MESSAGES):
        return False
    if is_blank(value := first(row, *MESSAGES)):
        return not has(row, PROMPT, REPLY)
    # In a table of messages, `conversation` may be the id of one.
    return isinstance(value, dict | list) or str(value).lstrip().startswith(("[", "{", '"'))


_CHAT, _EXCHANGE = f"messages completion last_message {RATINGS}", f"prompt completion {RATINGS}"
CHATS = [
    Layout(
        "parallel-turns",
        f"user_turns assistant_turns turn_ratings {RATINGS}",
        lambda row: has(row, "user_turns", "assistant_turns"),
        _read_parallel,
    ),
    Layout("sharegpt", _CHAT, lambda row: has(row, "conversations"), _read_messages),
    Layout("rated-chat", _CHAT, lambda row: _is_chat(row) and has(row, _RATED), _read_messages),
    Layout("openai-chat", _CHAT, _is_chat, _read_messages),
]
EXCHANGES = [
    Layout("alpaca", _EXCHANGE, lambda row: has(row, "instruction", "output"), _read_exchange),
    Layout("trl-unpaired", _EXCHANGE, lambda row: has(row, PROMPT, REPLY, _RATED), _read_exchange),
    Layout("trl-completion", _EXCHANGE, lambda row: has(row, PROMPT, REPLY), _read_exchange),
]
