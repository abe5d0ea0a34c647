"""Answer an access request: all that is stored about a person, and nothing about anyone else."""

from collections import defaultdict
from pathlib import Path

import polars as pl

from headwater.audit.export import record_export, require_no_erasure, write_objects
from headwater.audit.formats import as_trl
from headwater.audit.holdings import holdings
from headwater.audit.matching import rows_under, with_roles
from headwater.audit.readings import chunk_paths, stored_readings
from headwater.audit.recipients import endpoints_of
from headwater.audit.trace import registrations
from headwater.ledger.entries import Build, Export, Request
from headwater.lineage.restrictions import readers_of_rows
from headwater.records.schema import CONVERSATION, SCHEMA, Row, conform
from headwater.settings.sources import TERMS
from headwater.steps.contract import Context

ACCESS = "access request"  # the `asset` under which the ledger records the export

_WITHHELD = "The conversation is another person's, or has other people's words, so it is left out."
_NOT_STORED = "Only the row's file and line are kept. Its content is in that file."


def write_access_file(context: Context, request: Request, path: Path) -> int:
    """Write a record for each of a request's rows, and return how many there are."""
    records = access_records(context, request)
    written = write_objects(lambda: [records], path)
    if records:
        ids = pl.DataFrame({"id": [record["id"] for record in records]})
        reader = readers_of_rows(context.workspace)[0]
        record_export(context, reader, path, rows=ids, written=written, asset=ACCESS)
    return len(records)


def access_records(context: Context, request: Request, limit: int | None = None) -> list[Row]:
    require_no_erasure(context)
    entries = rows_under(context.workspace, [request]).sort("source", "time", "id")[:limit]
    ids, stored = entries["id"], _stored_rows(context, entries)
    models, exports = _models_by_row(context, ids), _exports_by_row(context, ids)
    endpoints, records = endpoints_of(context), []
    for entry in with_roles(entries, [request]).to_dicts():
        row, roles = stored.get(entry["id"]), set(entry["roles"])
        content = _contribution(row, request, roles) if row else {"note": _NOT_STORED}
        facts = {
            "roles": sorted(roles),
            **{column: entry[column] for column in ("source", "file", "line")},
            "time": entry["time"] and entry["time"].isoformat(),
            "segment": row["segment"] if row and roles != {"annotator"} else None,
            **_terms(context, entry["source"]),
            "recipients": {
                "declared": context.settings.declarations.recipients or None,
                "endpoints": endpoints,
                "exports": exports[entry["id"]],
            },
            "models": models[entry["id"]],
        }
        records.append({"id": entry["id"]} | content | facts)
    return records


def _contribution(row: Row, request: Request, roles: set[str]) -> Row:
    """Return the part of a row that is the subject's: their own words, and their own label."""
    whole = as_trl(row)
    if request.target != "subject":
        return whole
    authors = len({person["pseudonym"] for person in row["people"] if person["role"] == "author"})
    has_annotator = any(person["role"] == "annotator" for person in row["people"])
    gave_the_label = "annotator" in roles or (not has_annotator and authors <= 1)
    label = {"kind": row["kind"]} | ({"given_label": row["label"]} if gave_the_label else {})
    # A copy that was read again without the subject's id is still theirs if it names no author.
    if ("author" in roles and authors <= 1) or not (roles or authors):
        if gave_the_label:
            return whole | label
        unlabelled = row | {"kind": "chat", "label": None}
        replies = [as_trl(unlabelled | {"prompt": [], "a": row[side]})["messages"] for side in "ab"]
        prompt = as_trl(unlabelled | {"a": []})["messages"]
        return {"prompt": prompt, "replies": [reply for reply in replies if reply]} | label
    # Other people wrote some or all of it, so keep only the messages recorded as the subject's.
    turns = [turn for side in CONVERSATION for turn in row[side]]
    messages = [
        {"role": turn["role"], "content": turn["content"]}
        for turn, writer in zip(turns, row["writers"] or [], strict=False)
        if writer in request.keys and "author" in roles
    ]
    return ({"messages": messages} if messages else {}) | label | {"note": _WITHHELD}


def _stored_rows(context: Context, entries: pl.DataFrame) -> dict[str, Row]:
    """Read the rows as they came from their files, before any was filtered or minimized."""
    rows: dict[str, Row] = {}
    schema = pl.Schema({**SCHEMA, "writers": pl.List(pl.String)})
    for reading in stored_readings(context.workspace):
        names = context.directory.names_of(reading.source) if reading.source else None
        wanted = entries.filter(pl.col("source").is_in(names)) if names else entries
        for path in chunk_paths(context.workspace, reading.snapshot):
            lines = pl.scan_parquet(path, glob=False).drop("id")
            matched = lines.join(wanted.lazy().select("id", "copy_key"), on="copy_key").collect()
            rows |= {row["id"]: row for row in conform(matched, schema).to_dicts()}
    return rows


def _terms(context: Context, source: str) -> Row:
    """Return the terms that were declared for a source when it was last read."""
    for raw in context.workspace.ledger.history(Build, "raw"):
        if declared := raw.fingerprint.parameters["sources"].get(source):
            return {term: declared.get(term) for term in sorted(TERMS)}
    return dict.fromkeys(sorted(TERMS))


def _models_by_row(context: Context, ids: pl.Series) -> defaultdict[str, list[Row]]:
    """Map each row's id to the stored models that learned from it."""
    workspace, models = context.workspace, defaultdict(list)
    for holding in {(h.build.asset, h.build.version): h for h in holdings(workspace, ids)}.values():
        build = holding.build
        if build.namespace == "weights" and workspace.store.has("weights", build.version):
            registered = [f"{v['name']}/{v['version']}" for v in registrations(context, build)]
            model = {"asset": build.asset, "version": build.version, "registered": registered}
            for row_id in holding.rows["id"].unique():
                models[row_id].append(model)
    return models


def _exports_by_row(context: Context, ids: pl.Series) -> defaultdict[str, list[Row]]:
    """Map each row's id to its exports. Paths are left out, since one may name another person."""
    workspace, exports = context.workspace, defaultdict(list)
    for export in workspace.ledger.history(Export):
        exported = workspace.store.scan("tables", export.rows).select("id")
        for row_id in exported.filter(pl.col("id").is_in(ids.implode())).unique().collect()["id"]:
            exports[row_id].append({"of": export.asset, "written": f"{export.at:%Y-%m-%d}"})
    return exports
