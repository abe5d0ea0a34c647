"""The schedule and the sensors. Each launches a run only if the ledger shows work to do."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from headwater.assets.adapter.names import Names
from headwater.assets.adapter.resource import failure_of
from headwater.assets.adapter.specs import StepSpecs
from headwater.assets.graph import graph_for, graph_of
from headwater.assets.steps.imported_policy import awaits_import
from headwater.errors import HeadwaterError, InputError
from headwater.notices import announce
from headwater.orchestration import triggers
from headwater.orchestration.erasure.job import ops_config
from headwater.orchestration.mirror import mirror
from headwater.orchestration.retries import next_run_key
from headwater.settings.loading import load_settings
from headwater.settings.operations import Schedule
from headwater.steps.contract import Context, open_context

MAIN_JOB = "retrain"

Tick = dg.RunRequest | dg.SkipReason

# Dagster passes this argument itself, whenever it binds resources to their jobs.
warnings.filterwarnings("ignore", "Parameter `owners` of initializer `(Sensor|Schedule)Definition")


@dataclass(frozen=True)
class Automation:
    """One project's schedule and sensors, with the two jobs that they launch."""

    folder: Path
    names: Names
    steps: Mapping[str, StepSpecs]
    retrain: Any
    erase: dg.JobDefinition

    def schedules(self, settings: Schedule) -> list[dg.ScheduleDefinition]:
        if settings.cron is None:
            return []
        try:
            schedule = dg.ScheduleDefinition(
                name=self.names.of("retraining"),
                description="Retrains at the times in `schedule.cron`, if anything has changed.",
                job=self.retrain,
                cron_schedule=settings.cron,
                execution_timezone=settings.timezone,
                execution_fn=lambda _: self._tick(triggers.anything_new),
                default_status=dg.DefaultScheduleStatus.RUNNING,
            )
        except dg.DagsterInvalidDefinitionError:
            raise InputError('Bad setting schedule.cron: write it like "0 3 * * 1".') from None
        return [schedule]

    def sensors(self) -> list[dg.SensorDefinition]:
        @self._sensor(10)
        def project_status(context: dg.SensorEvaluationContext) -> Tick:
            """Records what changed outside Dagster, so that it agrees with `headwater status`."""

            def report(project: Context) -> str:
                if not project.workspace.ledger.exists():
                    return "The project has not run yet."
                mirror(project, context.instance, self.steps, self.names)
                return "Dagster agrees with `headwater status`."

            return self._tick(report)

        @self._sensor(15, job=self.retrain)
        def new_files(context: dg.SensorEvaluationContext) -> Tick:
            """Retrains when a source has new rows, and its files are no longer being written."""
            return _retrying(context, self._tick(triggers.new_files))

        @self._sensor(30, jobs=[self.retrain, self.erase])
        def requests(context: dg.SensorEvaluationContext) -> Tick:
            """Retrains after a request or a withdrawal. With `schedule.erase`, erases too."""
            return _retrying(context, self._tick(partial(triggers.new_restrictions, context)))

        @self._sensor(3600, jobs=[self.retrain, self.erase])
        def retention(context: dg.SensorEvaluationContext) -> Tick:
            """Retrains without rows past their retention. With `schedule.erase`, erases them."""
            return _retrying(context, self._tick(partial(triggers.expired_rows, context)))

        @self._sensor(600)
        def deadlines(context: dg.SensorEvaluationContext) -> Tick:
            """Announces, once a day, the erasure requests that are nearly due or late."""
            return self._tick(partial(triggers.near_deadlines, context))

        @dg.run_failure_sensor(
            name=self.names.of("failures"),
            minimum_interval_seconds=30,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def failures(context: dg.RunFailureSensorContext) -> None:
            """Announces a failed run. One from the command line announces itself."""
            run, settings = context.dagster_run, load_settings(self.folder)
            has_ours = set(map(self.names.key, graph_for(settings))) & set(
                run.asset_selection or ()
            )
            if has_ours or run.job_name in (self.retrain.name, self.erase.name):
                error = failure_of(context.get_step_failure_events(), run.run_id)
                announce(settings, "run_failed", str(error), job=run.job_name, run=run.run_id)

        return [project_status, new_files, requests, retention, deadlines, failures]

    def _sensor(
        self, seconds: int, **targets: Any
    ) -> Callable[[Callable[..., Tick]], dg.SensorDefinition]:
        """Declare a sensor that is on by default, with its docstring as its description."""
        return lambda tick: dg.sensor(
            name=self.names.of(tick.__name__),
            minimum_interval_seconds=seconds,
            default_status=dg.DefaultSensorStatus.RUNNING,
            description=tick.__doc__,
            **targets,
        )(tick)

    def _tick(self, decide: Callable[[Context], triggers.Decision]) -> Tick:
        """Decide a tick on freshly read settings. An error becomes the reason for skipping."""
        try:
            decision = decide(context := open_context(self.folder))
        except HeadwaterError as error:
            return dg.SkipReason(str(error))
        if isinstance(decision, str):
            return dg.SkipReason(decision)
        if decision.erasures or decision.expired:
            config: Any = {"ops": ops_config(list(decision.erasures), expired=decision.expired)}
            return dg.RunRequest(decision.run_key, config, job_name=self.erase.name)
        resource = {"folder": str(self.folder), "wait_for_files": True, "as_champion": True}
        config = {"resources": {self.names.resource: {"config": resource}}}
        selection = self._assets_without_policy(context) if awaits_import(context) else None
        return dg.RunRequest(
            decision.run_key, config, job_name=self.retrain.name, asset_selection=selection
        )

    def _assets_without_policy(self, context: Context) -> list[dg.AssetKey]:
        """Select what can run. Dagster would skip all that follows a step which builds nothing."""
        runnable = self.steps.keys() & graph_of(context).keys()
        return [spec.key for name in runnable for spec in self.steps[name].assets]


def _retrying(sensor: dg.SensorEvaluationContext, tick: Tick) -> Tick:
    """Give a run request a new key if the last run for the same work was stopped."""
    if isinstance(tick, dg.RunRequest) and tick.run_key:
        with suppress(dg.DagsterInvariantViolationError):  # evaluated without an instance
            return tick.with_replaced_attrs(run_key=next_run_key(sensor.instance, tick.run_key))
    return tick
