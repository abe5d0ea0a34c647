"""The resource through which assets reach their project."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import dagster as dg
from pydantic import Field, PrivateAttr

from headwater.curation.intake.arrival import wait_until_complete
from headwater.errors import CheckError, HeadwaterError, InputError, known_cause
from headwater.settings.loading import load_settings, parse_overrides, private_part
from headwater.steps.contract import Context
from headwater.workspace.opening import open_workspace

_ERROR_KIND = "error"
_ERROR_KINDS = (CheckError, InputError, HeadwaterError)

_WITHHELD = "(withheld)"
_given: ContextVar[Sequence[str] | None] = ContextVar("overrides", default=None)


@contextmanager
def handing_over(overrides: Sequence[str]) -> Iterator[list[str]]:
    """For a run in this process. It yields what may go in the config, which Dagster keeps."""
    token = _given.set(overrides)
    try:
        private = (private_part(override.partition("=")[0]) for override in overrides)
        yield [
            f"{name}={_WITHHELD}" if name else override
            for name, override in zip(private, overrides, strict=True)
        ]
    finally:
        _given.reset(token)


class ProjectResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """A Headwater project. A run holds its lock, and sees one set of settings from start to end."""

    folder: str = Field(description="The folder that holds headwater.toml.")
    overrides: list[str] = Field(
        default=[], description="Settings for this run, as `table.key=value`."
    )
    wait_for_files: bool = Field(
        default=False, description="First wait until no source file is still being written."
    )

    _context: Context = PrivateAttr()

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["ProjectResource"]:
        overrides = _given.get() or self.overrides
        if any(own.endswith(f"={_WITHHELD}") for own in overrides):
            raise as_failure(
                InputError("Some of this run's overrides were not stored. Repeat its command.")
            )
        settings = load_settings(Path(self.folder), parse_overrides(overrides))
        workspace = open_workspace(Path(self.folder), settings)
        if self.wait_for_files:
            wait_until_complete(workspace.folder, settings)
        with workspace.locked():
            self._context = Context(workspace, settings)
            yield self

    def open(self) -> Context:
        return self._context


def as_failure(error: HeadwaterError) -> dg.Failure:
    kind = next(kind for kind in _ERROR_KINDS if isinstance(error, kind))
    return dg.Failure(str(error), {_ERROR_KIND: kind.__name__}, allow_retries=False)


def failure_of(step_failures: Sequence[dg.DagsterEvent], run_id: str) -> HeadwaterError:
    """The inverse. Only Headwater's own messages are known to quote no row."""
    for event in step_failures:
        if (data := event.step_failure_data.user_failure_data) and _ERROR_KIND in data.metadata:
            [kind] = [k for k in _ERROR_KINDS if k.__name__ == data.metadata[_ERROR_KIND].value]
            return kind(data.description)
    errors = (event.step_failure_data.error for event in step_failures)
    return known_cause(
        "".join(own.to_string() for own in errors if own), "The run"
    ) or HeadwaterError(f"The run did not finish. `headwater ui` shows its events, as {run_id}.")
