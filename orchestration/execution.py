"""Run a job in this process, as a run in the project's own Dagster instance."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
import yaml

from headwater.assets.adapter.names import Names
from headwater.assets.adapter.resource import ERASE_JOB, failure_of, handing_over
from headwater.assets.adapter.specs import StepSpecs
from headwater.assets.graph import graph_for
from headwater.errors import InputError, explained
from headwater.ledger.entries import ErasureMethod
from headwater.notices import announce
from headwater.orchestration.automation import MAIN_JOB
from headwater.orchestration.definitions import build_definitions
from headwater.orchestration.erasure.job import ops_config
from headwater.orchestration.mirror import mirror
from headwater.settings.loading import format_overrides
from headwater.steps.contract import Context, open_context
from headwater.storage.paths import is_plain
from headwater.storage.store import replacing
from headwater.workspace.local import Workspace

Overrides = Mapping[str, object]

_INSTANCE = Path(__file__).with_name("dagster.yaml")


def open_instance(workspace: Workspace) -> dg.DagsterInstance:
    """Open the project's Dagster instance, creating its files on first use."""
    workspace.require_writable()
    _make_dagster_home(workspace)
    if not (config := workspace.dagster_home / "dagster.yaml").exists():
        with replacing(config) as draft:
            draft.write_text(_INSTANCE.read_text())
    if url := workspace.dagster_database:
        values, storage = yaml.safe_load(config.read_text()), {"postgres": {"postgres_url": url}}
        if values.get("storage") != storage:
            with replacing(config) as draft:
                draft.write_text(yaml.safe_dump(values | {"storage": storage}))
    instance = dg.DagsterInstance.from_config(str(workspace.dagster_home))
    if not instance.get_python_log_dagster_handler_config():
        # Dagster looks for log handlers with `dictConfig`, which closes the calling program's.
        instance.get_yaml_python_handlers = list  # type: ignore[method-assign]
    return instance


def materialize(context: Context, assets: Sequence[str], overrides: Overrides) -> None:
    """Bring these assets and all that they need up to date, or raise the first step's error."""
    definitions = build_definitions(context.workspace.folder, context)
    selection = dg.AssetSelection.assets(*assets).upstream()
    keys = list(selection.materializable().resolve(definitions.resolve_asset_graph()))
    _execute(context, definitions.resolve_job_def(MAIN_JOB), overrides, assets=keys)


def run_erasure(
    context: Context, request_ids: list[str], method: ErasureMethod | None, overrides: Overrides
) -> None:
    job = build_definitions(context.workspace.folder, context).resolve_job_def(ERASE_JOB)
    _execute(context, job, overrides, ops_config(request_ids, method))


def report_status(workspace: Workspace) -> None:
    """Bring the project's own Dagster instance in line with the ledger and the settings' file."""
    context, names = open_context(workspace.folder), Names()
    steps = {name: StepSpecs(step, names) for name, step in graph_for(context.settings).items()}
    with open_instance(workspace) as instance:
        mirror(context, instance, steps, names)


def _make_dagster_home(workspace: Workspace) -> None:
    """Create Dagster's folder, and a link to it if Dagster would misread its path."""
    folder, home = workspace.dagster_folder, workspace.dagster_home
    if not is_plain(home):
        raise InputError(
            f"Dagster misreads the paths of both {folder} and {home.parent}. Set XDG_CACHE_HOME to"
            " a folder whose path has none of [ * and ?."
        )
    folder.mkdir(exist_ok=True)
    if home != folder:
        home.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            home.symlink_to(folder)


def _execute(
    context: Context,
    job: dg.JobDefinition,
    overrides: Overrides,
    ops: Mapping[str, object] | None = None,
    assets: Sequence[dg.AssetKey] | None = None,
) -> None:
    assignments = format_overrides(overrides)
    with (
        explained("The run"),
        _keeping_termination_handler(),
        open_instance(context.workspace) as instance,
        handing_over(assignments) as shown,
    ):
        config = {"folder": str(context.workspace.folder), "overrides": shown}
        result = job.execute_in_process(
            run_config={
                "ops": ops or {},
                "resources": {"headwater": {"config": config}},
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            },
            instance=instance,
            asset_selection=assets,
            raise_on_error=False,
        )
    failures = result.get_step_failure_events()
    if any("Interrupt" in str(e.cls_name) for f in failures if (e := f.step_failure_data.error)):
        raise KeyboardInterrupt
    if not result.success:
        error = failure_of(failures, result.run_id)
        announce(context.settings, "run_failed", str(error), job=job.name, run=result.run_id)
        raise error


@contextmanager
def _keeping_termination_handler() -> Iterator[None]:
    """Restore the SIGTERM handler, which Dagster replaces for a run and does not put back."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
