"""Make a software-defined asset of each step, with the step's checks as its asset checks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from headwater.assets.adapter.metadata import describe
from headwater.assets.adapter.names import Names
from headwater.assets.adapter.project_assets import DATA_VERSION
from headwater.assets.adapter.resource import as_failure
from headwater.assets.adapter.specs import StepSpecs
from headwater.assets.graph import graph_of
from headwater.audit.champions import champion_statuses
from headwater.errors import HeadwaterError
from headwater.progress import log
from headwater.steps.contract import Context
from headwater.steps.runner import run_step


def build_asset(specs: StepSpecs, names: Names) -> dg.AssetsDefinition:
    name = specs.step.name

    @dg.multi_asset(
        name=names.of(name),
        specs=specs.assets,
        check_specs=list(specs.checks.values()),
        required_resource_keys={names.resource},
        can_subset=True,
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        project: Context = getattr(context.resources, names.resource).open()
        # A run's own settings may give the step other inputs than the definitions show.
        graph = graph_of(project)
        if name not in graph:
            return
        try:
            with forwarding_progress(context):
                outcome = run_step(graph[name], graph, project)
        except HeadwaterError as error:
            raise as_failure(error) from None
        for key, tags in specs.tags(outcome.build, {}).items():
            if key in context.selected_asset_keys:
                yield dg.MaterializeResult(
                    asset_key=key,
                    data_version=dg.DataVersion(tags[DATA_VERSION]),
                    metadata=describe(outcome, project) if key == specs.key else {},
                    tags=tags,
                )
        for check in specs.evaluations(project, outcome.check_run):
            if check.asset_check_key in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    asset_key=check.asset_key,
                    check_name=check.check_name,
                    passed=check.passed,
                    description=check.description,
                    severity=check.severity,
                )
        if name == "release":
            tag_with_champions(context, project)
        if outcome.error:
            raise as_failure(outcome.error)

    return materialize


def tag_with_champions(
    context: dg.AssetExecutionContext | dg.OpExecutionContext, project: Context
) -> None:
    """Tag the run with each model's outcome, since a run that releases nothing still succeeds."""
    statuses = champion_statuses(project)
    context.instance.add_run_tags(context.run.run_id, {a: s.state for a, s in statuses.items()})
    for status in statuses.values():
        if not status.is_serving:
            context.log.error(status.message)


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
