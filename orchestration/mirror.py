"""Bring Dagster's record in line with the ledger, so that it shows what `headwater status` does.

Much happens outside Dagster's runs: a file is edited, a request opens, a model is promoted.
"""

from collections.abc import Iterator, Mapping

import dagster as dg

from headwater.assets.adapter.names import Names
from headwater.assets.adapter.project_assets import DATA_VERSION, observe
from headwater.assets.adapter.specs import StepSpecs
from headwater.ledger.entries import CheckRun
from headwater.orchestration.views import statuses_of
from headwater.steps.contract import Context
from headwater.steps.freshness import AssetStatus
from headwater.steps.runner import Outcome


def mirror(
    context: Context, instance: dg.DagsterInstance, steps: Mapping[str, StepSpecs], names: Names
) -> None:
    """Report whatever Dagster does not know yet. A run under way reports its own builds."""
    ledger = context.workspace.ledger
    if not context.workspace.is_busy():
        statuses = statuses_of(context)
        versions = {names.key(s): build.version for s in steps if (build := ledger.current(s))}
        for observation in observations(context, statuses, names):
            versions[observation.asset_key] = (observation.tags or {})[DATA_VERSION]
            if not _is_known(instance, observation):
                instance.report_runless_asset_event(observation)
        for name, specs in steps.items():
            is_fresh = name in statuses and statuses[name].state == "fresh"
            if is_fresh and (check_run := ledger.latest(CheckRun, name)):
                outcome = Outcome(ledger.build(check_run.build), check_run, skipped=True)
                if not _has_tags(instance, specs.tags(outcome.build, versions)):
                    for event in specs.events(context, outcome, instance, versions):
                        instance.report_runless_asset_event(event)
    if check_run := ledger.latest(CheckRun, "release"):
        for gate in steps["release"].evaluations(context, check_run):
            record = instance.get_latest_asset_check_evaluation_record(gate.asset_check_key)
            # A run that was stopped leaves a check that is only planned, and has no description.
            if getattr(record and record.evaluation, "description", None) != gate.description:
                instance.report_runless_asset_event(gate)


def observations(
    context: Context, statuses: Mapping[str, AssetStatus], names: Names
) -> Iterator[dg.AssetObservation]:
    for key, version, summary in observe(context, statuses):
        metadata = {"summary": dg.MetadataValue.md(summary)}
        yield dg.AssetObservation(names.key(key), None, metadata, tags={DATA_VERSION: version})


def _is_known(instance: dg.DagsterInstance, observation: dg.AssetObservation) -> bool:
    records = instance.fetch_observations(observation.asset_key, limit=1).records
    last = records[0].asset_observation if records else None
    return last is not None and (last.metadata, (last.tags or {}).get(DATA_VERSION)) == (
        observation.metadata,
        (observation.tags or {})[DATA_VERSION],
    )


def _has_tags(instance: dg.DagsterInstance, tags: Mapping[dg.AssetKey, Mapping[str, str]]) -> bool:
    events = instance.get_latest_materialization_events(tags)
    return all(
        (event := events.get(key)) and wanted.items() <= (event.tags or {}).items()
        for key, wanted in tags.items()
    )
