import json
from collections.abc import Sequence
from typing import Any

from headwater.assets.teaching import base_of
from headwater.checks.gate import Champion, Ruling, judge
from headwater.checks.models import check_sample_size
from headwater.hashing import digest
from headwater.ledger.entries import Build, Registered, Release, Verdict
from headwater.releases import MODEL_ASSETS, is_tainted, last_release, registered_name, rival_of
from headwater.restrictions import Restrictions
from headwater.steps.contract import Attempt, Check, Context, Files, Step

_GATES = {
    model: Check(f"{model}_gate", f"The candidate {model} is the champion.", blocking=False)
    for model in MODEL_ASSETS
}


class ReleaseModels(Step):
    """MLflow registry versions. `candidate` always moves; `champion` only through the gate."""

    name = "release"
    group = "release"
    kinds = frozenset({"mlflow"})
    stateful = True

    def __init__(self, models: Sequence[str]) -> None:
        self._models, self.inputs = models, ("evaluation", *models)
        self.checks = tuple(_GATES[model] for model in models)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings = context.settings
        return settings.gate.model_dump() | {
            "name": settings.name,
            "min_test_pairs": settings.checks.min_test_pairs,
            "restrictions": Restrictions.in_force(context.workspace, settings).summary(),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        # Registering is slow, so it comes first: a request made meanwhile still reaches the gate.
        candidates = {model: _register(context, model, attempt.run_id) for model in self._models}
        details, metrics = {}, {}
        for model, candidate in candidates.items():
            release, ruling = _release(context, model, candidate)
            metrics[f"{model}.passed"] = float(ruling.passed)
            details[model] = {
                "name": candidate.name,
                "candidate": candidate.registry_version,
                "champion": release.champion and release.champion.registry_version,
                "outcome": ruling.outcome,
                "reason": ruling.reason,
            }
        (attempt.folder / "release.json").write_text(json.dumps(details, indent=2))
        version = digest([[candidate.version for candidate in candidates.values()], details])
        return Files("documents", version, metrics=metrics, details={"models": details})

    def check(self, context: Context, build: Build) -> list[Verdict]:
        return [
            _GATES[model].verdict(
                bool(build.metrics[f"{model}.passed"]),
                f"{found['name']}: {found['outcome']}. {found['reason']}",
            )
            for model, found in build.details["models"].items()
        ]


def _register(context: Context, model: str, run_id: str) -> Registered:
    from headwater.models.packaging import PACKAGERS

    build, name = context.current(model), registered_name(context.settings, model)
    base = base_of(context, build)
    origin = {"base": base.reference, "revision": base.revision}
    origin |= {key: build.recipe.parameters.get(key) for key in ("kind", "max_length")}
    number = context.tracker.register(
        name, build, run_id, lambda target: PACKAGERS[model](context.folder(build), origin, target)
    )
    return Registered(name=name, registry_version=number, version=build.version, build=build.number)


def _release(context: Context, model: str, candidate: Registered) -> tuple[Release, Ruling]:
    workspace, settings = context.workspace, context.settings
    last, build = last_release(workspace, settings, model), context.current(model)
    champion, predecessor = (last.champion, last.predecessor) if last else (None, None)
    tainted = champion is not None and is_tainted(workspace, settings, champion)
    standing: Champion = "none" if champion is None else "tainted" if tainted else "clean"
    if champion and champion.version == candidate.version:
        standing = "the candidate"
    ruling = _judge(context, build, standing)
    if ruling.outcome == "promoted":
        predecessor = rival_of(workspace, settings, build)
    if ruling.passed:
        champion = candidate
    elif tainted:
        champion = predecessor = None
        ruling = Ruling(ruling.outcome, f"{ruling.reason} The champion alias was removed.")
    context.tracker.set_alias(candidate.name, "candidate", candidate.registry_version)
    context.tracker.set_alias(
        candidate.name, "champion", champion.registry_version if champion else None
    )
    release = Release(
        topic=model,
        candidate=candidate,
        champion=champion,
        predecessor=predecessor,
        outcome=ruling.outcome,
        reason=ruling.reason,
    )
    return workspace.ledger.append(release), ruling


def _judge(context: Context, candidate: Build, champion: Champion) -> Ruling:
    workspace, model = context.workspace, candidate.topic
    measured = context.current("evaluation").metrics.items()
    metrics = {k.removeprefix(f"{model}."): v for k, v in measured if k.startswith(f"{model}.")}
    sample_size = check_sample_size(
        model, int(metrics["pairs"]), context.settings.checks.min_test_pairs
    )
    tainted_rows = Restrictions.in_force(workspace, context.settings).tainted_rows(
        workspace, candidate
    )
    return judge(metrics, sample_size, tainted_rows, champion, context.settings.gate)
