"""The resource through which assets reach their project."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from pydantic import Field, PrivateAttr

from headwater.errors import CheckError, HeadwaterError, InputError
from headwater.settings.loading import load_settings, parse_overrides
from headwater.steps.contract import Context
from headwater.tracking import follow_move
from headwater.workspace import Workspace

ERROR_KIND = "error"
ERROR_KINDS = (CheckError, InputError, HeadwaterError)


class ProjectResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """A Headwater project. A run holds its lock, and sees one set of settings from start to end."""

    folder: str = Field(description="The folder that holds headwater.toml.")
    overrides: list[str] = Field(
        default=[], description="Settings for this run, as `table.key=value`."
    )

    _context: Context = PrivateAttr()

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator["ProjectResource"]:
        settings = load_settings(Path(self.folder), parse_overrides(self.overrides))
        workspace = Workspace(Path(self.folder))
        with workspace.locked():
            follow_move(workspace)
            self._context = Context(workspace, settings)
            yield self

    def open(self) -> Context:
        return self._context


def as_failure(error: HeadwaterError) -> dg.Failure:
    kind = next(kind for kind in ERROR_KINDS if isinstance(error, kind))
    return dg.Failure(str(error), {ERROR_KIND: kind.__name__}, allow_retries=False)
