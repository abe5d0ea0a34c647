"""Make a software-defined asset of each step, with the step's checks as its asset checks."""

import inspect
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Any

import dagster as dg

from headwater.assets.adapter.dbt_models import bare_models, described_models
from headwater.assets.adapter.metadata import describe
from headwater.assets.adapter.names import Names
from headwater.assets.adapter.resource import ProjectResource, as_failure
from headwater.assets.graph import graph_of
from headwater.assets.sql.dbt import LAST_MODEL, data_tests, manifest
from headwater.errors import HeadwaterError
from headwater.ledger.entries import CheckResult
from headwater.progress import log
from headwater.steps.contract import Graph, Step
from headwater.steps.runner import run_step


def build_assets(
    graph: Graph, is_displayed: bool, names: Names, upstream: Sequence[Any]
) -> list[dg.AssetsDefinition]:
    return [_asset(step, is_displayed, names, upstream) for step in graph.values()]


def _asset(
    step: Step, is_displayed: bool, names: Names, upstream: Sequence[Any]
) -> dg.AssetsDefinition:
    checks = [(step.name, check) for check in step.checks]
    specs, parents = [], step.inputs
    if "dbt" in step.kinds:
        # One dbt build makes all the models. Each shows in the graph, ahead of the step's asset.
        parsed = manifest()
        specs = described_models(parsed) if is_displayed else bare_models(parsed)
        checks += data_tests(parsed).values()
        parents = (LAST_MODEL,)
    specs.append(
        dg.AssetSpec(
            step.name,
            deps=parents,
            description=inspect.getdoc(step),
            group_name=step.group,
            kinds=set(step.kinds),
        )
    )
    outside = upstream if step.name == "raw" else ()
    specs = [
        spec.replace_attributes(
            key=names.key(spec.key),
            deps=[*(names.key(dep.asset_key) for dep in spec.deps), *outside],
            group_name=spec.group_name and names.of(spec.group_name),
            code_version=str(step.version),
            skippable=True,
        )
        for spec in specs
    ]
    check_keys = {c.name: dg.AssetCheckKey(names.key(asset), c.name) for asset, c in checks}

    @dg.multi_asset(
        name=names.of(step.name),
        specs=specs,
        check_specs=[
            dg.AssetCheckSpec(
                c.name, asset=names.key(asset), description=c.description, blocking=c.blocking
            )
            for asset, c in checks
        ],
        required_resource_keys={names.resource},
        can_subset=True,
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        headwater: ProjectResource = getattr(context.resources, names.resource)
        # A run's own settings may give the step other inputs than the definitions show.
        graph = graph_of(headwater.open())
        if step.name not in graph:
            return
        try:
            with forwarding_progress(context):
                outcome = run_step(graph[step.name], graph, headwater.open())
        except HeadwaterError as error:
            raise as_failure(error) from None
        for key in _topological_order(specs, context.selected_asset_keys):
            yield dg.MaterializeResult(
                asset_key=key,
                data_version=dg.DataVersion(outcome.build.version),
                metadata=describe(outcome, headwater.open()) if key == specs[-1].key else {},
            )
        for result in outcome.check_run.results:
            check_key = check_keys.get(result.check)
            if check_key and check_key in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    asset_key=check_key.asset_key,
                    check_name=result.check,
                    passed=result.passed,
                    description=result.message,
                    severity=severity_of(result),
                )
        if outcome.error:
            raise as_failure(outcome.error)

    return materialize


def _topological_order(specs: list[dg.AssetSpec], selected: Any) -> list[dg.AssetKey]:
    parents = {spec.key: [dep.asset_key for dep in spec.deps] for spec in specs}
    return [key for key in TopologicalSorter(parents).static_order() if key in selected]


def severity_of(result: CheckResult) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.ERROR if result.blocking else dg.AssetCheckSeverity.WARN


@contextmanager
def forwarding_progress(
    context: dg.AssetExecutionContext | dg.OpExecutionContext,
) -> Iterator[None]:
    """Copy Headwater's log messages to the Dagster run's log."""

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            context.log.log(record.levelno, record.getMessage())

    log.addHandler(handler := Forward())
    try:
        yield
    finally:
        log.removeHandler(handler)
