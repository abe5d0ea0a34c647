"""Answer an access request: all that is stored about a person, and nothing about anyone else."""

from pathlib import Path
from typing import Any

import polars as pl

from headwater.audit.export import record_export, require_no_erasure, write_objects
from headwater.audit.formats import as_trl
from headwater.audit.holdings import holdings
from headwater.audit.matching import rows_under, with_roles
from headwater.audit.readings import stored_readings
from headwater.audit.recipients import endpoints_of
from headwater.audit.trace import registry_places
from headwater.ledger.entries import Build, Export, Request
from headwater.lineage.restrictions import readers_of_rows
from headwater.records.schema import CONVERSATION, SCHEMA, Row, conform
from headwater.settings.schema import TERMS
from headwater.steps.contract import Context

ACCESS = "access request"  # the topic of its export in the ledger

_WITHHELD = "The conversation is another person's, or has other people's words, so it is left out."
_NOT_STORED = "Only its place is kept. Its content is in the file."


def write_access_file(context: Context, request: Request, path: Path) -> int:
    """Write a record for each of a request's rows, and return how many there are."""
    require_no_erasure(context)
    entries = rows_under(context.workspace, [request])
    stored, reached = _stored_rows(context, entries), _reached(context, entries["id"])
    endpoints, records = endpoints_of(context), []
    for entry in with_roles(entries, [request]).sort("source", "time", "id").to_dicts():
        row, terms = stored.get(entry["id"]), _terms(context, entry["source"])
        roles = set(entry["roles"])
        said = _contribution(row, request, roles) if row else {"note": _NOT_STORED}
        facts = {
            "roles": sorted(roles),
            "source": entry["source"],
            "file": entry["file"],
            "line": entry["line"],
            "time": entry["time"] and entry["time"].isoformat(),
            "segment": row["segment"] if row and roles != {"annotator"} else None,
            **terms,
            "recipients": {
                "declared": context.settings.declarations.recipients or None,
                "endpoints": endpoints,
                "exports": reached["exports"].get(entry["id"], []),
            },
            "models": reached["models"].get(entry["id"], []),
        }
        records.append({"id": entry["id"]} | said | facts)
    written = write_objects(records, path)
    if records:
        reader = readers_of_rows(context.workspace)[0]
        record_export(
            context, reader, path, rows=entries.select("id"), written=written, asset=ACCESS
        )
    return len(records)


def _contribution(row: Row, request: Request, roles: set[str]) -> Row:
    """Return the part of a row that is the subject's: their own words, and their own label."""
    whole = as_trl(row)
    if request.target != "subject":
        return whole
    people = {(p["role"], p["pseudonym"]) for p in row["people"]}
    authors, annotators = (
        sum(role == wanted for role, _ in people) for wanted in ("author", "annotator")
    )
    gave_the_label = "annotator" in roles or (not annotators and authors <= 1)
    label = (
        {"kind": row["kind"], "given_label": row["label"]}
        if gave_the_label
        else {"kind": row["kind"]}
    )
    # A row that came again without their id is theirs if it names no author.
    if ("author" in roles and authors <= 1) or not (roles or authors):
        if gave_the_label:
            return whole | label
        unlabelled = row | {"kind": "chat", "label": None}
        replies = [as_trl(unlabelled | {"prompt": [], "a": row[side]})["messages"] for side in "ab"]
        prompt = as_trl(unlabelled | {"a": []})["messages"]
        return {"prompt": prompt, "replies": [reply for reply in replies if reply]} | label
    # Several people wrote it. A message is theirs if its writer is recorded, and is them.
    turns = [turn for side in CONVERSATION for turn in row[side]]
    writers = row["writers"] or []
    theirs = [
        {"role": turn["role"], "content": turn["content"]}
        for turn, writer in zip(turns, writers, strict=False)
        if writer in request.keys and "author" in roles
    ]
    return ({"messages": theirs} if theirs else {}) | label | {"note": _WITHHELD}


def _stored_rows(context: Context, entries: pl.DataFrame) -> dict[str, Row]:
    """Read the rows as they came from their files, before any was filtered or minimized."""
    store, rows = context.workspace.store, dict[str, Row]()
    schema = pl.Schema({**SCHEMA, "writers": pl.List(pl.String)})
    for reading in stored_readings(context.workspace):
        names = context.directory.names_of(reading.source) if reading.source else None
        wanted = entries.filter(pl.col("source").is_in(names)) if names else entries
        for piece in sorted(store.folder("snapshots", reading.snapshot).glob("*.parquet")):
            lines = pl.scan_parquet(piece, glob=False).drop("id")
            found = lines.join(wanted.lazy().select("id", "copy_key"), on="copy_key").collect()
            rows |= {row["id"]: row for row in conform(found, schema).to_dicts()}
    return rows


def _terms(context: Context, source: str) -> Row:
    """Return the terms that were declared for a source when it was last read."""
    declared = (
        raw.fingerprint.parameters["sources"].get(source)
        for raw in context.workspace.ledger.history(Build, "raw")
    )
    terms: Row = next(filter(None, declared), {})
    return {term: terms.get(term) for term in sorted(TERMS)}


def _reached(context: Context, ids: pl.Series) -> dict[str, dict[str, list[Any]]]:
    """List the stored `models` and the `exports` that each row has reached, by its id."""
    workspace, models, exports = context.workspace, dict[str, list[Any]](), dict[str, list[Any]]()
    for holding in {(h.build.asset, h.build.version): h for h in holdings(workspace, ids)}.values():
        build = holding.build
        if build.namespace == "weights" and workspace.store.has("weights", build.version):
            registered = [f"{p['name']}/{p['version']}" for p in registry_places(context, build)]
            model = {"asset": build.asset, "version": build.version, "registered": registered}
            for row in holding.rows["id"].unique():
                models.setdefault(row, []).append(model)
    for export in workspace.ledger.history(Export):
        listed = workspace.store.scan("tables", export.rows).filter(
            pl.col("id").is_in(ids.implode())
        )
        # Without its path, which may name a colleague or another person who asked.
        for row in listed.select("id").unique().collect()["id"]:
            exports.setdefault(row, []).append(
                {"of": export.asset, "written": f"{export.at:%Y-%m-%d}"}
            )
    return {"models": models, "exports": exports}
