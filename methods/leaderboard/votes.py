"""Who beat whom, and what each system made of each prompt: from rows, or from a table of scores."""

from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import polars as pl

from headwater.curation.intake.rows import Fields, first, fold, is_blank
from headwater.curation.questions import number_in, read_each, text_in
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.records.questions import RatedOutput
from headwater.records.schema import exchange, reply_text

_OPPONENTS = 8  # in a table of scores, each output counts as compared with up to so many


class Votes(NamedTuple):
    wins: list[tuple[str, str]]  # the winner and the loser, in an order that follows content
    outputs: list[RatedOutput]
    rows: list[str]  # the ids of the rows that voted


def votes_in(rows: pl.DataFrame, seed: int) -> Votes:
    """An output's human score is its share of wins. Only held-out prompts' outputs are given."""
    wins, shares, outputs = [], defaultdict(list), {}
    named = rows.filter(pl.col("kind") == "pair", pl.col("model_a") != pl.col("model_b"))
    for row in named.to_dicts():
        if row["label"] != 0.5:
            order = (row["model_a"], row["model_b"])[:: 1 if row["label"] > 0.5 else -1]
            wins.append((digest([seed, row["prompt"], row["a"], row["b"], order]), order))
        # Where two conversations part before their last turn, nothing can be set beside both.
        if row["split"] == "test" and len(row["a"]) == len(row["b"]) == 1:
            for side, share in (("a", row["label"]), ("b", 1 - row["label"])):
                key = (digest(row["prompt"]), row[f"model_{side}"], reply_text(row[side]))
                shares[key].append(share)
                outputs[key] = row["prompt"]
    found = [
        RatedOutput(p, s, fmean(shares[p, s, t]), outputs[p, s, t], t)
        for p, s, t in sorted(outputs)
    ]
    return Votes(_shuffled(wins), found, named["id"].to_list())


def read_scores(path: Path, column: str | None, seed: int) -> Votes:
    def read(_: int, row: Fields) -> RatedOutput:
        def optional(value: object) -> float | None:
            return None if is_blank(value) else number_in(value)

        prompt, text = text_in(row, "prompt"), first(row, "output", "response", "result")
        return RatedOutput(
            digest(prompt),
            text_in(row, "system", "model"),
            optional(row.get("human")),
            exchange(prompt),
            None if text is None else str(text).encode(errors="replace").decode(),
            None if is_blank(row.get("image")) else path.parent / text_in(row, "image"),
            optional(row.get(fold(column))) if column else None,
        )

    shape = "Each row has a `prompt`, a `system`, a `human` score, and any `output` or `image`."
    outputs = sorted(
        read_each(path, {"system", "model"}, shape, read),
        key=lambda own: digest([seed, own.prompt, own.system]),
    )
    if column and all(own.recorded is None for own in outputs):
        raise InputError(
            f"{path.name} has no scores in a column {column}. Correct leaderboard.judge."
        )
    by_prompt, wins = defaultdict(list), []
    for own in outputs:
        if own.human is not None:
            by_prompt[own.prompt].append((own.human, own.system))
    for prompt, scored in by_prompt.items():
        for start in range(0, len(scored), _OPPONENTS + 1):
            for (x, one), (y, other) in combinations(scored[start : start + _OPPONENTS + 1], 2):
                if x != y and one != other:
                    order = (one, other) if x > y else (other, one)
                    wins.append((digest([seed, prompt, order]), order))
    return Votes(_shuffled(wins), outputs, [])


def _shuffled(wins: list[tuple[str, tuple[str, str]]]) -> list[tuple[str, str]]:
    """Ratings depend on the order, so the same vote given twice must not come twice in a row."""
    ranked = (
        (digest([key, n]), order)
        for (key, order), count in Counter(wins).items()
        for n in range(count)
    )
    return [order for _, order in sorted(ranked)]
