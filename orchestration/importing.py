"""Make a checkpoint from another trainer the current policy, for `Project.import_policy`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headwater.assets.graph import graph_for, require_known
from headwater.assets.steps.imported_policy import PolicyImport
from headwater.audit.outside_models import imported_policy
from headwater.errors import InputError
from headwater.hashing import digest_file
from headwater.ledger.entries import Export, Import
from headwater.orchestration.running import run_assets
from headwater.orchestration.views import describe_build
from headwater.steps.contract import Context
from headwater.steps.runner import run_step

Json = dict[str, Any]


def import_policy(
    context: Context, folder: Path, trained_on: Path, overrides: Mapping[str, Any]
) -> Json:
    workspace = context.workspace
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that the trainer saved.")
    if workspace.ledger.requests("erasing"):
        raise InputError("An erasure was interrupted. Complete it first, with `headwater erase`.")
    step = PolicyImport(folder, _find_export(context, trained_on))
    require_known(graph := graph_for(context.settings, step), "policy")
    with workspace.locked():
        run_assets(context, ["relabelled"], overrides)  # it knows which rows are held out now
        outcome = run_step(step, graph, context)
        if error := outcome.error:
            raise error
        workspace.ledger.append(Import(build=outcome.build.number))
    return describe_build(context, outcome.build)


def stop_importing(context: Context) -> Json:
    with context.workspace.locked():
        if not (build := imported_policy(context.workspace)):
            raise InputError("The policy is not an imported one, so there is nothing to stop.")
        context.workspace.ledger.append(Import(build=None))
    return {"version": build.version}


def _find_export(context: Context, path: Path) -> Export:
    """Find an export of rows by its content or, if the file is gone, by where it was written."""
    ledger = context.workspace.ledger
    sources = ((export, ledger.build(export.build)) for export in ledger.history(Export))
    exports = [e for e, build in sources if build.namespace == "rows" and build.asset == e.asset]
    if path.is_file():
        sha256 = digest_file(path)
        matches = [export for export in exports if export.sha256 == sha256]
    else:
        matches = [export for export in exports if Path(export.path).resolve() == path.resolve()]
    if len({export.sha256 for export in matches}) == 1:
        return matches[0]
    if matches:
        raise InputError(f"Several exports were written to {path}. Restore the one that was used.")
    raise InputError(
        f"{path} is not a file of rows as `headwater export` wrote it in this project, so its rows"
        " are not known. Name the unchanged export, even if the trainer read only part of it."
    )
