"""Bring assets up to date for `Project.run`, and reach the steps that have their own command."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import dropwhile
from typing import Any

from headwater.assets.graph import graph_of, require_known
from headwater.assets.sql.dbt import dbt_standing_by
from headwater.assets.steps.deployment import Deployment
from headwater.assets.steps.imported_policy import TAINTED, awaits_import
from headwater.checks.expectations import expectations_standing_by
from headwater.errors import HeadwaterError, InputError, explained
from headwater.ledger.entries import Build
from headwater.notices import announce
from headwater.orchestration.views import describe_build
from headwater.progress import log
from headwater.steps.contract import Context, Graph, Step, with_ancestors
from headwater.steps.freshness import require_sound


def run_assets(
    context: Context, assets: Sequence[str], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Prepare the steps, materialize them in Dagster if any is due, and describe the result."""
    graph, ledger = graph_of(context), context.workspace.ledger
    names = assets_named(context, graph, assets)
    steps = with_ancestors(graph, names)
    with context.workspace.locked():
        try:  # A missing file or model stops the run before it starts.
            for step in steps:
                step.prepare(context)
        except HeadwaterError as error:
            announce(context.settings, "run_failed", str(error), job="retrain", run=None)
            raise
        from headwater.steps.runner import is_settled, report_unchanged

        before = {step.name: ledger.latest(Build, step.name) for step in steps}
        if due := list(dropwhile(lambda step: is_settled(step, context), steps)):
            with loading_aside(due):
                from headwater.orchestration.execution import materialize

                materialize(context, names, overrides)
        else:
            report_unchanged(context, steps)
        built = {name: describe_build(context, context.current(name)) for name in before}
        recomputed = [name for name in before if ledger.latest(Build, name) != before[name]]
    gates = built["release"]["checks"] if "release" in built else []
    held = not all(gate["passed"] for gate in gates)
    if "release" in built and awaits_import(context):
        log.warning(TAINTED)
        held = True
    return {"held": held, "recomputed": recomputed, "assets": built}


@contextmanager
def loading_aside(due: Sequence[Step]) -> Iterator[None]:
    """Start dbt and Great Expectations on other cores if these steps need them.

    That pays only in a new process, which has Dagster and MLflow to load meanwhile.
    """
    with ExitStack() as stack:
        if "dagster" not in sys.modules:
            if any(step.group == "data" for step in due):
                stack.enter_context(expectations_standing_by())
            if any("dbt" in step.kinds for step in due):
                stack.enter_context(dbt_standing_by())
        yield


def deploying(context: Context, release: dict[str, Any]) -> dict[str, Any]:
    """Bring any deployment in line with a release that was made by hand, and describe both."""
    if not (table := context.settings.deployment) or release["asset"] != "policy":
        return release
    with explained("Updating the deployment"):
        (step := Deployment(table)).prepare(context)
        step.update(context)
    return release | {"deployment": table.path}


def assets_named(context: Context, graph: Graph, assets: Sequence[str]) -> list[str]:
    """Check the names. By default, return every asset or, without sources, those that need none."""
    if "policy" in assets and awaits_import(context):
        raise InputError(TAINTED)
    sourceless = [name for name in graph if graph["raw"] not in with_ancestors(graph, [name])]
    default = sourceless if sourceless and not context.settings.sources else list(graph)
    return [require_known(graph, asset) for asset in assets] or default


def find_step(context: Context, name: str) -> Any:
    """Return an optional method's step. Its class cannot be imported here, so it is untyped."""
    graph = graph_of(context)
    return graph[require_known(graph, name)]


def join_federated_run(context: Context, site: str) -> dict[str, Any]:
    step = find_step(context, "federated_reward")
    require_sound(graph_of(context), context, step.inputs, "take part")
    return dict(step.take_part(context, site))
