"""Whether a step is up to date, and whether its inputs may be used."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from headwater.errors import CheckError, HeadwaterError
from headwater.hashing import canonical, digest
from headwater.ledger.entries import Recipe, Review
from headwater.steps.code import code_version
from headwater.steps.contract import Context, Graph, Step, with_ancestors


@dataclass(frozen=True)
class Standing:
    state: Literal["fresh", "stale", "blocked", "missing"]
    reason: str = ""


def recipe_of(step: Step, context: Context) -> Recipe:
    return Recipe(
        code=code_version(type(step).__module__),
        parameters=_parameters(step, context),
        inputs={name: context.current(name).version for name in step.inputs},
    )


def thresholds_of(context: Context) -> str:
    return digest(context.settings.checks.model_dump())


def standings(graph: Graph, context: Context) -> dict[str, Standing]:
    found: dict[str, Standing] = {}
    for step in graph.values():
        found[step.name] = _standing(step, context, {name: found[name] for name in step.inputs})
    return found


def require_sound(
    graph: Graph, context: Context, assets: tuple[str, ...], doing: str, checks: bool = True
) -> None:
    """Refuse to go on from assets that failed a check, or that a restriction has not reached.

    This reads the ledger and not the run, so launching one asset alone bypasses nothing. Without
    `checks`, the last good versions may be used although a newer one failed.
    """
    steps = with_ancestors(graph, assets)
    for step in steps:
        review = context.workspace.ledger.latest(Review, step.name)
        if checks and review and review.failures:
            raise CheckError(f"Refusing to {doing}: {_failure(review)}")
    bound: set[str] = set()  # binding steps, and all that descend from one
    for step in steps:
        recipe = context.current(step.name).recipe
        behind = any(
            context.current(n).version != recipe.inputs.get(n) for n in bound & {*step.inputs}
        )
        if step.binding or bound & {*step.inputs}:
            bound.add(step.name)
        if "restrictions" in recipe.parameters:  # it reads some rows for itself
            in_force = _parameters(step, context).get("restrictions")
            behind |= recipe.parameters["restrictions"] != in_force
        if behind or (step.binding and recipe.parameters != _parameters(step, context)):
            raise CheckError(
                f"Refusing to {doing}: {step.name} is out of date, and may hold rows that must not"
                " be used. `headwater run` brings it up to date."
            )


def _parameters(step: Step, context: Context) -> dict[str, Any]:
    """A step's parameters as they read back from the ledger."""
    return dict(json.loads(canonical(step.parameters(context))))


def _failure(review: Review) -> str:
    verdict = review.failures[0]
    return f"{review.topic} failed the check {verdict.check}. {verdict.message}"


def _standing(step: Step, context: Context, inputs: dict[str, Standing]) -> Standing:
    review = context.workspace.ledger.latest(Review, step.name)
    if review and review.failures:
        return Standing("blocked", _failure(review))
    for name, standing in inputs.items():
        if standing.state == "blocked":
            return Standing("blocked", f"{name} is blocked")
    if review is None:
        return Standing("missing", "never run")
    for name, standing in inputs.items():
        if standing.state != "fresh":
            return Standing("stale", f"{name} is {standing.state}")
    try:
        now = recipe_of(step, context)
    except HeadwaterError as error:
        return Standing("blocked", str(error))
    build = context.workspace.ledger.build(review.build)
    if not context.workspace.store.has(build.shelf, build.version):
        return Standing("stale", "its stored object is gone")
    if build.details.get("adopted"):
        return Standing("stale", "an erasure left it without retraining")
    changes = _differing(build.recipe.inputs, now.inputs)
    changes += _differing(build.recipe.parameters, now.parameters)
    changes += ["code"] * (build.recipe.code != now.code)
    changes += ["checks"] * (review.thresholds != thresholds_of(context))
    return Standing("stale", f"changed: {', '.join(changes)}") if changes else Standing("fresh")


def _differing(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [name for name in then | now if then.get(name) != now.get(name)]
