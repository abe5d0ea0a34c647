"""The `deployment` step: keep a folder that holds the champion, for a server to load."""

import json
import shutil
from pathlib import Path
from typing import Any

from headwater.assets.exporting import write_policy
from headwater.audit.deployments import (
    announce_change,
    deployed_copies,
    draft_for,
    followed_links,
    link_at,
    restore_links,
    served_folder,
    withdraw,
)
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, Export
from headwater.lineage.releases import last_release, may_not_serve
from headwater.lineage.restrictions import Restrictions
from headwater.progress import log
from headwater.settings.integrations import DeploymentSettings
from headwater.steps.contract import Attempt, Context, Files, Step


class Deployment(Step):
    """The champion policy as a transformers model, at a path that changes in one step."""

    name = "deployment"
    version = 1
    group = "release"
    kinds = frozenset({"huggingface"})
    inputs = ("release",)
    stateful = True

    def __init__(self, table: DeploymentSettings) -> None:
        self._path = table.path

    def prepare(self, context: Context) -> None:
        from headwater.audit.project_inputs import require_not_input

        link = link_at(context.workspace, self._path)
        if served := served_folder(link):
            copies = (e for e in context.workspace.ledger.history(Export) if e.deployment)
            is_free = any(Path(copy.path).name == served.name for copy in copies)
        else:
            is_free = not link.exists() or (link.is_dir() and not any(link.iterdir()))
            is_free = is_free or link in followed_links(context.workspace)
        if not is_free or link.is_mount():
            raise InputError(
                f"deployment.path is {link}, which Headwater did not write. It must become a link,"
                " so name a path that does not exist yet, such as one inside that folder."
            )
        require_not_input(context, link, ignoring="deployment")

    def parameters(self, context: Context) -> dict[str, Any]:
        champion = _champion(context)
        return {"path": self._path, "champion": champion and champion.version}

    def is_in_place(self, context: Context) -> bool:
        champion = _champion(context)
        return self._served_version(context) == (champion and champion.version)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        self.update(context)
        state = self.parameters(context)
        (attempt.folder / "deployment.json").write_text(json.dumps(state, indent=2))
        return Files("documents", digest([self.name, state]), details={"deployment": state})

    def update(self, context: Context) -> None:
        """Serve the champion, or nothing if there is none. The caller holds the project's lock.

        The copy that it replaces stays until the next change, since a server may be loading it.
        """
        workspace, link = context.workspace, link_at(context.workspace, self._path)
        restore_links(workspace)
        champion, previous = _champion(context), served_folder(link)
        is_due = not self.is_in_place(context)
        if champion and is_due:
            _point(link, self._write_copy(context, champion, link))
            log.info(f"{link} now holds policy {champion.version[:12]}.")
            announce_change(context, link, champion.version)
        restrictions = Restrictions.in_force(workspace, context.settings)
        for folder, copy in deployed_copies(workspace).items():
            is_old = is_due and folder not in (previous, served_folder(link))
            is_tainted = restrictions.tainted_rows(workspace, workspace.ledger.build(copy.build))
            if copy.deployment == self._path and (is_old or is_tainted or not champion):
                withdraw(context, folder, copy)

    def _served_version(self, context: Context) -> str | None:
        served = served_folder(link_at(context.workspace, self._path))
        copy = served and deployed_copies(context.workspace).get(served)
        return context.workspace.ledger.build(copy.build).version if copy else None

    def _write_copy(self, context: Context, champion: Build, link: Path) -> Path:
        """Write a folder beside the link. Whoever may read their parent may read it."""
        from headwater.audit.export import record_export

        if not link.parent.exists():
            link.parent.mkdir(0o700, parents=True)
            (link.parent / ".gitignore").write_text("*\n")
        shutil.rmtree(draft := draft_for(link), ignore_errors=True)
        draft.mkdir(0o700)
        identity, mode = write_policy(context, champion, draft), link.parent.stat().st_mode
        for path in [draft, *draft.rglob("*")]:
            path.chmod(mode & (0o755 if path.is_dir() else 0o644))
        folder = link.with_name(f".{link.name}-{context.workspace.ledger.hashes()[-1][:12]}")
        record_export(context, champion, folder, identity, deployment=self._path)
        return context.workspace.store.move_out(draft, folder)


def _champion(context: Context) -> Build | None:
    """Return the policy's champion, unless it may not serve."""
    release = last_release(context.workspace, context.settings, "policy")
    champion = release and release.champion
    if not champion or may_not_serve(context.workspace, context.settings, champion):
        return None
    return context.workspace.ledger.build(champion.build)


def _point(link: Path, folder: Path) -> None:
    """Replace a link atomically. It is relative, so it also works where its parent is mounted."""
    if link.is_dir() and not link.is_symlink():
        link.rmdir()
    (new := link.with_name(f".{link.name}.link")).unlink(missing_ok=True)
    new.symlink_to(folder.name)
    new.replace(link)
