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
from headwater.methods.leaderboard.ratings import Ballot
from headwater.records.questions import RatedOutput
from headwater.records.schema import exchange, reply_text

_GROUP_SIZE = 12  # outputs in a ballot. A larger one is split, since its pairs grow quadratically


class Votes(NamedTuple):
    ballots: list[Ballot]  # in an order that depends on content alone
    outputs: list[RatedOutput]
    row_ids: list[str]


def votes_in(rows: pl.DataFrame, seed: int) -> Votes:
    """Return the rows' votes, and held-out prompts' outputs scored by their share of wins."""
    ballots, shares, prompts = list[tuple[str, Ballot]](), defaultdict(list), {}
    pairs = rows.filter(pl.col("kind") == "pair", pl.col("model_a") != pl.col("model_b"))
    for row in pairs.to_dicts():
        if row["label"] != 0.5:
            a, b = row["model_a"], row["model_b"]
            win = (a, b) if row["label"] > 0.5 else (b, a)
            ballots.append((digest([seed, row["prompt"], row["a"], row["b"], win]), (win,)))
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
    return Votes(_shuffle(ballots), outputs, pairs["id"].to_list())


def read_scores(path: Path, judge_column: str | None, seed: int) -> Votes:
    """Read a file of scored outputs. A prompt's rows, or those of one `vote`, are a ballot."""

    def parse(_: int, row: Fields) -> tuple[str, RatedOutput]:
        def score(column: str) -> float | None:
            return None if is_blank(row.get(column)) else number_in(row[column])

        prompt, text = text_in(row, "prompt"), first(row, "output", "response", "result")
        human, rank = score("human"), score("rank")
        return str(row.get("vote") or ""), RatedOutput(
            digest(prompt),
            text_in(row, "system", "model"),
            -rank if human is None and rank is not None else human,
            exchange(prompt),
            None if text is None else str(text).encode(errors="replace").decode(),
            None if is_blank(row.get("image")) else path.parent / text_in(row, "image"),
            score(fold(judge_column)) if judge_column else None,
        )

    shape = "Each row has `prompt`, `system`, `human` or `rank`, and any `output` or `image`."
    rows = read_each(path, {"system", "model"}, shape, parse)
    rows.sort(key=lambda row: digest([seed, row[1].prompt, row[1].system, row[0]]))
    if judge_column and all(output.recorded is None for _, output in rows):
        raise InputError(f"{path.name} has no scores in {judge_column}. Correct leaderboard.judge.")
    by_vote, ballots = defaultdict(list), list[tuple[str, Ballot]]()
    for vote, output in rows:
        if output.human is not None:
            by_vote[output.prompt, vote].append((output.human, output.system))
    for (prompt, _), scores in by_vote.items():
        for start in range(0, len(scores), _GROUP_SIZE):
            pairs = combinations(sorted(scores[start : start + _GROUP_SIZE], reverse=True), 2)
            wins = tuple((a, b) for (high, a), (low, b) in pairs if high > low and a != b)
            ballots.append((digest([seed, prompt, wins]), wins))
    return Votes(_shuffle(ballots), [output for _, output in rows], [])


def _shuffle(ballots: list[tuple[str, Ballot]]) -> list[Ballot]:
    """Order ballots by their hashes, scattering repeats, since ratings depend on the order."""
    counts = Counter(ballots).items()
    keyed = [(digest([key, n]), ballot) for (key, ballot), count in counts for n in range(count)]
    return [ballot for _, ballot in sorted(keyed) if ballot]
