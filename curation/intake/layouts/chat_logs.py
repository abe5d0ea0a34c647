"""The layout of a table with a message, or an exchange, in each row."""

from collections.abc import Iterator
from itertools import combinations, groupby

from headwater.curation.intake.conversations.envelopes import role_of, unwrapped
from headwater.curation.intake.conversations.messages import parse_turns
from headwater.curation.intake.conversations.threads import Tree, in_order
from headwater.curation.intake.labels import RATING_FIELDS, Labels
from headwater.curation.intake.layouts.base import (
    GroupedLayout,
    Line,
    has,
    pair,
    record,
    with_system,
)
from headwater.curation.intake.layouts.chats import RATINGS, branch_records
from headwater.curation.intake.rows import Fields, MappedRow, UnreadableError, first, is_blank
from headwater.curation.intake.values import decode, is_true, parse_number
from headwater.curation.intake.vocabulary import (
    CHAT_ID,
    CONTENT,
    EDITED,
    PROMPT,
    REPLY,
    ROLE,
    STARS,
    TURN,
)
from headwater.records.schema import Row
from headwater.settings.sources import MAX_REPLIES

_SPEAKER = (*ROLE, "sender_type", "is_created_by_user", "is_user", "is_bot")
_OF_BOTH = ("deleted", "is_deleted", "deleted_at")


def _read_log(lines: list[Line], labels: Labels) -> Iterator[tuple[int, Row | UnreadableError]]:
    line_of, rows = {id(row): line for line, row in lines}, [row for _, row in lines]
    for chat in _by_person(in_order(rows, [row.time for row in rows])):
        numbers = sorted(line_of[id(row)] for row in chat)
        try:
            yield from [(numbers[0], made | {"rows": chat}) for made in _read_chat(chat, labels)]
        except UnreadableError as problem:
            yield from ((number, problem) for number in numbers)


def _by_person(rows: list[MappedRow]) -> list[list[MappedRow]]:
    """Part the chats of people who share a session id.

    A row that names none of them, as a reply may not, goes with the question before it.
    """
    askers = [row.author for row in rows if row.author and role_of(row) in ("user", None)]
    chats: dict[str | None, list[MappedRow]] = {asker: [] for asker in askers} or {None: []}
    current = next(iter(chats))
    for row in rows:
        current = row.author if row.author in chats else current
        chats[current].append(row)
    return list(chats.values())


def _read_chat(rows: list[MappedRow], labels: Labels) -> list[Row]:
    turns: list[Fields] = []
    pairs: list[Row] = []
    has_plain_turn = False
    for _, group in groupby(rows, key=_question_of):
        *others, kept = alternatives = sorted(group, key=_merit)
        if len(alternatives) > MAX_REPLIES:
            raise UnreadableError("too_many_replies")
        for worse, better in combinations(alternatives, 2):
            if _merit(worse) != _merit(better):
                prompt = with_system(kept, parse_turns([*turns, _turns(kept)[0]]))
                a, b = (parse_turns(_turns(row)[1:]) for row in (better, worse))
                pairs.append(pair(prompt, a, b, model_a=_model(better), model_b=_model(worse)))
        is_compared = others and _merit(others[0]) != _merit(kept)
        has_plain_turn |= not is_compared
        turns += _turns(kept, with_ratings=not is_compared)
    tree = Tree.of(turns)
    path = tree.path()
    messages = with_system(rows[0], parse_turns(tree.thread(path), labels))
    chat = [record("chat", [], messages)] if has_plain_turn else []
    return [*chat, *pairs, *branch_records(tree, path, rows[0], labels)]


def _question_of(row: Fields) -> object:
    """Return what alternative replies to one question have in common."""
    is_exchange = not has(row, _SPEAKER, CONTENT) and not is_blank(first(row, *TURN))
    return (first(row, *TURN), first(row, *PROMPT)) if is_exchange else id(row)


def _merit(row: Fields) -> tuple[bool, float]:
    """Rank alternative replies: the one that the person chose, and then by rating."""
    is_chosen = is_true(first(row, "if_chosen", "is_chosen", "selected"))
    try:
        return is_chosen, parse_number(first(row, *STARS)) or 0.0
    except UnreadableError:
        return is_chosen, 0.0


def _model(row: Fields) -> object:
    return first(row, "model", "model_name")


def _turns(row: Fields, with_ratings: bool = False) -> list[Fields]:
    if has(row, _SPEAKER, CONTENT):
        return [row]
    if isinstance(message := decode(row.get("message")), dict):
        return [unwrapped(row | {"message": message})]
    shared = {name: row[name] for name in _OF_BOTH if name in row}
    feedback = {
        name: row[name] for name in (*RATING_FIELDS, *EDITED) if with_ratings and name in row
    }
    return [
        {"role": "user", "content": first(row, *PROMPT)} | shared,
        {"role": "assistant", "content": first(row, *REPLY)} | shared | feedback,
    ]


def _is_log(row: Fields) -> bool:
    is_numbered = has(row, TURN) or "conversation_id" in getattr(row, "mapped", ())
    is_exchange = is_numbered and has(row, PROMPT, REPLY)
    is_wrapped = isinstance(message := decode(row.get("message")), dict) and role_of(message)
    return has(row, CHAT_ID) and (has(row, _SPEAKER, CONTENT) or is_exchange or bool(is_wrapped))


CHAT_LOG = GroupedLayout(
    "chat-log", f"role content prompt completion {RATINGS}", _is_log, CHAT_ID, _read_log
)
