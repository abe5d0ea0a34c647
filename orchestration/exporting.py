"""Write an asset's rows to a file, or a policy to a folder, and record that in the ledger."""

from pathlib import Path

from headwater.assets.graph import graph_for
from headwater.audit.export import export_rows, record_export, require_no_erasure, require_writable
from headwater.errors import InputError
from headwater.orchestration.policies import export_policy, names_a_model
from headwater.orchestration.views import find_build
from headwater.progress import log
from headwater.steps.contract import Context
from headwater.steps.freshness import require_sound


def export_asset(context: Context, asset: str, path: Path, format: str | None, force: bool) -> int:
    """Return the number of rows written, which is 0 for a policy."""
    context.workspace.require_writable()  # or the export would go unrecorded
    if names_a_model(context, asset):
        export_policy(context, asset, path, force)
        return 0
    require_no_erasure(context)
    build = find_build(context, asset, latest=False)
    if build.namespace != "rows":
        raise InputError(f"{asset} holds no rows. `headwater show {asset}` gives its path.")
    require_sound(graph_for(context.settings), context, (asset,), f"export {asset}", checks=False)
    require_writable(context, path, force)
    rows = context.rows(build)
    written = export_rows(rows, path, format)
    record_export(context, build, path, written=written)
    if written.count < rows.height:
        log.warning(f"Left out {rows.height - written.count:,} rows that this format cannot hold.")
    return written.count
