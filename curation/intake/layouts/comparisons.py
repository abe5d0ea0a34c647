"""Layouts that show replies side by side and say which won: battles, votes, ranks and scores."""

import re
from itertools import combinations
from typing import Any

from headwater.curation.intake.layouts.base import (
    MAX_REPLIES,
    PROMPT,
    REPLY,
    Layout,
    has,
    pair,
    prompt_of,
    ranked_pairs,
)
from headwater.curation.intake.messages import CONTENT, Scale, parse_messages, say
from headwater.curation.intake.rows import Fields, UnreadableError, first, folded, is_blank, named
from headwater.curation.intake.values import as_list, decode, parse_number, parse_winner, word
from headwater.records.schema import Message, Row

WINNER = (
    "winner",
    "label",
    "preference",
    "preferred",
    "choice",
    "vote",
    "better",
    "better_response_id",
)
REPLIES = ("replies", "responses", "completions", "answers", "candidates", "outputs", "generations")
BEST_FIRST = ("ranked_replies", "ranked_responses", "ranked_answers")

_REPLY = re.compile(
    r"(?:response|reply|answer|output|completion|prediction|summary)_?([a-z]|\d\d?)"
)
_VOTE = re.compile(r"(?:annotator|rater|judge|labell?er|reviewer|vote)_?(?:\d+|[a-z])")
_SCORE = ("score", "overall_score", "rating", "reward")


def sides_of(row: Fields) -> dict[str, Any]:
    """The replies in columns such as `response_a` or `output_1`, by their letter or number."""
    found = {match[1]: value for name, value in row.items() if (match := _REPLY.fullmatch(name))}
    return dict(sorted(found.items(), key=lambda item: (len(item[0]), item[0])))


def _models(row: Fields, a: str, b: str) -> dict[str, Any]:
    return {
        "model_a": first(row, f"model_{a}", "model_a"),
        "model_b": first(row, f"model_{b}", "model_b"),
    }


def _verdict(row: Fields, sides: tuple[str, str]) -> float:
    if not has(row, "winner_model_a", "winner_model_b"):
        a, b = _models(row, *sides).values()
        return parse_winner(first(row, *WINNER), sides, (a, b))
    marked = {"winner_model_a": 1.0, "winner_model_b": 0.0, "winner_tie": 0.5}
    labels = [label for name, label in marked.items() if word(row.get(name)) in ("1", "true")]
    if len(labels) != 1:
        raise UnreadableError("no_label")
    return labels[0]


def _battle(row: Fields, _: Scale) -> list[Row]:
    if has(row, "conversation_a"):
        a, b = (parse_messages(decode(row.get(f"conversation_{s}")), "assistant") for s in "ab")
        if turn := parse_number(row.get("turn")):  # later turns were not judged
            a, b = _through(a, turn), _through(b, turn)
    else:
        a, b = (
            exchanges(as_list(row.get("prompt")), as_list(row.get(f"response_{s}"))) for s in "ab"
        )
    return [pair([], a, b, _verdict(row, ("a", "b")), **_models(row, "a", "b"))]


def _through(messages: list[Message], turn: float) -> list[Message]:
    asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
    return messages[: asked[int(turn)]] if 0 < turn < len(asked) else messages


def exchanges(asked: list[Any], answered: list[Any]) -> list[Message]:
    """A conversation, from a list of the user's turns and a list of the replies."""
    if not 0 <= len(asked) - len(answered) <= 1:
        raise UnreadableError("lists_differ_in_length")
    turns = zip(asked, answered, strict=False)
    return [
        m for question, reply in turns for m in (say("user", question), say("assistant", reply))
    ]


def _side_by_side(row: Fields, _: Scale) -> list[Row]:
    prompt = prompt_of(row)
    sides = {
        side: parse_messages(reply, "assistant")
        for side, reply in sides_of(row).items()
        if reply is not None
    }
    if not 2 <= len(sides) <= MAX_REPLIES:
        raise UnreadableError("missing_field" if len(sides) < 2 else "too_many_replies")
    columns = [name for name in row if _VOTE.fullmatch(name)]
    if len(sides) == 2 and (columns or has(row, WINNER) or has(row, "winner_model_a")):
        (x, a), (y, b) = sides.items()
        votes = {
            name: parse_winner(row[name], (x, y)) for name in columns if not is_blank(row[name])
        }
        found = [
            pair(prompt, a, b, label, annotators=name, **_models(row, x, y))
            for name, label in votes.items()
        ]
        return found or [pair(prompt, a, b, _verdict(row, (x, y)), **_models(row, x, y))]
    if isinstance(verdicts := decode(first(row, *WINNER)), list):  # 1 v 2, 1 v 3, ..., 2 v 3, ...
        matches = list(combinations(sides.values(), 2))
        if len(matches) != len(verdicts):
            raise UnreadableError("lists_differ_in_length")
        return [
            pair(prompt, a, b, parse_winner(v, ("1", "2")))
            for (a, b), v in zip(matches, verdicts, strict=True)
        ]
    entries = [
        {k.removesuffix(side).rstrip("_"): v for k, v in row.items() if k.endswith(side)}
        for side in sides
    ]
    return _by_score(row, list(sides.values()), entries)


def _listed(row: Fields, _: Scale) -> list[Row]:
    items = as_list(first(row, *REPLIES, *BEST_FIRST))
    entries = [folded(item) if isinstance(item, dict) else {"text": item} for item in items]
    return _by_score(
        row, [parse_messages(first(e, *CONTENT, *REPLY), "assistant") for e in entries], entries
    )


def _by_score(row: Fields, replies: list[list[Message]], entries: list[Fields]) -> list[Row]:
    scores = _scores(row, entries)
    if len(scores) != len(replies):
        raise UnreadableError("lists_differ_in_length")
    return ranked_pairs(
        prompt_of(row), list(zip(replies, scores, [e.get("model") for e in entries], strict=True))
    )


def _scores(row: Fields, entries: list[Fields]) -> list[float | None]:
    """Higher is better."""

    def numbers(values: list[Any], sign: int) -> list[float | None]:
        return [None if (n := parse_number(value)) is None else sign * n for value in values]

    if name := named(row, ("scores", "ratings", "rewards")):
        return numbers(as_list(row[name]), 1)
    if name := named(row, ("ranks", "order", "ranking")):
        ranks = numbers(as_list(row[name]), -1)
        return ranks if name == "ranks" else _from_order(ranks, certain=name == "order")
    if any(named(entry, _SCORE) for entry in entries):
        return numbers([first(entry, *_SCORE) for entry in entries], 1)
    if any("rank" in entry for entry in entries):
        return numbers([entry.get("rank") for entry in entries], -1)
    if named(row, BEST_FIRST):
        return numbers(list(range(len(entries))), -1)
    raise UnreadableError("no_label")


def _from_order(negated: list[float | None], certain: bool) -> list[float | None]:
    """`order` lists the replies' numbers, best first. A `ranking` may be that, or their ranks."""
    listed = [-value for value in negated if value is not None]
    start = min(listed, default=0)
    if start not in (0, 1) or sorted(listed) != [start + n for n in range(len(negated))]:
        if certain:
            raise UnreadableError("order_is_not_a_permutation")
        return negated  # it has ties or gaps, so it can only be ranks
    places = [listed.index(start + n) for n in range(len(listed))]
    if not certain and places != [value - start for value in listed]:
        raise UnreadableError("ranking_may_be_ranks_or_order")
    return [-float(place) for place in places]


def _is_battle(row: Fields) -> bool:
    in_cells = has(row, "prompt", "response_a") and all(
        isinstance(decode(row[k]), list) for k in ("prompt", "response_a")
    )
    return has(row, "conversation_a", "conversation_b") or (
        in_cells and not any(isinstance(t, dict) for t in decode(row["prompt"]))
    )


ARENA = Layout("arena", _is_battle, _battle)
SIDE_BY_SIDE = Layout(
    "side-by-side", lambda row: len(sides_of(row)) > 1 and has(row, PROMPT), _side_by_side
)
RANKED = Layout("ranked", lambda row: has(row, PROMPT, REPLIES + BEST_FIRST), _listed)
