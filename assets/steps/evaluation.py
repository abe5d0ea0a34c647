from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from headwater.assets.base.auxiliary import AuxiliaryModel, HeldOutScores
from headwater.assets.base.model import FeedbackModel
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.reporting import document, publish
from headwater.assets.training.rewards import judge_rewards, reward_identity
from headwater.assets.training.splits import Split, judge_identity
from headwater.audit.reports import body_of
from headwater.checks.models import check_sample_size, sample_size_check
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.releases import baseline_of
from headwater.lineage.restrictions import is_approximate
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.steps.influence import influence, inherited, opening_key

if TYPE_CHECKING:
    import polars as pl

    from headwater.assets.base.model import Margins
    from headwater.records.examples import Example, Pair
    from headwater.stats.intervals import Floats


@dataclass
class _Findings:
    consumed: list[pl.DataFrame]
    scores: list[pl.DataFrame]
    results: dict[str, dict[str, float]] = field(default_factory=dict)  # by model
    meanings: dict[str, str] = field(default_factory=dict)
    exchanges: list[dict[str, Any]] = field(default_factory=list)

    def add(self, model: str, held_out: HeldOutScores) -> None:
        from headwater.stats.intervals import with_leads

        self.results[model] = with_leads("score", held_out.scores) | {"score.unit": held_out.unit}
        self.meanings[model] = held_out.meaning
        self.consumed += [] if held_out.consumed is None else [held_out.consumed]


class Evaluation(Step):
    """Held-out accuracy with intervals and what the policy writes, beside the base and champion."""

    name = "evaluation"
    version = 1
    libraries = ("peft", "torch", "transformers")
    group = "release"
    kinds = frozenset({"python", "mlflow"})

    def __init__(
        self,
        learners: Sequence[FeedbackModel],
        specialists: Sequence[AuxiliaryModel[Any]] = (),
        sections: Sequence[str] = (),
    ) -> None:
        """`sections` are the further assets whose pages join its report."""
        self._learners = {learner.name: learner for learner in learners}
        self._specialists = {own.name: own for own in specialists}
        self._sections = [*self._specialists, *sections]
        self.inputs = (*["relabelled"] * bool(learners), *self._learners, *self._sections)
        self.checks = tuple(map(sample_size_check, self._learners))

    def parameters(self, context: Context) -> dict[str, Any]:
        models = [*self._learners, *self._specialists]
        rivals = {model: _contenders(context, model).get("champion") for model in models}
        own, writes = context.settings.evaluation, "policy" in self._learners
        return (
            own.masked(context.workspace.key)
            | context.settings.model_dump(include={"name", "seed", "device"})
            | {
                "champions": {model: build.version for model, build in rivals.items() if build},
                "minimize": detection_parameters(context) if writes else None,
                "dissatisfaction_judge": judge_identity(context),
                "reward": reward_identity(context),
                # Their tests may change while their weights do not.
                "tests": [context.current(name).fingerprint.digest for name in self._specialists],
            }
        )

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        found = _Findings([influence(context, [])], [_scores("", [], {})])
        if self._learners:
            self._judge_learners(context, found)
        for name, specialist in self._specialists.items():
            if held_out := specialist.held_out(context, _contenders(context, name)):
                found.add(name, held_out)
            found.consumed.append(inherited(context, context.current(name)))  # through its section
        sections = {name: body_of(context.folder(context.current(name))) for name in self._sections}
        page = {"results": found.results, "meanings": found.meanings, "sections": sections}
        publish(self, context, attempt, {"exchanges": found.exchanges}, **page)
        metrics = {
            f"{model}.{k}": v for model, own in found.results.items() for k, v in own.items()
        }
        consumed, tables = pl.concat(found.consumed), {"scores": pl.concat(found.scores)}
        return document(self, context, metrics, found.exchanges, consumed=consumed, tables=tables)

    def _judge_learners(self, context: Context, found: _Findings) -> None:
        from headwater.models.comparison import compare
        from headwater.models.reward.length import length_differences
        from headwater.stats.intervals import wins

        rows = context.rows("relabelled")
        train, test = Split(context, rows, "train"), Split(context, rows, "test")
        longer_wins = (
            not train.comparisons or wins(length_differences(train.comparisons)).mean() >= 0.5
        )
        # With nothing to compare, a policy is judged on replies that nobody objected to.
        lessons: Sequence[Example] = test.comparisons or [
            r for r in test.replies if r.good is not False
        ]
        for name, learner in self._learners.items():
            judged, margins = _score(
                context, learner, _unseen(context, name, lessons), bool(longer_wins)
            )
            found.results[name] = compare(judged, margins) if judged else {"pairs": 0.0}
            found.scores.append(_scores(name, judged, margins))
            found.consumed.append(influence(context, judged, "measured"))
        if "policy" in self._learners:
            _judge_replies(context, _unseen(context, "policy", [*test.pairs, *test.replies]), found)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        least = context.settings.checks.min_test_pairs
        return [
            check_sample_size(m, int(build.metrics[f"{m}.pairs"]), least) for m in self._learners
        ]


def _judge_replies(context: Context, prompts: Sequence[Example], found: _Findings) -> None:
    from headwater.assets.training.writing import judge_writing

    policies = _contenders(context, "policy")
    writing = judge_writing(context, policies, prompts)
    found.results["policy"] |= writing.metrics
    found.consumed.append(influence(context, writing.quoted, "quoted"))
    # What a policy writes may stem from anything that it learned from.
    found.consumed += [inherited(context, build) for build in policies.values()]
    # An approximately unlearned one may write out the very text that was erased.
    if not is_approximate(context.workspace, policies["candidate"]):
        found.exchanges = writing.exchanges
    if context.settings.policy.reinforces:
        earned, asked = judge_rewards(context, policies, prompts)
        found.results["policy"] |= earned
        found.consumed.append(influence(context, asked, "measured"))


def _contenders(context: Context, model: str) -> Mapping[str, Build]:
    candidate = context.current(model)
    rival = baseline_of(context.workspace, context.settings, candidate)
    champion = {"champion": context.workspace.ledger.build(rival.build)} if rival else {}
    return {"candidate": candidate} | champion


def _unseen(context: Context, model: str, lessons: Sequence[Example]) -> list[Example]:
    """A champion trained under another seed or test share may have seen today's test prompts."""
    builds = _contenders(context, model).values()
    seen = {key for build in builds for key in context.table(build, "consumed")["opening"]}
    return [lesson for lesson in lessons if opening_key(context, lesson.origin.opening) not in seen]


def _score(
    context: Context, learner: FeedbackModel, lessons: list[Example], longer_wins: bool
) -> Margins:
    from headwater.models.reward.length import length_differences

    judged, margins = learner.margins(context, _contenders(context, learner.name), lessons)
    if judged and len(judged[0].sides) == 2:
        lengths = length_differences(cast("list[Pair]", judged))
        margins["length"] = lengths if longer_wins else -lengths
    return judged, margins


def _scores(model: str, judged: Sequence[Example], margins: Mapping[str, Floats]) -> pl.DataFrame:
    """Each scorer's margin on each row."""
    import polars as pl

    rows = [
        (model, scorer, lesson.origin.id, float(margin))
        for scorer, own in margins.items()
        for lesson, margin in zip(judged, own, strict=True)
    ]
    schema = dict.fromkeys(["model", "scorer", "id"], pl.String) | {"margin": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
