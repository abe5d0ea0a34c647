"""OpenAssistant's message trees, flat or nested. Every two ranked replies make a pair."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from headwater.curation.intake.layouts.base import (
    MAX_REPLIES,
    GroupedLayout,
    Layout,
    Line,
    has,
    pair,
)
from headwater.curation.intake.messages import Scale, parse_message
from headwater.curation.intake.rows import Fields, UnreadableError, is_blank
from headwater.curation.intake.values import parse_number, word
from headwater.records.schema import Row

NOTHING_RANKED = "no_ranked_replies"


def _pairs(path: list[Fields], replies: list[Fields]) -> Iterator[tuple[list[Fields], Row]]:
    """Each pair, with every message in it. All their authors are its people."""
    ranked = [
        (parse_number(m["rank"]) or 0, m)
        for m in replies
        if not is_blank(m.get("rank")) and m.get("role") == "assistant"
    ]
    if len(ranked) > MAX_REPLIES:
        raise UnreadableError("too_many_replies")
    ranked.sort(key=lambda item: (item[0], str(item[1].get("message_id"))))
    for (x, a), (y, b) in combinations(ranked, 2):
        messages = [*path, a, b]
        *prompt, first, second = (
            parse_message({k: m.get(k) for k in ("role", "text")}) for m in messages
        )
        deleted = any(word(message.get("deleted")) == "true" for message in messages)
        yield (
            messages,
            pair(
                prompt,
                [first],
                [second],
                0.5 if x == y else 1.0,
                rows=messages,
                deleted=deleted or None,
            ),
        )


def _flat(lines: list[Line], _: Scale) -> Iterator[tuple[int, Row | UnreadableError]]:
    children, line_of = defaultdict(list), {id(row): line for line, row in lines}
    for _line, row in lines:
        children["" if is_blank(row.get("parent_id")) else str(row["parent_id"])].append(row)
    unused, paths = set(line_of.values()), [[root] for root in children.pop("", [])]
    while paths:
        path = paths.pop()
        replies = children.pop(str(path[-1].get("message_id")), [])
        paths += [[*path, reply] for reply in replies]
        for messages, found in _pairs(path, replies):
            unused -= {line_of[id(message)] for message in messages}
            yield line_of[id(messages[-2])], found
    orphans = {line_of[id(row)] for rows in children.values() for row in rows}
    yield from (
        (n, UnreadableError("parent_is_missing" if n in orphans else NOTHING_RANKED))
        for n in sorted(unused)
    )


def _nested(row: Fields, _: Scale) -> list[Row]:
    found, paths = [], [[row.get("prompt")]]
    while paths:
        path: list[Fields] = paths.pop()  # type: ignore[assignment]
        replies = path[-1].get("replies") or [] if isinstance(path[-1], dict) else None
        if not isinstance(replies, list) or not all(isinstance(reply, dict) for reply in replies):
            raise UnreadableError("not_text_or_messages")
        paths += [[*path, reply] for reply in replies]
        found += [record for _messages, record in _pairs(path, replies)]
    if not found:
        raise UnreadableError(NOTHING_RANKED)
    return found


MESSAGES = GroupedLayout(
    "openassistant",
    lambda row: has(row, "message_id", "text", "role", ("message_tree_id", "rank")),
    ("message_tree_id",),
    _flat,
)
TREES = Layout("openassistant-tree", lambda row: has(row, "message_tree_id", "prompt"), _nested)
