"""Which training labels are likely to be wrong."""

import numpy as np
import polars as pl
from scipy.special import expit

from headwater.assets.inputs.encoders import encoder_files, features_of
from headwater.hashing import digest
from headwater.models.reward.bradley_terry import out_of_fold
from headwater.records.examples import ranked_pairs
from headwater.steps.contract import Context

_FOLDS = 5
_PER_VOTE = 1.1  # log-odds, for someone who is right three times in four


def find_label_issues(context: Context, rows: pl.DataFrame) -> pl.DataFrame:
    """Relabelled pairs that only votes have decided, least likely first, with their `chance`.

    That is what a reward model fitted to other prompts gives the label, with any further votes
    counted in. Test labels are left alone: mending them by a model would flatter its like.
    """
    seed, settings = context.settings.seed, context.settings.reward_model
    pairs, margins = ranked_pairs(rows, "train", seed), np.zeros(0)
    if pairs:
        both = features_of(context, encoder_files(context, download=True), pairs)
        folds = np.array([int(digest([seed, p.origin.opening]), 16) % _FOLDS for p in pairs])
        margins = out_of_fold(both[:, 0] - both[:, 1], folds, settings.l2)
    scored = pl.DataFrame(
        {"id": [p.origin.id for p in pairs], "margin": margins},
        {"id": pl.String, "margin": pl.Float64},
    )
    found = scored.join(rows, on="id", maintain_order="left")
    for_a = pl.col("votes").list.eval(2 * pl.element().struct.field("label") - 1).list.sum()
    log_odds = found.select(pl.col("margin") + _PER_VOTE * (for_a * (2 * pl.col("label") - 1) - 1))
    found = found.with_columns(chance=expit(log_odds.to_series().to_numpy()))
    by_votes = pl.col("decided_by").fill_null("votes") == "votes"
    return found.filter(by_votes).sort("chance", maintain_order=True)
