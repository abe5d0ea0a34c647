"""The `release` step: register each model, and promote those that pass the gate."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from headwater.assets.base.model import ModelStep
from headwater.assets.reporting import publish
from headwater.assets.steps.evaluation import Evaluation
from headwater.audit.registry import (
    erasure_status,
    is_registered,
    record_release,
    refresh_tags,
    remove_tainted_champions,
)
from headwater.audit.reports import body_of
from headwater.checks.gate import (
    GateDecision,
    approximately_unlearned,
    earlier_finding,
    forgets,
    judge,
    meets,
    passed_checks,
    taken_down,
)
from headwater.checks.shifts import steady
from headwater.hashing import digest
from headwater.ledger.entries import BY_HAND, Build, CheckResult, Condition, Registered, Release
from headwater.lineage.overrides import to_remember
from headwater.lineage.releases import (
    describe_release,
    displacement_of,
    last_release,
    may_not_serve,
    offer_of_rollback,
    registered_name,
    releases_of,
    rivals_of,
)
from headwater.lineage.restrictions import Restrictions, is_approximate, upstream_of
from headwater.lineage.tracking import MODEL_CARD
from headwater.notices import announce
from headwater.settings.gate import Threshold
from headwater.steps.contract import Attempt, Check, Context, Files, Step


class ReleaseStep(Step):
    """MLflow registry versions. `candidate` always moves; `champion` only through the gate."""

    name = "release"
    version = 2
    group = "release"
    kinds = frozenset({"mlflow"})
    stateful = True

    def __init__(
        self,
        evaluation: Evaluation,
        models: Sequence[ModelStep],
        thresholds: Mapping[str, Sequence[Threshold]],
        memory_tests: Sequence[str] = (),
    ) -> None:
        """Set up the step. `thresholds` holds the user's requirements, by model.

        `memory_tests` names the assets that test what the policy remembers.
        """
        self._evaluation, self._models = evaluation, models
        self._thresholds, self._memory_tests = thresholds, memory_tests
        named = (threshold.asset for limits in thresholds.values() for threshold in limits)
        self.inputs = tuple(dict.fromkeys(["evaluation", *thresholds, *named, *memory_tests]))
        self.checks = tuple(gate_check(model) for model in thresholds)

    def prepare(self, context: Context) -> None:
        prefix = context.settings.name
        context.tracker.require_names(f"{prefix}-{m.model_spec.suffix}" for m in self._models)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, releases = context.settings, context.workspace.ledger.history(Release)
        builds = context.workspace.ledger.history(Build, self.name)
        in_own_mlflow = (b for b in builds if not b.fingerprint.parameters.get("tracking_uri"))
        lost = (b for b in in_own_mlflow if not context.workspace.experiment_of(b.mlflow_run_id))
        return settings.gate.model_dump() | {
            "name": settings.name,
            "packaging": {model.name: model.packaging_version for model in self._models},
            "min_test_pairs": settings.checks.min_test_pairs,
            "shifts": settings.checks.model_dump(include={"max_drift", "max_person_share"}),
            "restrictions": Restrictions.in_force(context.workspace, settings).summary(),
            "overrides": next((r.number for r in releases if r.outcome in BY_HAND), None),
            # The models are registered again if MLflow's database has been lost.
            "forgotten": next((build.number for build in lost), None),
            "tracking_uri": context.tracker.server,
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        # Registering is slow, so it comes first: a request made meanwhile still reaches the gate.
        models, run_id = self._models, attempt.run_id
        candidates = {m: _register(context, m, context.current(m.name), run_id) for m in models}
        evidence, details, metrics = self._evaluation.conditions(context), {}, {}
        on_feedback = [m.name for m in models if "unlearned" in context.current(m.name).ancestors]
        steadiness = _steadiness(context) if on_feedback else []
        for step, candidate in candidates.items():
            model = step.name
            conditions = [*evidence[model], *(steadiness if model in on_feedback else ())]
            decision = self._judge(context, context.current(model), conditions)
            is_best = self._evaluation.beats_best(context, model)
            details[model] = describe_release(
                _release(context, step, candidate, decision, is_best, run_id)
            )
            metrics[f"{model}.passed"] = float(decision.passed)
        in_force = Restrictions.in_force(context.workspace, context.settings)
        remove_tainted_champions(context, in_force, "It is tainted, and no run replaces it.")
        refresh_tags(context)
        (attempt.folder / "release.json").write_text(json.dumps(details, indent=2))
        evaluation = context.current("evaluation")
        full, unquoted = (
            body_of(context.folder(evaluation), quoted)[1] for quoted in (True, False)
        )
        publish(self, context, attempt, {"evidence": full}, evidence=unquoted, releases=details)
        version = digest([[c.version for c in candidates.values()], details, evaluation.version])
        return Files("documents", version, metrics=metrics, details={"models": details})

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [
            gate_check(model).result(
                bool(build.metrics[f"{model}.passed"]),
                f"{release['name']}: {release['outcome']}. {release['reason']}",
            )
            for model, release in build.details["models"].items()
        ]

    def _judge(
        self, context: Context, candidate: Build, evidence: Sequence[Condition]
    ) -> GateDecision:
        workspace, settings, model = context.workspace, context.settings, candidate.asset
        last = last_release(workspace, settings, model)
        champion = last.champion if last else None
        is_standing = bool(champion and not may_not_serve(workspace, settings, champion))
        quality, *others = evidence
        others += self._other_conditions(context, candidate)
        if not is_standing:
            releases = releases_of(workspace, settings, model)
            others += earlier_finding(releases, candidate.version, quality.name)
        if champion and not is_standing:
            status = erasure_status(context, workspace.ledger.build(champion.build))
            rival = rivals_of(workspace, settings, candidate).get("champion")
            note = (
                f"the clean version {rival.registry_version} stood in"
                if rival
                else "it was not compared"
            )
            finding = f"{quality.finding} The last champion was {status}, so {note}."
            quality = quality.model_copy(update={"finding": finding})
        tainted_rows = Restrictions.in_force(workspace, settings).tainted_rows(workspace, candidate)
        is_champion = bool(is_standing and champion and champion.version == candidate.version)
        return judge(quality, others, tainted_rows, is_champion)

    def _other_conditions(self, context: Context, candidate: Build) -> Iterator[Condition]:
        workspace, model = context.workspace, candidate.asset
        runs = filter(None, map(workspace.ledger.check_run_of, upstream_of(workspace, candidate)))
        yield passed_checks([result for run in runs for result in run.results])
        if is_approximate(workspace, candidate):
            tests = candidate.details.get("unlearning", {}).get("tests", {})
            yield from approximately_unlearned(context.settings.gate.allow_approximate, tests)
        for test in map(context.current, self._memory_tests if model == "policy" else ()):
            verdict, reason = test.details["verdict"], test.details["reason"]
            yield forgets(test.asset, bool(test.metrics["failed"]), verdict, reason)
        if release := displacement_of(workspace, context.settings, model, candidate.version):
            yield taken_down(release)
        for threshold in self._thresholds[model]:
            yield meets(threshold, context.current(threshold.asset).metrics)


def _steadiness(context: Context) -> list[Condition]:
    """Judge the new feedback, if there is any."""
    from headwater.assets.measures.shifts import NewRows, deliveries_to_compare

    arrivals = [NewRows(context, earlier) for earlier in deliveries_to_compare(context)]
    shifts = (
        shift for new in arrivals for shift in [*new.shifts(), new.top_contributor()] if shift
    )
    return [steady(shifts, context.settings.checks)] if arrivals else []


def gate_check(model: str) -> Check:
    return Check(f"{model}_gate", f"The candidate {model} is the champion.", blocking=False)


def _register(context: Context, model: ModelStep, build: Build, run_id: str) -> Registered:
    name = registered_name(context.workspace, context.settings, model.name)

    def package(target: Path) -> str:
        from headwater.audit.cards import model_cards

        model.package(context, build, target)
        card, summary = model_cards(context, build)
        (target / MODEL_CARD).write_text(card, "utf-8")
        return summary

    number = context.tracker.register(name, build, run_id, package, model.packaging_version)
    return Registered(name=name, registry_version=number, version=build.version, build=build.number)


def _release(
    context: Context,
    step: ModelStep,
    candidate: Registered,
    decision: GateDecision,
    is_best: bool,
    run_id: str,
) -> Release:
    """Move the aliases as the gate has decided, and record that."""
    workspace, settings, model = context.workspace, context.settings, step.name
    last, reason, best = last_release(workspace, settings, model), decision.reason, None
    champion, predecessor = (last.champion, last.predecessor) if last else (None, None)
    barred = champion is not None and may_not_serve(workspace, settings, champion)
    if decision.outcome == "promoted":
        rivals = rivals_of(workspace, settings, context.current(model))
        predecessor = rivals.get("champion")
        best = candidate if is_best else rivals.get("best", predecessor)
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
        best=best,
        overrides=to_remember(workspace, context.overrides),
        outcome=decision.outcome,
        reason=reason,
        conditions=list(decision.conditions),
    )
    record_release(context, release)
    description = describe_release(release)
    if not decision.passed and (last is None or describe_release(last) != description):
        message = f"{candidate.name} version {candidate.registry_version} was not promoted."
        announce(settings, "release_held", f"{message} {reason}", **description)
    return release
