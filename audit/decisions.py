"""List a step's decisions about rows, with the file and line that each row came from."""

import polars as pl

from headwater.errors import InputError
from headwater.ledger.entries import Build
from headwater.records.schema import DECISIONS, conform
from headwater.steps.contract import Context


def locate_decisions(context: Context, build: Build) -> pl.DataFrame:
    if "decisions" not in build.tables:
        raise InputError(f"{build.asset} makes no decisions about rows. Name data or a model.")
    decisions = conform(context.table(build, "decisions"), DECISIONS)
    if build.asset != "raw":
        # Lines move when a file is edited, so the newest `raw` that still has the row says where.
        raws = [context.current("raw"), context.workspace.ledger.build(build.ancestors["raw"])]
        lines = pl.concat(context.table(raw, "index").select("id", "file", "line") for raw in raws)
        decisions = decisions.drop("file", "line").join(lines.unique("id", keep="first"), on="id")
    return decisions.sort("file", "line")
