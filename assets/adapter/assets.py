"""Make a software-defined asset of each step, with the step's checks as its asset checks."""

import inspect
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, build_dbt_asset_specs

from headwater.assets.adapter.metadata import describe
from headwater.assets.adapter.resource import ProjectResource, as_failure
from headwater.assets.graph import graph_for
from headwater.assets.sql.dbt import LAST_MODEL, data_tests, manifest
from headwater.errors import HeadwaterError
from headwater.ledger.entries import CheckResult
from headwater.progress import log
from headwater.steps.contract import Graph, Step
from headwater.steps.runner import run_step

# dbt's sources, the rows and the settings, all hang from `raw`.
_TRANSLATOR = DagsterDbtTranslator(
    DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True)
)


def build_assets(graph: Graph) -> list[dg.AssetsDefinition]:
    return [_asset(step) for step in graph.values()]


def _asset(step: Step) -> dg.AssetsDefinition:
    checks = [(step.name, check) for check in step.checks]
    specs, parents = [], step.inputs
    if "dbt" in step.kinds:
        # One dbt build makes all the models. Each shows in the graph, ahead of the step's asset.
        parsed = manifest()
        specs = list(build_dbt_asset_specs(manifest=parsed, dagster_dbt_translator=_TRANSLATOR))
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
    code = str(step.version)
    owner = {check.name: dg.AssetKey(asset) for asset, check in checks}

    @dg.multi_asset(
        name=step.name,
        specs=[spec.replace_attributes(code_version=code, skippable=True) for spec in specs],
        check_specs=[
            dg.AssetCheckSpec(
                check.name, asset=asset, description=check.description, blocking=check.blocking
            )
            for asset, check in checks
        ],
        can_subset=True,
    )
    def materialize(context: dg.AssetExecutionContext, headwater: ProjectResource) -> Iterator[Any]:
        # A run's own settings may give the step other inputs than the definitions show.
        graph = graph_for(headwater.open().settings)
        if step.name not in graph:
            return
        try:
            with forwarding_progress(context):
                outcome = run_step(graph[step.name], graph, headwater.open())
        except HeadwaterError as error:
            raise as_failure(error) from None
        for key in _in_order(specs, context.selected_asset_keys):
            yield dg.MaterializeResult(
                asset_key=key,
                data_version=dg.DataVersion(outcome.build.version),
                metadata=describe(outcome, headwater.open()) if key.path == [step.name] else {},
            )
        for verdict in outcome.check_run.results:
            if verdict.check in owner and (
                dg.AssetCheckKey(owner[verdict.check], verdict.check)
                in context.selected_asset_check_keys
            ):
                yield _check_result(owner[verdict.check], verdict)
        if failed := outcome.error:
            raise as_failure(failed)

    return materialize


def _in_order(specs: list[dg.AssetSpec], selected: Any) -> list[dg.AssetKey]:
    parents = {spec.key: [dep.asset_key for dep in spec.deps] for spec in specs}
    return [key for key in TopologicalSorter(parents).static_order() if key in selected]


def _check_result(asset: dg.AssetKey, verdict: CheckResult) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        asset_key=asset,
        check_name=verdict.check,
        passed=verdict.passed,
        description=verdict.message,
        severity=severity_of(verdict),
    )


def severity_of(verdict: CheckResult) -> dg.AssetCheckSeverity:
    return dg.AssetCheckSeverity.ERROR if verdict.blocking else dg.AssetCheckSeverity.WARN


@contextmanager
def forwarding_progress(
    context: dg.AssetExecutionContext | dg.OpExecutionContext,
) -> Iterator[None]:
    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            context.log.log(record.levelno, record.getMessage())

    log.addHandler(handler := Forward())
    try:
        yield
    finally:
        log.removeHandler(handler)
