"""The `release` step: register each model, and promote those that pass the gate."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from headwater.assets.base.auxiliary import AuxiliaryModel
from headwater.assets.base.model import ModelStep
from headwater.audit.registry import erasure_status, is_registered, record_release, refresh_tags
from headwater.checks.gate import (
    ACCURACY,
    REWARD,
    SCORE,
    Champion,
    GateDecision,
    GateMetric,
    approximately_unlearned,
    earlier_finding,
    judge,
    meets,
    passed_checks,
    taken_down,
)
from headwater.checks.models import check_sample_size
from headwater.hashing import digest
from headwater.ledger.entries import BY_HAND, Build, CheckResult, Condition, Registered, Release
from headwater.lineage.releases import (
    baseline_of,
    describe_release,
    displacement_of,
    last_release,
    may_not_serve,
    offer_of_rollback,
    registered_name,
    releases_of,
)
from headwater.lineage.restrictions import Restrictions, is_approximate, upstream_of
from headwater.lineage.tracking import MODEL_CARD
from headwater.notices import announce
from headwater.settings.gate import Threshold
from headwater.steps.contract import Attempt, Check, Context, Files, Step


class ReleaseStep(Step):
    """MLflow registry versions. `candidate` always moves; `champion` only through the gate."""

    name = "release"
    version = 1
    group = "release"
    kinds = frozenset({"mlflow"})
    stateful = True

    def __init__(
        self, models: Sequence[ModelStep], thresholds: Mapping[str, Sequence[Threshold]]
    ) -> None:
        """Set up the step. `thresholds` holds the user's requirements, by model."""
        self._models, self._thresholds = models, thresholds
        named = (threshold.asset for limits in thresholds.values() for threshold in limits)
        self.inputs = tuple(dict.fromkeys(["evaluation", *thresholds, *named]))
        self.checks = tuple(_gate_check(model) for model in thresholds)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, releases = context.settings, context.workspace.ledger.history(Release)
        builds = context.workspace.ledger.history(Build, self.name)
        lost_by_mlflow = (b for b in builds if not context.workspace.experiment_of(b.mlflow_run_id))
        return settings.gate.model_dump() | {
            "name": settings.name,
            "packaging": {model.name: model.packaging_version for model in self._models},
            "min_test_pairs": settings.checks.min_test_pairs,
            "restrictions": Restrictions.in_force(context.workspace, settings).summary(),
            "overrides": next((r.number for r in releases if r.outcome in BY_HAND), None),
            # The models are registered again if MLflow's database has been lost.
            "forgotten": next((build.number for build in lost_by_mlflow), None),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        # Registering is slow, so it comes first: a request made meanwhile still reaches the gate.
        models, run_id = self._models, attempt.run_id
        candidates = {m: _register(context, m, context.current(m.name), run_id) for m in models}
        details, metrics = {}, {}
        for step, candidate in candidates.items():
            model = step.name
            release, passed = _release(context, step, candidate, self._thresholds[model], run_id)
            details[model], metrics[f"{model}.passed"] = describe_release(release), float(passed)
        refresh_tags(context)
        (attempt.folder / "release.json").write_text(json.dumps(details, indent=2))
        version = digest([[candidate.version for candidate in candidates.values()], details])
        return Files("documents", version, metrics=metrics, details={"models": details})

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [
            _gate_check(model).result(
                bool(build.metrics[f"{model}.passed"]),
                f"{release['name']}: {release['outcome']}. {release['reason']}",
            )
            for model, release in build.details["models"].items()
        ]


def _gate_check(model: str) -> Check:
    return Check(f"{model}_gate", f"The candidate {model} is the champion.", blocking=False)


def _register(context: Context, model: ModelStep, build: Build, run_id: str) -> Registered:
    name = registered_name(context.workspace, context.settings, model.name)

    def package(target: Path) -> None:
        from headwater.audit.cards import model_card

        model.package(context, build, target)
        (target / MODEL_CARD).write_text(model_card(context, build), "utf-8")

    number = context.tracker.register(name, build, run_id, package, model.packaging_version)
    return Registered(name=name, registry_version=number, version=build.version, build=build.number)


def _release(
    context: Context,
    step: ModelStep,
    candidate: Registered,
    thresholds: Sequence[Threshold],
    run_id: str,
) -> tuple[Release, bool]:
    """Put a candidate through the gate, and record the result. Also return whether it passed."""
    workspace, settings, model = context.workspace, context.settings, step.name
    last, build = last_release(workspace, settings, model), context.current(model)
    champion, predecessor = (last.champion, last.predecessor) if last else (None, None)
    barred = champion is not None and may_not_serve(workspace, settings, champion)
    status = erasure_status(context, workspace.ledger.build(champion.build)) if champion else "none"
    if champion and champion.version == candidate.version and not barred:
        status = "the candidate"
    decision = _judge(context, step, cast("Champion", status), thresholds)
    reason = decision.reason
    if decision.outcome == "promoted":
        predecessor = baseline_of(workspace, settings, build)
    if decision.passed:
        champion = candidate
    elif barred:
        champion = predecessor = None
        reason += " The champion alias was removed."
    if champion is None:
        reason += offer_of_rollback(workspace, settings, model)
    elif not is_registered(context, champion):  # as after MLflow's database was lost
        champion = _register(context, step, workspace.ledger.build(champion.build), run_id)
    release = Release(
        asset=model,
        candidate=candidate,
        champion=champion,
        predecessor=predecessor,
        outcome=decision.outcome,
        reason=reason,
        conditions=list(decision.conditions),
    )
    record_release(context, release)
    description = describe_release(release)
    if not decision.passed and (last is None or describe_release(last) != description):
        message = f"{candidate.name} version {candidate.registry_version} was not promoted."
        announce(settings, "release_held", f"{message} {reason}", **description)
    return release, decision.passed


def _judge(
    context: Context, step: ModelStep, champion: Champion, thresholds: Sequence[Threshold]
) -> GateDecision:
    workspace, settings, model = context.workspace, context.settings, step.name
    candidate, measured = context.current(model), context.current("evaluation").metrics.items()
    metrics = {k.removeprefix(f"{model}."): v for k, v in measured if k.startswith(f"{model}.")}
    metric: GateMetric | None = ACCURACY
    if isinstance(step, AuxiliaryModel):
        metric = SCORE if step.is_gated else None
    elif model == "policy" and settings.policy.verifies:  # a learned reward could be gamed
        metric = REWARD
    count, unit = metrics.get("pairs", 0), "pairs"
    if metric and metric is not ACCURACY:
        count, unit = metrics.get(f"{metric.name}.items", 0), "examples"
    sample_size = check_sample_size(model, int(count), settings.checks.min_test_pairs, unit)
    others = list(_other_conditions(context, candidate, thresholds))
    if metric and champion not in ("clean", "the candidate"):
        releases = releases_of(workspace, settings, model)
        others += earlier_finding(releases, candidate.version, metric)
    tainted_rows = Restrictions.in_force(workspace, settings).tainted_rows(workspace, candidate)
    return judge(metrics, sample_size, tainted_rows, champion, settings.gate, others, metric)


def _other_conditions(
    context: Context, candidate: Build, thresholds: Sequence[Threshold]
) -> Iterator[Condition]:
    workspace = context.workspace
    runs = filter(None, map(workspace.ledger.check_run_of, upstream_of(workspace, candidate)))
    yield passed_checks([result for run in runs for result in run.results])
    if is_approximate(workspace, candidate):
        tests = candidate.details.get("unlearning", {}).get("tests", {})
        yield from approximately_unlearned(context.settings.gate.allow_approximate, tests)
    if release := displacement_of(workspace, context.settings, candidate.asset, candidate.version):
        yield taken_down(release)
    for threshold in thresholds:
        yield meets(threshold, context.current(threshold.asset).metrics)
