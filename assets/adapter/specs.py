"""Describe a step to Dagster: its assets and checks, and the events that record a build of it."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import dagster as dg

from headwater.assets.adapter.dbt_models import bare_models, described_models
from headwater.assets.adapter.metadata import describe
from headwater.assets.adapter.names import Names
from headwater.assets.adapter.project_assets import (
    DATA_VERSION,
    project_parents,
    versions_read_by,
)
from headwater.assets.sql.dbt import LAST_MODEL, data_tests, manifest
from headwater.assets.steps.release import gate_check
from headwater.audit.champions import champion_status
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckRun
from headwater.steps.contract import Context, Step
from headwater.steps.runner import Outcome

Versions = Mapping[dg.AssetKey, str]

_INPUT_VERSION, _INPUT_EVENT = "dagster/input_data_version", "dagster/input_event_pointer"


class StepSpecs:
    """A step's asset, after those of any dbt models that it builds, and their checks."""

    def __init__(
        self, step: Step, names: Names, upstream: Sequence[Any] = (), is_displayed: bool = False
    ) -> None:
        self.step, self.key, self._names = step, names.key(step.name), names
        checks = [(step.name, check) for check in step.checks]
        models, parents = [], step.inputs
        if "dbt" in step.kinds:
            parsed = manifest()
            models = described_models(parsed) if is_displayed else bare_models(parsed)
            checks += data_tests(parsed).values()
            parents = (LAST_MODEL,)
        last = dg.AssetSpec(
            step.name,
            deps=[*parents, *project_parents(step.name)],
            description=inspect.getdoc(step),
            group_name=step.group,
            kinds=set(step.kinds),
            code_version=str(step.version),
        )
        outside = upstream if step.name == "raw" else ()
        self.assets = [
            spec.replace_attributes(
                key=names.key(spec.key),
                deps=[*(names.key(dep.asset_key) for dep in spec.deps), *outside],
                group_name=spec.group_name and names.of(spec.group_name),
                skippable=True,
            )
            for spec in _topological_order([*models, last])
        ]
        self.checks = {
            check.name: dg.AssetCheckSpec(
                check.name,
                asset=names.key(asset),
                description=check.description,
                blocking=check.blocking,
            )
            for asset, check in checks
        }

    def tags(self, build: Build, observed: Versions) -> dict[dg.AssetKey, dict[str, str]]:
        """Return each asset's version and its parents', from which Dagster tells what is stale.

        `observed` adds to, and overrides, the versions that the build itself records.
        """
        read = {**build.fingerprint.inputs, self.step.name: build.version}
        versions = {s.key: digest([s.code_version, build.fingerprint.digest]) for s in self.assets}
        versions |= {self._names.key(asset): version for asset, version in read.items()}
        versions |= {self._names.key(k): version for k, version in versions_read_by(build).items()}
        versions |= observed
        tags = {}
        for spec in self.assets:
            tags[spec.key] = {
                DATA_VERSION: versions[spec.key],
                "dagster/code_version": str(spec.code_version),
            }
            for parent in {dep.asset_key for dep in spec.deps} & versions.keys():
                tags[spec.key][f"{_INPUT_VERSION}/{parent.to_user_string()}"] = versions[parent]
        return tags

    def events(
        self, context: Context, outcome: Outcome, instance: dg.DagsterInstance, observed: Versions
    ) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
        """Yield the events that record a build, where no asset job does."""
        last = instance.get_latest_materialization_event(self.key)
        earlier = last.tags if last and last.tags else {}
        for spec, tags in zip(
            self.assets, self.tags(outcome.build, observed).values(), strict=True
        ):
            for parent in (dep.asset_key.to_user_string() for dep in spec.deps):
                # A team's own parent stays at the version that the last run saw.
                name = f"{_INPUT_VERSION}/{parent}"
                tags.setdefault(name, earlier.get(name, "INITIAL"))
                tags[f"{_INPUT_EVENT}/{parent}"] = "NULL"
            metadata = describe(outcome, context) if spec.key == self.key else {}
            yield dg.AssetMaterialization(spec.key, None, metadata, tags=tags)
        yield from self.evaluations(context, outcome.check_run)

    def evaluations(self, context: Context, run: CheckRun) -> Iterator[dg.AssetCheckEvaluation]:
        """Yield the checks' results. A gate's says how its model stands now."""
        models = context.workspace.ledger.build(run.build).details.get("models", ())
        gates = {gate_check(model).name: model for model in models if run.asset == "release"}
        for result in run.results:
            passed, message, is_error = result.passed, result.message, result.blocking
            if result.check in gates and (status := champion_status(context, gates[result.check])):
                passed, message = status.state == "released", status.message
                is_error = not status.is_serving
            if spec := self.checks.get(result.check):
                severity = dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN
                yield dg.AssetCheckEvaluation(
                    spec.asset_key, spec.name, passed, description=message, severity=severity
                )


def _topological_order(specs: Sequence[dg.AssetSpec]) -> list[dg.AssetSpec]:
    by_key = {spec.key: spec for spec in specs}
    parents = {spec.key: [dep.asset_key for dep in spec.deps] for spec in specs}
    return [by_key[key] for key in TopologicalSorter(parents).static_order() if key in by_key]
