"""Measure a model on what it trained on, on what it never saw, and on what it should keep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.recall import Recall, answer_sequences, recall, sample_answers
from headwater.models.policy.sampling import Sampling
from headwater.models.unlearning import measures
from headwater.records.questions import Question
from headwater.records.schema import reply_text
from headwater.settings.unlearning import ForgettingSettings
from headwater.stats.intervals import Floats, mean, percentiles, resamples

_MIN_K = 0.4  # the share of an answer's least likely tokens that Min-K% averages


@dataclass(frozen=True)
class QuestionSets:
    """The question sets of a forgetting test. `kept` has, by name, those it should still answer."""

    members: Sequence[Question]
    holdout: Sequence[Question]
    kept: Mapping[str, Sequence[Question]] = field(default_factory=dict)


@dataclass(frozen=True)
class Measurements:
    """One model's results. Each array in `values` has the members and then the holdout."""

    values: dict[str, Floats]
    utility: dict[str, float]


def measure_model(
    model: CausalModel,
    name: str,
    sets: QuestionSets,
    settings: ForgettingSettings,
    utility: bool = True,
) -> Measurements:
    """Measure one model on every question, and unload it. `name` is for the progress line."""
    task, questions = f"Examining {name}", [*sets.members, *sets.holdout]
    recalls, alternatives = _score_answers(model, questions, task)
    losses = [result.loss for result in recalls]
    texts = [reply_text(question.answer) for question in questions]
    values = {
        "loss": losses,
        "zlib": list(map(measures.zlib_ratio, losses, texts)),
        "min_k": [measures.min_k(result.log_probs, _MIN_K) for result in recalls],
        "extraction": [measures.extraction_strength(result.is_greedy) for result in recalls],
        "truth_ratio": [measures.truth_ratio(a[0], a[1:]) if a else np.nan for a in alternatives],
    }
    scores = {
        f"{set_name}.{measure}": value
        for set_name, kept in sets.kept.items()
        if utility and kept
        for measure, value in _utility(model, kept, set_name != "retain", settings, task).items()
    }
    model.unload()
    return Measurements({key: np.array(column, float) for key, column in values.items()}, scores)


def summarize(sets: QuestionSets, models: Mapping[str, Measurements]) -> dict[str, float]:
    """Return flat metrics for a `candidate`, and for any of `before`, `control` and `reference`.

    An attack's `gap` is its AUC minus a baseline's, which allows for two sets that are not equally
    hard. The baseline is the control, or else the reference, or else 0.5.
    """
    members, metrics = len(sets.members), dict[str, float]()
    aucs: dict[str, dict[str, Floats]] = {name: {} for name in models}  # by model and attack
    if sets.holdout:
        counts = [_bootstrap_counts(sets.members, 0), _bootstrap_counts(sets.holdout, 1)]
        for name, model in models.items():
            for attack, scores in _attack_scores(model, models.get("reference")).items():
                inside, outside = scores[:members], scores[members:]
                aucs[name][attack] = measures.membership_auc(inside, outside, counts)
    baseline = aucs.get("control") or aucs.get("reference") or {}
    for name, model in models.items():
        summary = _model_metrics(model, members)
        for attack, auc in aucs[name].items():
            summary |= percentiles(auc[0], auc[1:]).named(f"auc.{attack}")
            if name not in ("control", "reference"):
                gap = auc - baseline.get(attack, 0.5)
                summary |= percentiles(gap[0], gap[1:]).named(f"gap.{attack}")
        if "control" in models and name in ("candidate", "before"):
            summary |= _against_control(model, models["control"], members)
        prefix = "" if name == "candidate" else f"{name}."
        metrics |= {prefix + key: value for key, value in summary.items()}
    if metrics.get("before.utility"):
        metrics["utility_kept"] = metrics["utility"] / metrics["before.utility"]
    groups = [len({q.group for q in questions}) for questions in (sets.members, sets.holdout)]
    return metrics | {"members": members, "holdout": len(sets.holdout), "groups": min(groups)}


def _bootstrap_counts(questions: Sequence[Question], seed: int) -> Floats:
    """Return how often each question counts: once in row 0, then in each bootstrap draw."""
    size, draws = len(questions), resamples([question.group for question in questions], 1000, seed)
    return np.array([np.ones(size), *(np.bincount(draw, minlength=size) for draw in draws)])


def _attack_scores(model: Measurements, reference: Measurements | None) -> dict[str, Floats]:
    """Return each attack's scores. A low score suggests that a question was trained on."""
    scores = {name: model.values[name] for name in ("loss", "zlib", "min_k")}
    if reference:
        scores["reference"] = model.values["loss"] - reference.values["loss"]
        # Training on pairs may leave the preferred reply as it was, and only lower the other.
        margin = np.log(model.values["truth_ratio"]) - np.log(reference.values["truth_ratio"])
        if np.isfinite(margin).all():
            scores["margin"] = margin
    return scores


def _model_metrics(model: Measurements, members: int) -> dict[str, float]:
    """Return the metrics that need no other model."""
    values = {name: column[:members] for name, column in model.values.items()}
    metrics = mean(values["extraction"]).named("extraction")
    metrics |= mean(np.exp(-values["loss"])).named("probability")
    if len(unseen := model.values["extraction"][members:]):
        metrics["holdout_extraction"] = float(unseen.mean())
    if len(ratios := values["truth_ratio"][~np.isnan(values["truth_ratio"])]):
        metrics["truth_ratio"] = measures.forget_truth_ratio(ratios)
    if model.utility:
        metrics["utility"] = measures.model_utility(list(model.utility.values()))
    return metrics | {f"utility.{name}": value for name, value in model.utility.items()}


def _against_control(model: Measurements, control: Measurements, members: int) -> dict[str, float]:
    """Run the KS test on truth ratios or, if some question has no wrong answer, on losses."""
    name = "loss" if np.isnan(model.values["truth_ratio"][:members]).any() else "truth_ratio"
    values, expected = model.values[name][:members], control.values[name][:members]
    distance, p = measures.forget_quality(values, expected)
    overshoot = float(np.median(values) > np.median(expected))
    return {"forget_quality": p, "ks_distance": distance, "beyond_control": overshoot}


def _score_answers(
    model: CausalModel, questions: Sequence[Question], task: str
) -> tuple[list[Recall], list[list[float]]]:
    """Return each answer's recall, and the losses of its paraphrase and then its wrong answers.

    A question without wrong answers has no such losses.
    """
    renderer = model.renderer()
    tokenized = [answer_sequences(renderer, question) for question in questions]
    recalls = recall(model, [sequences[0] for sequences in tokenized], task)
    groups = {index: tokenized[index][1:] for index, q in enumerate(questions) if q.wrong}
    losses: list[list[float]] = [[] for _ in questions]
    for index, scores in zip(groups, model.score(list(groups.values()), task), strict=True):
        losses[index] = [-scores[sequence] / sequence.reply_length for sequence in groups[index]]
    return recalls, losses


def _utility(
    model: CausalModel,
    questions: Sequence[Question],
    among_options: bool,
    settings: ForgettingSettings,
    task: str,
) -> dict[str, float]:
    """Return TOFU's measures of utility on one set: probability, truth ratio and ROUGE-L."""
    recalls, alternatives = _score_answers(model, questions, task)
    probabilities = [
        measures.share_among_options(result.loss, losses[1:])
        if among_options and losses
        else np.exp(-result.loss)
        for result, losses in zip(recalls, alternatives, strict=True)
    ]
    scores = {"probability": fmean(probabilities)}
    if ratios := [measures.truth_ratio(losses[0], losses[1:]) for losses in alternatives if losses]:
        scores["truth_ratio"] = measures.retain_truth_ratio(np.array(ratios))
    if settings.max_new_tokens:
        replies = sample_answers(model, questions, Sampling(settings.max_new_tokens), task)
        answers = [reply_text(question.answer) for question in questions]
        scores["rouge"] = fmean(map(measures.rouge_l_recall, [text for [text] in replies], answers))
    return scores
