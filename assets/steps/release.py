import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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


def _gate(model: str) -> Check:
    return Check(f"{model}_gate", f"The candidate {model} is the champion.", blocking=False)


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
        """`thresholds` are the user's, by the model that they concern."""
        self._models, self._thresholds = models, thresholds
        named = (threshold.asset for own in thresholds.values() for threshold in own)
        self.inputs = tuple(dict.fromkeys(["evaluation", *thresholds, *named]))
        self.checks = tuple(_gate(model) for model in thresholds)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, releases = context.settings, context.workspace.ledger.history(Release)
        builds = context.workspace.ledger.history(Build, self.name)
        known_to_mlflow = context.workspace.experiment_of
        return settings.gate.model_dump() | {
            "name": settings.name,
            "packaging": {model.name: model.packaging_version for model in self._models},
            "min_test_pairs": settings.checks.min_test_pairs,
            "restrictions": Restrictions.in_force(context.workspace, settings).summary(),
            "overrides": next((own.number for own in releases if own.outcome in BY_HAND), None),
            # The models are registered again if MLflow's database has been lost.
            "forgotten": next(
                (b.number for b in builds if not known_to_mlflow(b.mlflow_run_id)), None
            ),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        # Registering is slow, so it comes first: a request made meanwhile still reaches the gate.
        candidates = {
            m: _register(context, m, context.current(m.name), attempt.run_id) for m in self._models
        }
        details, metrics = {}, {}
        for step, candidate in candidates.items():
            model = step.name
            release, passed = _release(
                context, step, candidate, self._thresholds[model], attempt.run_id
            )
            details[model], metrics[f"{model}.passed"] = describe_release(release), float(passed)
        refresh_tags(context)
        (attempt.folder / "release.json").write_text(json.dumps(details, indent=2))
        version = digest([[candidate.version for candidate in candidates.values()], details])
        return Files("documents", version, metrics=metrics, details={"models": details})

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [
            _gate(model).result(
                bool(build.metrics[f"{model}.passed"]),
                f"{found['name']}: {found['outcome']}. {found['reason']}",
            )
            for model, found in build.details["models"].items()
        ]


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
    workspace, settings, model = context.workspace, context.settings, step.name
    last, build = last_release(workspace, settings, model), context.current(model)
    champion, predecessor = (last.champion, last.predecessor) if last else (None, None)
    barred = champion is not None and may_not_serve(workspace, settings, champion)
    standing = cast(
        "Champion",
        erasure_status(context, workspace.ledger.build(champion.build)) if champion else "none",
    )
    if champion and champion.version == candidate.version and not barred:
        standing = "the candidate"
    ruling = _judge(context, step, build, standing, thresholds)
    if ruling.outcome == "promoted":
        predecessor = baseline_of(workspace, settings, build)
    if ruling.passed:
        champion = candidate
    elif barred:
        champion = predecessor = None
        ruling = replace(ruling, reason=f"{ruling.reason} The champion alias was removed.")
    if champion is None:
        ruling = replace(
            ruling, reason=ruling.reason + offer_of_rollback(workspace, settings, model)
        )
    elif not is_registered(context, champion):  # as after MLflow's database was lost
        champion = _register(context, step, workspace.ledger.build(champion.build), run_id)
    release = Release(
        asset=model,
        candidate=candidate,
        champion=champion,
        predecessor=predecessor,
        outcome=ruling.outcome,
        reason=ruling.reason,
        conditions=list(ruling.conditions),
    )
    record_release(context, release)
    if not ruling.passed and (last is None or describe_release(last) != describe_release(release)):
        message = f"{candidate.name} version {candidate.registry_version} was not promoted."
        announce(
            settings, "release_held", f"{message} {ruling.reason}", **describe_release(release)
        )
    return release, ruling.passed


def _judge(
    context: Context,
    step: ModelStep,
    candidate: Build,
    champion: Champion,
    thresholds: Sequence[Threshold],
) -> GateDecision:
    workspace, settings, model = context.workspace, context.settings, candidate.asset
    measured = context.current("evaluation").metrics.items()
    metrics = {k.removeprefix(f"{model}."): v for k, v in measured if k.startswith(f"{model}.")}
    by: GateMetric | None = ACCURACY
    if isinstance(step, AuxiliaryModel):
        by = SCORE if step.is_gated else None
    elif model == "policy" and settings.policy.verifies:  # a reward model could not vouch for it
        by = REWARD
    count, what = (
        (f"{by.name}.items", "examples") if by and by is not ACCURACY else ("pairs", "pairs")
    )
    sample_size = check_sample_size(
        model, int(metrics.get(count, 0)), settings.checks.min_test_pairs, what
    )
    others = list(_other_conditions(context, candidate, thresholds))
    if by and champion not in ("clean", "the candidate"):
        others += earlier_finding(releases_of(workspace, settings, model), candidate.version, by)
    tainted_rows = Restrictions.in_force(workspace, settings).tainted_rows(workspace, candidate)
    return judge(metrics, sample_size, tainted_rows, champion, settings.gate, others, by)


def _other_conditions(
    context: Context, candidate: Build, thresholds: Sequence[Threshold]
) -> Iterator[Condition]:
    workspace = context.workspace
    reviews = filter(None, map(workspace.ledger.check_run_of, upstream_of(workspace, candidate)))
    yield passed_checks([verdict for review in reviews for verdict in review.results])
    if is_approximate(workspace, candidate):
        tests = candidate.details.get("unlearning", {}).get("tests", {})
        yield from approximately_unlearned(context.settings.gate.allow_approximate, tests)
    if by := displacement_of(workspace, context.settings, candidate.asset, candidate.version):
        yield taken_down(by)
    for threshold in thresholds:
        yield meets(threshold, context.current(threshold.asset).metrics)
