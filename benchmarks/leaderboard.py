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
from headwater.methods.leaderboard.placement import instances, place
from headwater.methods.leaderboard.ratings import rate
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.methods.leaderboard.votes import read_scores
from headwater.stats.jackknife import Measured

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
        sides = [
            votes.select("prompt", system=s, share=w)
            for s, w in [("left", won), ("right", 1 - won)]
        ]
        return (
            pl.concat(sides).group_by("prompt", "system").agg(pl.col("share").mean().alias(column))
        )

    people = shares("llmfao_crowd_comparisons.csv", "human")
    return people.join(shares("llmfao_gpt4_crowd_comparisons.csv", "judge"), ["prompt", "system"])


def simulated():
    random, strengths = np.random.default_rng(0), np.linspace(15, 35, 30)
    rows = [
        (p, f"s{n}", random.normal(mu, 25 / 6))
        for p in range(100)
        for n, mu in enumerate(strengths)
    ]
    return pl.DataFrame(rows, ["prompt", "system", "human"], orient="row").with_columns(
        judge="human"
    )


def study(table, noise, seeds):
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(path := Path(folder, "scores.parquet"))
        votes = read_scores(path, "judge", 0)
    truth, random = list(rate(votes.wins)), np.random.default_rng(0)

    def judge(outputs):
        return random.random(len(outputs)) if random.random() < noise else recorded_judge(outputs)

    found = {name: np.zeros((len(truth), 3)) for name in VARIANTS}
    for (rank, system), seed in product(enumerate(truth, start=1), range(seeds)):
        board = rate(own for own in votes.wins if system not in own)
        pool = instances(votes.outputs, board, LeaderboardSettings(), seed)
        entrant = recorded_entrant([own for own in votes.outputs if own.system == system])
        for name, options in VARIANTS.items():
            own = place(entrant, judge, pool, board, LeaderboardSettings(**options), seed).results(
                board, 0.75
            )
            facts = [abs(own["rank"] - rank), own["calls"], own["agreement"]]
            found[name][rank - 1] += np.array(facts) / seeds
    errors = {name: Measured.mean(own[:, 0]) for name, own in found.items()}
    for name, own in found.items():
        error, more = (
            "{x:.2f} ({x_low:.2f} to {x_high:.2f})".format(**measured.named("x"))
            for measured in (errors[name], errors[name] - errors["both"])
        )
        print(
            f"  {name}: rank error {error}, beyond both {more}; calls {np.median(own[:, 1]):.0f},"
            f" under 90 for {np.mean(own[:, 1] < 90):.0%}; agreement {own[:, 2].mean():.2f}",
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
