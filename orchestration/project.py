"""A project, and everything that can be done with one. The command line is a thin layer on this."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headwater.continuity import start_lock
from headwater.orchestration.api.auditing import Auditing
from headwater.orchestration.api.base import StrPath
from headwater.orchestration.api.building import Building
from headwater.orchestration.api.privacy import Privacy
from headwater.orchestration.api.releasing import Releasing
from headwater.orchestration.api.scoring import Scoring
from headwater.orchestration.api.trying import Trying
from headwater.paths import require_usable_path

if TYPE_CHECKING:
    from dagster import Definitions


class Project(Trying, Building, Releasing, Privacy, Auditing, Scoring):
    """A folder with a headwater.toml. Methods return what the command of the same name prints
    under `--json`, and raise `HeadwaterError` where it would exit with 1 or 2.
    """

    @classmethod
    def init(cls, folder: StrPath = ".", *, name: str | None = None) -> Project:
        """Start a project with commented settings and a .gitignore that keeps data out of git."""
        from headwater.orchestration.scaffold import write_gitignore, write_settings

        project = cls(folder)
        require_usable_path(project.folder)
        write_settings(project.folder, name)
        write_gitignore(project.folder)
        start_lock(project.folder)
        return project

    @classmethod
    def demo(cls, folder: StrPath = "headwater-demo") -> Project:
        """Write a project of generated support-desk feedback, ready to run."""
        from headwater.orchestration.demo.project import write_demo
        from headwater.orchestration.scaffold import write_gitignore

        project = cls(folder)
        require_usable_path(project.folder)
        write_demo(project.folder)
        write_gitignore(project.folder)
        return project

    def add(self, *files: StrPath, name: str, **settings: Any) -> None:
        """Declare a source, or add files to one. `settings` are those of `[sources.NAME]`."""
        from headwater.orchestration.scaffold import add_source

        require_usable_path(self.folder)
        add_source(self.folder, name, [str(file) for file in files], settings)

    def ui(self, *, port: int = 3000, mlflow_port: int = 5000) -> None:
        """Run Dagster, its daemon and MLflow on loopback, until interrupted.

        It prints a link with the token that both ask for. `HEADWATER_CONSOLE_TOKEN` sets the token.
        """
        from headwater.orchestration.servers import serve

        serve(self._context(), port, mlflow_port)

    def definitions(self) -> Definitions:
        """The graph, to mount in a Dagster deployment of your own."""
        from headwater.orchestration.definitions import build_definitions

        return build_definitions(self.folder)
