"""Find and delete the copies of the policy that `[deployment]` wrote.

`deployment.path` is a link to a hidden folder beside it. Each such folder is an `Export` in the
ledger, and a `Withdrawal` records its deletion.
"""

import shutil
from collections.abc import Container
from pathlib import Path

from headwater.hashing import digest_file
from headwater.ledger.entries import Export, Withdrawal
from headwater.notices import announce
from headwater.steps.contract import Context
from headwater.workspace.local import Workspace


def standing_exports(workspace: Workspace) -> list[Export]:
    """List the exports and the deployed copies that Headwater has not deleted, newest first."""
    withdrawn = {withdrawal.export for withdrawal in workspace.ledger.history(Withdrawal)}
    return [export for export in workspace.ledger.history(Export) if export.number not in withdrawn]


def link_at(workspace: Workspace, path: str) -> Path:
    return workspace.folder / Path(path).expanduser()


def draft_for(link: Path) -> Path:
    return link.with_name(f".{link.name}.part")


def deployed_copies(workspace: Workspace) -> dict[Path, Export]:
    """Map the folder of each deployed copy on this machine to its record.

    A relative `deployment.path` follows the project, so a copied project leaves the original's be.
    """
    folders = {
        link_at(workspace, export.deployment).with_name(Path(export.path).name): export
        for export in standing_exports(workspace)
        if export.deployment
    }
    return {folder: export for folder, export in folders.items() if folder.is_dir()}


def served_folder(link: Path) -> Path | None:
    return link.parent / link.readlink() if link.is_symlink() else None


def followed_links(workspace: Workspace) -> dict[Path, Path]:
    """Map each path that a backup tool turned from a link into a folder to what it duplicates."""

    def content(folder: Path) -> dict[Path, str]:
        files = filter(Path.is_file, folder.rglob("*"))
        return {file.relative_to(folder): digest_file(file) for file in files}

    copies = deployed_copies(workspace).items()
    links = ((link_at(workspace, copy.deployment or ""), folder) for folder, copy in copies)
    return {
        link: folder
        for link, folder in links
        if link.is_dir() and not link.is_symlink() and content(link) == content(folder)
    }


def restore_links(workspace: Workspace) -> None:
    for link, folder in followed_links(workspace).items():
        shutil.rmtree(link)
        link.symlink_to(folder.name)


def withdraw(context: Context, folder: Path, copy: Export) -> None:
    """Delete a deployed copy. If it is being served, take it down first."""
    assert copy.deployment
    if served_folder(link := link_at(context.workspace, copy.deployment)) == folder:
        link.unlink()
        announce_change(context, link, None)
    shutil.rmtree(folder)
    context.workspace.ledger.append(Withdrawal(deployment=copy.deployment, export=copy.number))


def withdraw_all_but(context: Context, clean: Container[str]) -> None:
    """Delete each deployed copy that is not of one of these versions, and any unfinished one."""
    workspace, table = context.workspace, context.settings.deployment
    restore_links(workspace)
    for folder, copy in deployed_copies(workspace).items():
        if workspace.ledger.build(copy.build).version not in clean:
            withdraw(context, folder, copy)
    paths = {export.deployment for export in workspace.ledger.history(Export)}
    for path in filter(None, paths | {table.path if table else None}):
        if (draft := draft_for(link_at(workspace, path))).exists():
            shutil.rmtree(draft)


def announce_change(context: Context, link: Path, version: str | None) -> None:
    news = f"now holds policy {version[:12]}. Reload it" if version else "is empty. Stop serving it"
    facts = {"path": str(link), "version": version}
    announce(context.settings, "deployment_changed", f"{link} {news}.", **facts)
