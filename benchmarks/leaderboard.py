"""Place each system of a leaderboard as if it were new, with and without correction and matching.

    python benchmarks/leaderboard.py DATA/arena

The truth is a system's rank when people's scores of every system are counted. HANNA has people's
and ChatGPT's scores of 11 systems' stories. LLMFAO has people's and GPT-4's votes on pairs of 59
models' answers, so an answer's score there is its share of wins. The last world is simulated, with
a judge that is random in 40% of its calls. Intervals are over systems, each averaged over seeds.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from headwater.methods.leaderboard.judges import recorded_entrant, recorded_judge
from headwater.methods.leaderboard.placement import draw_comparisons, place_model
from headwater.methods.leaderboard.ratings import rate
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.methods.leaderboard.votes import read_scores
from headwater.stats.jackknife import Jackknife

VARIANTS = {
    "both": {},
    "no correction": {"correction": False},
    "no matching": {"matching": False},
    "neither": {"correction": False, "matching": False},
}


def llmfao(folder):
    def shares(name, column):
        votes = pl.read_csv(folder / name)
        won = pl.col("winner").replace_strict({"left": 1.0, "right": 0.0, "tie": 0.5})
        left = votes.select("prompt", system="left", share=won)
        right = votes.select("prompt", system="right", share=1 - won)
        by_output = pl.concat([left, right]).group_by("prompt", "system")
        return by_output.agg(pl.col("share").mean().alias(column))

    people = shares("llmfao_crowd_comparisons.csv", "human")
    return people.join(shares("llmfao_gpt4_crowd_comparisons.csv", "judge"), ["prompt", "system"])


def simulated():
    rng, strengths = np.random.default_rng(0), np.linspace(15, 35, 30)
    rows = [
        (prompt, f"s{n}", rng.normal(mu, 25 / 6))
        for prompt in range(100)
        for n, mu in enumerate(strengths)
    ]
    return pl.DataFrame(rows, ["prompt", "system", "human"], orient="row").with_columns(
        judge="human"
    )


def study(table, noise, seeds):
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(path := Path(folder, "scores.parquet"))
        votes = read_scores(path, "judge", 0)
    truth, rng = list(rate(votes.wins)), np.random.default_rng(0)

    def judge(outputs):
        return rng.random(len(outputs)) if rng.random() < noise else recorded_judge(outputs)

    # For each system: its error in rank, the calls, and the judge's agreement with people.
    results = {name: np.zeros((len(truth), 3)) for name in VARIANTS}
    for (rank, system), seed in product(enumerate(truth, start=1), range(seeds)):
        board = rate(win for win in votes.wins if system not in win)
        pool = draw_comparisons(votes.outputs, board, LeaderboardSettings(), seed)
        entrant = recorded_entrant([output for output in votes.outputs if output.system == system])
        for name, options in VARIANTS.items():
            settings = LeaderboardSettings(**options)
            placement = place_model(entrant, judge, pool, board, settings, seed)
            metrics = placement.metrics(board, settings.sure_at)
            row = [abs(metrics["rank"] - rank), metrics["calls"], metrics["agreement"]]
            results[name][rank - 1] += np.array(row) / seeds
    errors = {name: Jackknife.mean(rows[:, 0]) for name, rows in results.items()}
    for name, rows in results.items():
        _, calls, agreement = rows.T
        error, excess = (
            "{x:.2f} ({x_low:.2f} to {x_high:.2f})".format(**measured.named("x"))
            for measured in (errors[name], errors[name] - errors["both"])
        )
        print(
            f"  {name}: rank error {error}, beyond both {excess}; calls {np.median(calls):.0f},"
            f" under 90 for {np.mean(calls < 90):.0%}; agreement {agreement.mean():.2f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    hanna = pl.read_csv(options.data / "hanna_scores.csv").rename({"judge_chatgpt": "judge"})
    worlds = {
        "HANNA": (hanna, 0),
        "LLMFAO": (llmfao(options.data), 0),
        "Simulated": (simulated(), 0.4),
    }
    for name, (table, noise) in worlds.items():
        print(name)
        study(table, noise, options.seeds)
