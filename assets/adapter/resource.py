"""The Dagster resource that opens a project, and errors' conversion to and from failures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import dagster as dg
from pydantic import Field, PrivateAttr

from headwater.assets.adapter.names import Names
from headwater.curation.intake.arrival import wait_until_complete
from headwater.errors import CheckError, HeadwaterError, InputError, known_cause
from headwater.lineage.overrides import with_champions_overrides
from headwater.progress import log
from headwater.settings.loading import load_settings, parse_overrides, private_part
from headwater.steps.contract import Context
from headwater.workspace.opening import open_workspace

ERASE_JOB = "erase"

_ERROR_KIND = "error"
_ERROR_KINDS = (CheckError, InputError, HeadwaterError)

_WITHHELD = "(withheld)"
_full_overrides: ContextVar[Sequence[str] | None] = ContextVar("overrides", default=None)


@contextmanager
def handing_over(overrides: Sequence[str]) -> Iterator[list[str]]:
    """Pass overrides to a run in this process, and yield a redacted copy for Dagster to store."""
    redacted = []
    for override in overrides:
        private_name = private_part(override.partition("=")[0])
        redacted.append(f"{private_name}={_WITHHELD}" if private_name else override)
    token = _full_overrides.set(overrides)
    try:
        yield redacted
    finally:
        _full_overrides.reset(token)


class ProjectResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """A Headwater project. A run holds its lock, and sees one set of settings from start to end."""

    folder: str = Field(description="The folder that holds headwater.toml.")
    overrides: list[str] = Field(
        default=[], description="Settings for this run, as `table.key=value`."
    )
    wait_for_files: bool = Field(
        default=False, description="First wait until no source file is still being written."
    )

    as_champion: bool = Field(
        default=False,
        description="Add the overrides that built the champions. `erase` always does.",
    )

    prefix: str | None = Field(default=None, description="What the assets' keys start with.")

    _context: Context = PrivateAttr()

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["ProjectResource"]:
        overrides = _full_overrides.get() or self.overrides
        if any(override.endswith(f"={_WITHHELD}") for override in overrides):
            message = "Some of this run's overrides were not stored. Repeat its command."
            raise as_failure(InputError(message))
        folder, values = Path(self.folder), parse_overrides(overrides)
        workspace = open_workspace(folder, settings := load_settings(folder, values))
        is_erasure = context.run and context.run.job_name == Names(self.prefix).of(ERASE_JOB)
        if self.as_champion or is_erasure:
            values = with_champions_overrides(workspace, given := values)
            if added := values.keys() - given.keys():
                log.info(f"As when the champion was built, --set gives {', '.join(sorted(added))}.")
                settings = load_settings(folder, values)
        if self.wait_for_files:
            wait_until_complete(workspace.folder, settings)
        with workspace.locked():
            self._context = Context(workspace, settings, overrides=values)
            yield self

    def open(self) -> Context:
        return self._context


def as_failure(error: HeadwaterError) -> dg.Failure:
    kind = next(kind for kind in _ERROR_KINDS if isinstance(error, kind))
    return dg.Failure(str(error), {_ERROR_KIND: kind.__name__}, allow_retries=False)


def failure_of(step_failures: Sequence[dg.DagsterEvent], run_id: str) -> HeadwaterError:
    """Recover the error of a failed run. Other errors' messages are hidden: they may quote rows."""
    for event in step_failures:
        if (data := event.step_failure_data.user_failure_data) and _ERROR_KIND in data.metadata:
            [kind] = [k for k in _ERROR_KINDS if k.__name__ == data.metadata[_ERROR_KIND].value]
            return kind(data.description)
    errors = (event.step_failure_data.error for event in step_failures)
    tracebacks = "".join(error.to_string() for error in errors if error)
    fallback = f"The run did not finish. `headwater ui` shows its events, as {run_id}."
    return known_cause(tracebacks, "The run") or HeadwaterError(fallback)
