"""Have a model's builds and its trivial baselines rank the held-out feedback."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from headwater.assets.base.model import FeedbackModel
from headwater.assets.training.splits import Split
from headwater.hashing import digest
from headwater.ledger.entries import Build
from headwater.models.comparison import Ranked
from headwater.models.reward.features import length_margins
from headwater.records.comparisons import Comparison, comparisons, examples_in
from headwater.records.examples import L, Pair, Reply
from headwater.stats.intervals import wins
from headwater.steps.contract import Context
from headwater.steps.influence import opening_key


def unseen(context: Context, builds: Mapping[str, Build], examples: Sequence[L]) -> list[L]:
    """Drop examples whose prompt a build trained on, as under another seed or test share."""
    seen = {key for build in builds.values() for key in context.table(build, "consumed")["opening"]}
    return [e for e in examples if opening_key(context, e.origin.opening) not in seen]


def rank(
    context: Context, model: FeedbackModel, builds: Mapping[str, Build], train: Split, test: Split
) -> Ranked:
    """Return the comparisons of `test` that every build can score, with each scorer's margins."""
    compared = comparisons(
        unseen(context, builds, test.pairs), unseen(context, builds, test.replies)
    )
    if model.table != "policy":  # only a policy has a base against which to score a lone reply
        compared = [comparison for comparison in compared if len(comparison.sides) == 2]
    elif cap := context.settings.evaluation.max_pairs:
        compared = sorted(compared, key=lambda c: digest([context.settings.seed, c.sides]))[:cap]
    scores: dict[int, dict[str, float]] = {}  # by example, then by scorer
    for kind in (Pair, Reply):
        if examples := [e for e in examples_in(compared) if isinstance(e, kind)]:
            scored, values = model.scores(context, builds, examples)
            scores |= {id(e): {s: values[s][i] for s in values} for i, e in enumerate(scored)}
    if not (compared := [c for c in compared if all(id(e) in scores for e in c.examples)]):
        return Ranked([], {})
    margins = {}
    for scorer in next(iter(scores.values())):
        leads = np.array([_margin(c, scorer, scores) for c in compared])
        margins[scorer] = np.where(abs(leads) < (model.tie if scorer in builds else 0), 0, leads)
    direction = (
        -1 if wins(length_margins(train.comparisons)).sum() < len(train.comparisons) / 2 else 1
    )
    return Ranked(compared, margins | {"length": direction * length_margins(compared)})


def score_table(model: str, ranked: Ranked) -> pl.DataFrame:
    """Tabulate each scorer's margin on each comparison, under the row that it is reported as."""
    rows = [
        (model, scorer, c.origin.id, c.origin.source, number, int(cluster), float(margin))
        for scorer, margins in ranked.margins.items()
        for number, (c, cluster, margin) in enumerate(
            zip(ranked.comparisons, ranked.clusters, margins, strict=True)
        )
    ]
    schema: dict[str, type[pl.DataType]] = dict.fromkeys(
        ["model", "scorer", "id", "source"], pl.String
    )
    schema |= {"comparison": pl.Int64, "cluster": pl.Int64, "margin": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _margin(
    comparison: Comparison, scorer: str, scores: Mapping[int, Mapping[str, float]]
) -> float:
    first, *others = comparison.examples
    if isinstance(first, Pair) or others:
        return scores[id(first)][scorer] - sum(scores[id(other)][scorer] for other in others)
    # A policy should find a lone reply likelier than its base does or, if it is bad, less likely.
    sign = 0 if scorer == "base" else -1 if first.good is False else 1
    return sign * scores[id(first)][scorer]
