"""Layouts that show replies side by side and say which won: battles, votes, ranks and scores."""

from itertools import combinations
from typing import Any

from headwater.curation.intake.conversations.messages import parse_messages
from headwater.curation.intake.labels import Labels
from headwater.curation.intake.layouts import base
from headwater.curation.intake.layouts.base import Layout, has, pair
from headwater.curation.intake.questions import UnclearError
from headwater.curation.intake.rows import (
    Fields,
    UnreadableError,
    find_field,
    first,
    folded,
    identifiers,
    is_blank,
)
from headwater.curation.intake.values import as_list, decode, is_true, parse_number
from headwater.curation.intake.vocabulary import (
    BEST_FIRST,
    CONTENT,
    MESSAGES,
    PROMPT,
    REPLIES,
    REPLY,
    REPLY_COLUMN,
    VOTE_COLUMN,
    WINNER,
)
from headwater.records.schema import Message, Row
from headwater.settings.sources import MAX_REPLIES

_SCORE = ("score", "overall_score", "rating", "reward")
_PICKED = ("selected", "chosen", "is_chosen", "accepted", "is_accepted")
_ONE_HOT = {"winner_model_a": 1.0, "winner_model_b": 0.0, "winner_tie": 0.5}


def replies_by_side(row: Fields) -> dict[str, Any]:
    """Return the values of columns such as `response_a` or `output_1`, by letter or number."""
    replies = {match[1]: row[name] for name in row if (match := REPLY_COLUMN.fullmatch(name))}
    return {side: replies[side] for side in sorted(replies, key=lambda side: (len(side), side))}


def _models(row: Fields, sides: tuple[str, str]) -> dict[str, Any]:
    columns = zip(("model_a", "model_b"), sides, strict=True)
    return {column: first(row, f"model_{side}", column) for column, side in columns}


def _winner(row: Fields, sides: tuple[str, str], labels: Labels) -> float:
    if not has(row, "winner_model_a", "winner_model_b"):
        return labels.winner(first(row, *WINNER), sides, list(_models(row, sides).values()))
    marked = [name for name in _ONE_HOT if is_true(row.get(name))]
    if len(marked) != 1:
        raise UnreadableError("no_label")
    return _ONE_HOT[marked[0]]


def _read_battle(row: Fields, labels: Labels) -> list[Row]:
    sides = ("a", "b")
    if has(row, "conversation_a"):
        a, b = (parse_messages(decode(row.get(f"conversation_{side}"))) for side in sides)
        if turn := parse_number(row.get("turn")):  # later turns were not judged
            a, b = _up_to_turn(a, turn), _up_to_turn(b, turn)
    else:
        questions = as_list(row.get("prompt"))
        a, b = (base.interleave(questions, as_list(row.get(f"response_{side}"))) for side in sides)
    return [pair([], a, b, _winner(row, sides, labels), **_models(row, sides))]


def _up_to_turn(messages: list[Message], turn: float) -> list[Message]:
    starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
    return messages[: starts[int(turn)]] if 0 < turn < len(starts) else messages


def _read_side_by_side(row: Fields, labels: Labels) -> list[Row]:
    prompt, cells = base.context_of(row), replies_by_side(row)
    replies = {side: parse_messages(cell) for side, cell in cells.items() if cell is not None}
    if not 2 <= len(replies) <= MAX_REPLIES:
        raise UnreadableError("missing_field" if len(replies) < 2 else "too_many_replies")
    voters = [name for name in row if VOTE_COLUMN.fullmatch(name)]
    if len(replies) == 2 and (voters or has(row, (*WINNER, "winner_model_a", "feedback"))):
        (side_a, a), (side_b, b) = replies.items()
        sides = (side_a, side_b)
        votes = {
            name: labels.winner(row[name], sides) for name in voters if not is_blank(row[name])
        }
        models = _models(row, sides)
        records = [pair(prompt, a, b, votes[name], annotators=name, **models) for name in votes]
        if not records and is_blank(first(row, *WINNER)):
            winners = labels.winners(row, sides)
            records = [pair(prompt, a, b, label, voters=who, **models) for label, who in winners]
        if records or has(row, (*WINNER, "winner_model_a")) or voters:
            return records or [pair(prompt, a, b, _winner(row, sides, labels), **models)]
    if isinstance(winners := decode(first(row, *WINNER)), list):  # 1 v 2, 1 v 3, ..., 2 v 3, ...
        matches = list(combinations(replies.values(), 2))
        if len(matches) != len(winners):
            raise UnreadableError("lists_differ_in_length")
        outcomes = zip(matches, winners, strict=True)
        return [
            pair(prompt, a, b, labels.winner(winner, ("1", "2"))) for (a, b), winner in outcomes
        ]
    details = [
        {name.removesuffix(side).rstrip("_"): row[name] for name in row if name.endswith(side)}
        for side in replies
    ]
    return _pairs_by_score(row, list(replies.values()), details)


def _read_ranked(row: Fields, labels: Labels) -> list[Row]:
    listed = as_list(first(row, *REPLIES, *BEST_FIRST))
    details = [folded(reply) if isinstance(reply, dict) else {"text": reply} for reply in listed]
    replies = [parse_messages(first(fields, *CONTENT, *REPLY)) for fields in details]
    return _pairs_by_score(row, replies, details)


def _pairs_by_score(row: Fields, replies: list[list[Message]], details: list[Fields]) -> list[Row]:
    """Pair every two scored replies. `details` has each reply's fields, such as its model."""
    scores = _scores(row, details)
    if len(scores) != len(replies):
        raise UnreadableError("lists_differ_in_length")
    prompt = base.context_of(row)
    if len(replies) > MAX_REPLIES:
        raise UnreadableError("too_many_replies")
    scored = [(index, score) for index, score in enumerate(scores) if score is not None]
    if len(scored) < 2:
        raise UnreadableError("fewer_than_two_scored_replies")
    records = []
    is_choice = "winner" in row or (has(details[0], _PICKED) and not has(details[0], _SCORE))
    for (a, score_a), (b, score_b) in combinations(scored, 2):
        if score_a == score_b == 0 and is_choice:  # neither was chosen, which is no tie
            continue
        label = 0.5 if score_a == score_b else float(score_a > score_b)
        models = {"model_a": details[a].get("model"), "model_b": details[b].get("model")}
        records.append(pair(prompt, replies[a], replies[b], label, **models))
    return records


def _scores(row: Fields, details: list[Fields]) -> list[float | None]:
    """Return a score for each reply, where higher is better: a rank is negated."""

    def numbers(values: list[Any], sign: int) -> list[float | None]:
        return [None if (n := parse_number(value)) is None else sign * n for value in values]

    ids = [identifiers(fields.get("id")) for fields in details]
    if all(ids) and (name := find_field(row, ("winner", "order"))):
        if not (listed := identifiers(decode(row[name]))):
            raise UnreadableError("no_label")
        if set(listed) <= {id_ for [id_, *_] in ids}:
            return _scores_from_ids([id_ for [id_, *_] in ids], listed, is_order=name == "order")
    if name := find_field(row, ("scores", "ratings", "rewards")):
        return numbers(as_list(row[name]), 1)
    if name := find_field(row, ("ranks", "order", "ranking")):
        ranks = numbers(as_list(row[name]), -1)
        return ranks if name == "ranks" else _scores_from_order(ranks, is_order=name == "order")
    if any(has(fields, _SCORE) for fields in details):
        return numbers([first(fields, *_SCORE) for fields in details], 1)
    if any(is_true(first(fields, *_PICKED)) for fields in details):
        return [float(is_true(first(fields, *_PICKED))) for fields in details]
    if any("rank" in fields for fields in details):
        return numbers([fields.get("rank") for fields in details], -1)
    if has(row, BEST_FIRST):
        return numbers(list(range(len(details))), -1)
    raise UnreadableError("no_label")


def _scores_from_ids(ids: list[str], listed: list[str], is_order: bool) -> list[float | None]:
    """Score replies from the ids of the chosen ones, or from their ids listed best first."""
    if is_order:
        return [-float(listed.index(id_)) if id_ in listed else None for id_ in ids]
    return [float(id_ in listed) for id_ in ids]


def _scores_from_order(negated: list[float | None], is_order: bool) -> list[float | None]:
    """Score replies from their numbers, listed best first. A `ranking` may be that, or ranks."""
    order = [-value for value in negated if value is not None]
    start = min(order, default=0)
    if start not in (0, 1) or sorted(order) != [start + n for n in range(len(negated))]:
        if is_order:
            raise UnreadableError("order_is_not_a_permutation")
        return negated  # it has ties or gaps, so it can only be ranks
    ranks = [order.index(start + n) for n in range(len(order))]
    if not is_order and ranks != [value - start for value in order]:
        fault = "has a ranking, which may give each reply's rank or list the replies best first."
        raise UnclearError(fault, {"fields.ranks": "ranking"}, {"fields.order": "ranking"})
    return [-float(rank) for rank in ranks]


def _is_battle(row: Fields) -> bool:
    """Whether a row has two whole conversations, or lists of turns in its cells."""
    if has(row, "conversation_a", "conversation_b"):
        return True
    questions = decode(row.get("prompt")) if "response_a" in row else None
    is_turns = isinstance(questions, list) and not any(isinstance(q, dict) for q in questions)
    return is_turns and isinstance(decode(row["response_a"]), list)


def _is_side_by_side(row: Fields) -> bool:
    return has(row, PROMPT + MESSAGES) and sum(map(bool, map(REPLY_COLUMN.fullmatch, row))) > 1


def _is_ranked(row: Fields) -> bool:
    return has(row, PROMPT + MESSAGES, REPLIES + BEST_FIRST)


_TWO_REPLIES = "prompt response_a response_b winner label"
ARENA = Layout("arena", f"{_TWO_REPLIES} conversation_a conversation_b", _is_battle, _read_battle)
SIDE_BY_SIDE = Layout(
    "side-by-side",
    f"{_TWO_REPLIES} messages feedback scores ranks order",
    _is_side_by_side,
    _read_side_by_side,
)
RANKED = Layout(
    "ranked",
    "prompt messages replies ranked_replies winner scores ranks order",
    _is_ranked,
    _read_ranked,
)
