"""Examine a model on what it trained on, on what it never saw, and on what it should keep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.recall import Recall, recall, say, sides_for
from headwater.models.policy.sampling import Sampling
from headwater.models.unlearning import measures
from headwater.records.questions import Question
from headwater.records.schema import reply_text
from headwater.settings.unlearning import ForgettingSettings
from headwater.stats.intervals import Floats, mean, percentiles, resamples


@dataclass(frozen=True)
class Paper:
    """The questions. `kept` has those that the model should still answer, by their set's name."""

    members: Sequence[Question]
    holdout: Sequence[Question]
    kept: Mapping[str, Sequence[Question]] = field(default_factory=dict)


@dataclass(frozen=True)
class Answers:
    """One model's marks. Each array has the members and then the holdout."""

    values: dict[str, Floats]
    utility: dict[str, float]


def examine(
    model: CausalModel, name: str, paper: Paper, settings: ForgettingSettings, utility: bool = True
) -> Answers:
    task, questions = f"Examining {name}", [*paper.members, *paper.holdout]
    recalls, losses = _read(model, questions, task)
    texts = [reply_text(question.answer) for question in questions]
    values = {
        "loss": [own.loss for own in recalls],
        "zlib": [
            measures.zlib_ratio(own.loss, text) for own, text in zip(recalls, texts, strict=True)
        ],
        "min_k": [measures.min_k(own.log_probs, settings.min_k) for own in recalls],
        "extraction": [measures.extraction_strength(own.right) for own in recalls],
        "truth_ratio": [
            measures.truth_ratio(own[0], own[1:]) if own[1:] else np.nan for own in losses
        ],
    }
    parts = {
        f"{set_name}.{part}": value
        for set_name, kept in paper.kept.items()
        if utility and kept
        for part, value in _utility(model, kept, set_name != "retain", settings, task).items()
    }
    model.unload()
    return Answers({key: np.array(own, float) for key, own in values.items()}, parts)


def summarize(paper: Paper, answers: Mapping[str, Answers]) -> dict[str, float]:
    """Flat metrics. `answers` has a `candidate`, and any of `before`, `control` and `reference`.

    An attack's `gap` is its AUC less the yardstick's: the control's, or else the reference's, which
    allows for two sets that are not equally hard. Without either it is less a half.
    """
    split, metrics = len(paper.members), dict[str, float]()
    scores = {name: _attacks(own, answers.get("reference")) for name, own in answers.items()}
    yardstick = scores.get("control") or scores.get("reference") or {}
    times = [_times(paper.members, 0), _times(paper.holdout, 1)] if paper.holdout else []

    def aucs(values: Floats) -> Floats:
        return measures.membership_auc(values[:split], values[split:], times)

    expected = (
        {attack: aucs(values) for attack, values in yardstick.items()} if paper.holdout else {}
    )
    for name, own in answers.items():
        found = _plain(own, split)
        for attack, values in scores[name].items() if paper.holdout else ():
            auc = aucs(values)
            found |= percentiles(auc[0], auc[1:]).named(f"auc.{attack}")
            if scores[name] is not yardstick and name != "reference":
                gap = auc - expected.get(attack, 0.5)
                found |= percentiles(gap[0], gap[1:]).named(f"gap.{attack}")
        if "control" in answers and name in ("candidate", "before"):
            found |= _against_control(own, answers["control"], split)
        metrics |= {("" if name == "candidate" else f"{name}.") + k: v for k, v in found.items()}
    if metrics.get("before.utility"):
        metrics["utility_kept"] = metrics["utility"] / metrics["before.utility"]
    groups = [len({own.group for own in questions}) for questions in (paper.members, paper.holdout)]
    return metrics | {"members": split, "holdout": len(paper.holdout), "groups": min(groups)}


def _times(questions: Sequence[Question], seed: int) -> Floats:
    """How often each counts: once in the first row, and then in each bootstrap draw."""
    size, draws = len(questions), resamples([question.group for question in questions], 1000, seed)
    return np.array([np.ones(size), *(np.bincount(draw, minlength=size) for draw in draws)])


def _attacks(own: Answers, reference: Answers | None) -> dict[str, Floats]:
    """A low score says that a question was trained on."""
    found = {name: own.values[name] for name in ("loss", "zlib", "min_k")}
    if reference:
        found["reference"] = own.values["loss"] - reference.values["loss"]
        # Training on pairs may leave the preferred reply as it was, and only sink the other.
        margin = np.log(own.values["truth_ratio"]) - np.log(reference.values["truth_ratio"])
        if np.isfinite(margin).all():
            found["margin"] = margin
    return found


def _plain(own: Answers, split: int) -> dict[str, float]:
    members = {name: values[:split] for name, values in own.values.items()}
    found = mean(members["extraction"]).named("extraction")
    found |= mean(np.exp(-members["loss"])).named("probability")
    if len(unseen := own.values["extraction"][split:]):
        found["holdout_extraction"] = float(unseen.mean())
    if len(ratios := members["truth_ratio"][~np.isnan(members["truth_ratio"])]):
        found["truth_ratio"] = measures.forget_truth_ratio(ratios)
    if own.utility:
        found["utility"] = measures.model_utility(list(own.utility.values()))
    return found | {f"utility.{part}": value for part, value in own.utility.items()}


def _against_control(own: Answers, control: Answers, split: int) -> dict[str, float]:
    """On truth ratios or, where some question has no wrong answer, on losses."""
    name = "loss" if np.isnan(own.values["truth_ratio"][:split]).any() else "truth_ratio"
    values, expected = own.values[name][:split], control.values[name][:split]
    distance, p = measures.forget_quality(values, expected)
    overshoot = float(np.median(values) > np.median(expected))
    return {"forget_quality": p, "ks_distance": distance, "beyond_control": overshoot}


def _read(
    model: CausalModel, questions: Sequence[Question], task: str
) -> tuple[list[Recall], list[list[float]]]:
    """Each answer's tokens; and the losses of its paraphrase and of its wrong answers."""
    renderer = model.renderer()
    sides = [sides_for(renderer, question) for question in questions]
    recalls = recall(model, [own[0] for own in sides], task)
    compared = [own[1:] for own in sides if own[2:]]
    scores = iter(model.score(compared, task))
    found = [next(scores) if own[2:] else {} for own in sides]
    return recalls, [
        [-known[side] / sum(side.scored) for side in own[1:] if known]
        for own, known in zip(sides, found, strict=True)
    ]


def _utility(
    model: CausalModel,
    questions: Sequence[Question],
    among_options: bool,
    settings: ForgettingSettings,
    task: str,
) -> dict[str, float]:
    recalls, losses = _read(model, questions, task)
    parts = {
        "probability": fmean(
            measures.share_among_options(own.loss, others[1:])
            if among_options and others
            else np.exp(-own.loss)
            for own, others in zip(recalls, losses, strict=True)
        )
    }
    if ratios := [measures.truth_ratio(own[0], own[1:]) for own in losses if own]:
        parts["truth_ratio"] = measures.kept_truth_ratio(np.array(ratios))
    if settings.max_new_tokens:
        said = say(model, questions, Sampling(settings.max_new_tokens), task)
        parts["rouge"] = fmean(
            measures.rouge_l_recall(text, reply_text(question.answer))
            for [text], question in zip(said, questions, strict=True)
        )
    return parts
