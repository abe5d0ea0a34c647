"""Collect people's votes and the systems' outputs, from the project's rows or a file of scores."""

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

_GROUP_SIZE = 9  # a prompt's scored outputs are compared with each other in groups of this size


class Votes(NamedTuple):
    wins: list[tuple[str, str]]  # (winner, loser), in an order that depends on content alone
    outputs: list[RatedOutput]
    row_ids: list[str]


def votes_in(rows: pl.DataFrame, seed: int) -> Votes:
    """Return the rows' votes, and held-out prompts' outputs scored by their share of wins."""
    wins, shares, prompts = [], defaultdict(list), {}
    pairs = rows.filter(pl.col("kind") == "pair", pl.col("model_a") != pl.col("model_b"))
    for row in pairs.to_dicts():
        if row["label"] != 0.5:
            a, b = row["model_a"], row["model_b"]
            win = (a, b) if row["label"] > 0.5 else (b, a)
            wins.append((digest([seed, row["prompt"], row["a"], row["b"], win]), win))
        # If two conversations diverge before their last turn, no new reply can follow both.
        if row["split"] == "test" and len(row["a"]) == len(row["b"]) == 1:
            prompt = digest(row["prompt"])
            prompts[prompt] = row["prompt"]
            for side, share in (("a", row["label"]), ("b", 1 - row["label"])):
                shares[prompt, row[f"model_{side}"], reply_text(row[side])].append(share)
    outputs = [
        RatedOutput(prompt, system, fmean(labels), prompts[prompt], text)
        for (prompt, system, text), labels in sorted(shares.items())
    ]
    return Votes(_shuffle(wins), outputs, pairs["id"].to_list())


def read_scores(path: Path, judge_column: str | None, seed: int) -> Votes:
    """Read a file of scored outputs. On each prompt, a higher human score counts as a win."""

    def parse(_: int, row: Fields) -> RatedOutput:
        def score(column: str) -> float | None:
            return None if is_blank(row.get(column)) else number_in(row[column])

        prompt, text = text_in(row, "prompt"), first(row, "output", "response", "result")
        return RatedOutput(
            digest(prompt),
            text_in(row, "system", "model"),
            score("human"),
            exchange(prompt),
            None if text is None else str(text).encode(errors="replace").decode(),
            None if is_blank(row.get("image")) else path.parent / text_in(row, "image"),
            score(fold(judge_column)) if judge_column else None,
        )

    shape = "Each row has a `prompt`, a `system`, a `human` score, and any `output` or `image`."
    outputs = read_each(path, {"system", "model"}, shape, parse)
    outputs.sort(key=lambda output: digest([seed, output.prompt, output.system]))
    if judge_column and all(output.recorded is None for output in outputs):
        raise InputError(f"{path.name} has no scores in {judge_column}. Correct leaderboard.judge.")
    by_prompt, wins = defaultdict(list), []
    for output in outputs:
        if output.human is not None:
            by_prompt[output.prompt].append((output.human, output.system))
    for prompt, scores in by_prompt.items():
        for start in range(0, len(scores), _GROUP_SIZE):
            for (score_a, a), (score_b, b) in combinations(scores[start : start + _GROUP_SIZE], 2):
                if score_a != score_b and a != b:
                    win = (a, b) if score_a > score_b else (b, a)
                    wins.append((digest([seed, prompt, win]), win))
    return Votes(_shuffle(wins), outputs, [])


def _shuffle(wins: list[tuple[str, tuple[str, str]]]) -> list[tuple[str, str]]:
    """Order (hash, win) pairs by hash, scattering repeats, since ratings depend on the order."""
    counts = Counter(wins).items()
    keyed = [(digest([key, n]), win) for (key, win), count in counts for n in range(count)]
    return [win for _, win in sorted(keyed)]
