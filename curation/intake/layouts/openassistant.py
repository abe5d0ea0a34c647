"""The layouts of OpenAssistant's message trees, flat or nested. Ranked replies make pairs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from headwater.curation.intake.conversations.messages import parse_turns
from headwater.curation.intake.labels import Labels
from headwater.curation.intake.layouts.base import (
    GroupedLayout,
    Layout,
    Line,
    has,
    pair,
)
from headwater.curation.intake.rows import Fields, NumberedRow, UnreadableError, is_blank
from headwater.curation.intake.values import is_true, parse_number
from headwater.records.schema import Row
from headwater.settings.sources import MAX_REPLIES


def _ranked_pairs(path: Sequence[Fields], replies: Sequence[Fields]) -> Iterator[Row]:
    """Pair every two ranked replies. A pair's `rows` are its messages, whose authors it names."""
    ranked = [
        (parse_number(reply["rank"]) or 0, reply)
        for reply in replies
        if not is_blank(reply.get("rank")) and reply.get("role") == "assistant"
    ]
    if len(ranked) > MAX_REPLIES:
        raise UnreadableError("too_many_replies")
    ranked.sort(key=lambda ranked_reply: (ranked_reply[0], str(ranked_reply[1].get("message_id"))))
    for (rank_a, reply_a), (rank_b, reply_b) in combinations(ranked, 2):
        rows = [*path, reply_a, reply_b]
        turns = ({"role": row.get("role"), "text": row.get("text")} for row in rows)
        *prompt, a, b = (parse_turns([turn])[-1] for turn in turns)
        deleted = any(is_true(row.get("deleted")) for row in rows) or None
        yield pair(prompt, [a], [b], 0.5 if rank_a == rank_b else 1.0, rows=rows, deleted=deleted)


def _read_flat(lines: list[Line], _: Labels) -> Iterator[NumberedRow]:
    children, line_of = defaultdict(list), {id(row): line for line, row in lines}
    for _line, row in lines:
        children["" if is_blank(row.get("parent_id")) else str(row["parent_id"])].append(row)
    unused, paths = set(line_of.values()), [[root] for root in children.pop("", [])]
    while paths:
        path = paths.pop()
        replies = children.pop(str(path[-1].get("message_id")), [])
        paths += [[*path, reply] for reply in replies]
        for record in _ranked_pairs(path, replies):
            unused -= {line_of[id(row)] for row in record["rows"]}
            yield line_of[id(record["rows"][-2])], record
    orphans = {line_of[id(row)] for rows in children.values() for row in rows}
    for line in sorted(unused):
        yield line, UnreadableError("parent_is_missing" if line in orphans else "no_ranked_replies")


def _read_nested(row: Fields, _: Labels) -> list[Row]:
    records: list[Row] = []
    paths: list[list[Any]] = [[row.get("prompt")]]
    while paths:
        path = paths.pop()
        replies = path[-1].get("replies") or [] if isinstance(path[-1], dict) else None
        if not isinstance(replies, list) or not all(isinstance(reply, dict) for reply in replies):
            raise UnreadableError("not_text_or_messages")
        paths += [[*path, reply] for reply in replies]
        records += _ranked_pairs(path, replies)
    if not records:
        raise UnreadableError("no_ranked_replies")
    return records


def _is_flat(row: Fields) -> bool:
    return has(row, "message_id", "text", "role", ("message_tree_id", "rank"))


LAYOUTS: list[Layout | GroupedLayout] = [
    Layout(
        "openassistant-tree", "", lambda row: has(row, "message_tree_id", "prompt"), _read_nested
    ),
    GroupedLayout("openassistant", "", _is_flat, ("message_tree_id",), _read_flat),
]
