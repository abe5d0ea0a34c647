"""Who has been given rows, or models that learned from them, according to the ledger."""

import json
import re
from typing import Any
from urllib.parse import urlsplit

import polars as pl

from headwater.ledger.entries import Build, Export, Start
from headwater.steps.contract import Context

# How a step's parameters name a model behind an endpoint. Before format 3 that was the only record.
_ENDPOINT = re.compile(r' at (https?://[^\s"]+)')


def exports_of(context: Context, ids: pl.Series) -> list[dict[str, Any]]:
    """Each export lists its rows, since the version that it was made from may be long gone."""
    store, wanted = context.workspace.store, pl.col("id").is_in(ids.implode())
    return [
        {"asset": export.asset, "path": export.path, "written": f"{export.at:%Y-%m-%d}"}
        for export in context.workspace.ledger.history(Export)
        if store.scan("tables", export.rows).filter(wanted).head(1).collect().height
    ]


def endpoints_of(context: Context) -> list[str]:
    """List the host of every endpoint that a step could send text to, now or at any time."""
    ledger = context.workspace.ledger
    urls = [access.url for access in context.settings.language_models.values() if access.url]
    urls += [url for start in ledger.history(Start) for url in start.endpoints]
    for build in ledger.history(Build):
        urls += _ENDPOINT.findall(json.dumps(build.fingerprint.parameters))
    return sorted(
        {urlsplit(url if "//" in url else f"//{url}").netloc.rpartition("@")[2] for url in urls}
    )
