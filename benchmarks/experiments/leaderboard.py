"""Place each system of a leaderboard as if it were new, with and without correction and matching.

HANNA has people's scores of 11 systems' stories, and those of four model judges. The truth is a
system's rating when people's scores of every system are counted. The positive control makes 40% of
each judge's calls random, which the correction must notice. Intervals are over the systems, each
averaged over the judges and seeds.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
from trials import Outcome, estimate, grid, interval

from headwater.methods.leaderboard.judges import recorded_entrant, recorded_judge
from headwater.methods.leaderboard.placement import draw_comparisons, place_model
from headwater.methods.leaderboard.ratings import rate
from headwater.methods.leaderboard.settings import LeaderboardSettings
from headwater.methods.leaderboard.votes import read_scores

JUDGES = ["judge_chatgpt", "judge_beluga_13b", "judge_mistral_7b", "judge_llama_13b"]
NEITHER = {"correction": False, "matching": False}
VARIANTS = {"both": {}, "correction alone": {"matching": False}, "neither": NEITHER}
SEEDS, FEW_CALLS = range(3), 20
MEASURES = ["Rating error at 20 calls", "Rating error", "Rank error", "Calls", "Covered"]


@cache
def votes_for(path, judge):
    return read_scores(path, judge, 0)


@cache
def board_without(path, system):
    ballots = votes_for(path, JUDGES[0]).ballots
    return rate([win for win in ballot if system not in win] for ballot in ballots)


@cache
def pool_for(path, judge, system, seed):
    outputs = votes_for(path, judge).outputs
    return draw_comparisons(outputs, board_without(path, system), LeaderboardSettings(), seed)


def place(path, system, judge_name, seed, noise, options):
    rng, truth, board = (
        np.random.default_rng(seed),
        board_without(path, None),
        board_without(path, system),
    )
    # Ratings have no natural zero, so the truth is moved to the smaller board's.
    rating = truth[system].mu + np.mean([board[name].mu - truth[name].mu for name in board])

    def judge(outputs):
        return rng.random(len(outputs)) if rng.random() < noise else recorded_judge(outputs)

    entrant = recorded_entrant(
        [o for o in votes_for(path, judge_name).outputs if o.system == system]
    )
    early, final = (
        place_model(entrant, judge, pool_for(path, judge_name, system, seed), board, settings, seed)
        for settings in (LeaderboardSettings(**options, max_rounds=n) for n in (FEW_CALLS, 150))
    )
    rank_error = abs(final.metrics(board, 1)["rank"] - 1 - list(truth).index(system))
    error = abs(final.rating.mu - rating)
    return abs(early.rating.mu - rating), error, rank_error, final.calls, error <= final.margin


def trial(path, arm, system):
    noise, variant = arm
    runs = product(JUDGES, SEEDS)
    return np.mean([place(path, system, *run, noise, VARIANTS[variant]) for run in runs], axis=0)


def run(options):
    path = options.data / "arena" / "hanna_scores.csv"
    arms, systems = list(product((0, 0.4), VARIANTS)), list(board_without(path, None))
    results = grid(partial(trial, path), arms, systems)
    print("| Random calls | |", " | ".join(MEASURES), "| The three errors, less both's |")
    for (noise, variant), trials in results.items():
        excess = (np.array(trials) - results[noise, "both"]).T[:3]
        cells = (interval(column, 2) for column in [*np.transpose(trials), *excess])
        print(f"| {noise:.0%} | {variant} |", " | ".join(cells), "|")
    early = {
        f"{variant}{', noisy judges' if noise else ''}": [errors[0] for errors in trials]
        for (noise, variant), trials in results.items()
    }
    noisy = estimate(np.subtract(early["neither, noisy judges"], early["both, noisy judges"]))
    return replace(Outcome.paired(early, "both", "neither", lower_is_better=True), control=noisy)
