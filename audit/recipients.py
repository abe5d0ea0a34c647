"""Find the exports and endpoints that rows have gone to, according to the ledger."""

import json
import re
from urllib.parse import urlsplit

import polars as pl

from headwater.audit import Json
from headwater.audit.deployments import standing_exports
from headwater.ledger.entries import Build, Start
from headwater.steps.contract import Context

# How a step's parameters name a model behind an endpoint. Before format 3 that was the only record.
_ENDPOINT = re.compile(r' at (https?://[^\s"]+)')


def exports_of(context: Context, ids: pl.Series) -> list[Json]:
    """List the exports that hold any of these rows, or a model that learned from them."""
    # An export has its own table of ids, since the version that it was made from may be gone.
    store, wanted = context.workspace.store, pl.col("id").is_in(ids.implode())
    return [
        {"asset": export.asset, "path": export.path, "written": f"{export.at:%Y-%m-%d}"}
        | ({"deployment": export.deployment} if export.deployment else {})
        for export in standing_exports(context.workspace)
        if store.scan("tables", export.rows).filter(wanted).head(1).collect().height
    ]


def former_servers(context: Context) -> list[str]:
    """List the MLflow servers that the project has used, besides any that it uses now."""
    servers = {start.tracking_uri for start in context.workspace.ledger.history(Start)}
    return sorted(filter(None, servers - {context.tracker.server}))


def endpoints_of(context: Context) -> list[str]:
    """List the host of every endpoint that a step could send text to, now or at any time."""
    ledger = context.workspace.ledger
    urls = [access.url for access in context.settings.language_models.values() if access.url]
    urls += [url for start in ledger.history(Start) for url in start.endpoints]
    for build in ledger.history(Build):
        urls += _ENDPOINT.findall(json.dumps(build.fingerprint.parameters))
    addresses = (urlsplit(url if "//" in url else f"//{url}").netloc for url in urls)
    return sorted({address.rpartition("@")[2] for address in addresses})  # without credentials
