"""Find the training labels that are likely to be wrong, and decide what to do with them."""

import numpy as np
import polars as pl
from scipy.special import expit

from headwater.assets.inputs.encoders import encoder_files, featurizer
from headwater.assets.inputs.language_models import language_models
from headwater.curation.features.contrasts import comparison_key
from headwater.curation.judge import preference
from headwater.curation.relabelling import LabelDecision, oriented
from headwater.models.reward.bradley_terry import observe, rewards
from headwater.models.reward.selection import select
from headwater.progress import Progress
from headwater.records.examples import ranked_pairs, ranked_replies
from headwater.records.schema import question_text, reply_text
from headwater.steps.contract import Context

_LOG_ODDS_PER_VOTE = 1.1  # for an annotator who is right three times in four


def find_label_issues(context: Context, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs that votes alone decided, least likely label first, with its `chance`.

    The chance comes from a reward model fitted to other prompts, updated by any further votes.
    Test labels are left alone: correcting them with a model would favour similar models.
    """
    seed, settings = context.settings.seed, context.settings.reward_model
    pairs, margins = ranked_pairs(rows, "train", seed), np.zeros(0)
    features = featurizer(context, encoder_files(context, download=True))
    if observed := observe(pairs, [], features, {}, seed):
        margins = select(observed, settings.l2).margins
    ids = pl.Series([pair.origin.id for pair in pairs], dtype=pl.String)
    scored = pl.DataFrame({"id": ids, "margin": pl.Series(margins, dtype=pl.Float64)})
    scored = scored.join(rows, on="id", maintain_order="left")
    for_a = pl.col("votes").list.eval(2 * pl.element().struct.field("label") - 1).list.sum()
    further_votes = for_a * (2 * pl.col("label") - 1) - 1
    log_odds = scored.select(pl.col("margin") + _LOG_ODDS_PER_VOTE * further_votes)
    scored = scored.with_columns(chance=expit(log_odds.to_series().to_numpy()))
    by_votes = pl.col("decided_by").fill_null("votes") == "votes"
    return scored.filter(by_votes).sort("chance", maintain_order=True)


def find_doubtful_replies(context: Context, rows: pl.DataFrame, kind: str) -> pl.DataFrame:
    """Return the ratings or chats, least likely first, each with its least likely reply's `chance`.

    A rating's is that of a reward model fitted to other prompts. A source that has no ratings is
    taken to be good, and its replies are doubted by how far their reward is below the mean.
    """
    seed, chances = context.settings.seed, dict[str, float]()
    wanted = rows.filter(pl.col("decided_by").fill_null("votes") == "votes", kind=kind)
    features = featurizer(context, encoder_files(context, download=True))
    pairs, rated = ranked_pairs(rows, "train", seed), ranked_replies(rows, "train", seed)
    replies = ranked_replies(wanted, "train", seed)
    if replies and (observed := observe(pairs, rated, features, {}, seed)):
        selection = select(observed, context.settings.reward_model.l2)
        margins = list(zip(observed.examples, selection.margins, strict=True))
        seen = {example.origin.id for example in observed.examples}
        if others := [reply for reply in replies if reply.origin.id not in seen]:
            scores = rewards(selection.tensors, features(others)[:, 0])
            signs = np.array([-1 if reply.good is False else 1 for reply in others])
            margins += zip(others, signs * (scores - scores.mean()), strict=True)
        for example, margin in margins:
            chances[example.origin.id] = min(expit(margin), chances.get(example.origin.id, 1))
    chance = pl.col("id").replace_strict(chances, default=None, return_dtype=pl.Float64)
    return wanted.with_columns(chance=chance).drop_nulls("chance").sort("chance", "id")


def resolve_label_issues(context: Context, rows: pl.DataFrame) -> dict[str, LabelDecision]:
    """Flip or drop the likely errors, and let any judge overrule that on the likeliest ones."""
    settings, issues = context.settings.relabel, find_label_issues(context, rows)
    decisions = {}
    if settings.likely_errors != "keep":
        for row in issues.filter(issues["chance"] < settings.error_below).to_dicts():
            label = oriented(row, 1 - row["label"]) if settings.likely_errors == "flip" else None
            decision = LabelDecision(label, "likely_error", "out_of_fold_model")
            decisions[comparison_key(row)] = decision
    if judge := settings.judge:
        model = language_models(context).open(judge, "relabel.judge", minimized=True)
        to_judge = issues.head(settings.judged_pairs).to_dicts()
        progress = Progress("Asking the judge", len(to_judge))
        for row in to_judge:
            texts = question_text(row["prompt"]), reply_text(row["a"]), reply_text(row["b"])
            if lead := preference(model, *texts, [[vote["id"] for vote in row["votes"]]]):
                label = oriented(row, float(lead > 0))
                decisions[comparison_key(row)] = LabelDecision(label, "judge", f"model:{judge}")
            progress.advance()
    return decisions
