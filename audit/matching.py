"""Which rows a request covers, in everything that the project has ever read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from headwater.hashing import digest
from headwater.ledger.entries import Build, Receipt, Request
from headwater.mentions import find_mentions
from headwater.records import CONVERSATION
from headwater.restrictions import covered_by, readers_of_rows
from headwater.workspace import Workspace

_PEOPLE_SETTINGS = ("subject_field", "annotator_field", "namespace")
_PLACE = pl.Schema(
    dict.fromkeys(["id", "source", "copy_key", "file"], pl.String()) | {"line": pl.Int64()}
)


def people_settings(source: dict[str, object]) -> str:
    return digest([source.get(name) for name in _PEOPLE_SETTINGS])


def rows_ever_under(workspace: Workspace, requests: Sequence[Request]) -> pl.DataFrame:
    """Their entries in every index there has been, each with the last place where it stood."""
    indexes = dict.fromkeys(build.tables["index"] for build in readers_of_rows(workspace))
    found = [workspace.store.scan("tables", name).filter(covered_by(requests)) for name in indexes]
    if not found:
        return _PLACE.to_frame()
    return pl.concat(found).unique("id", keep="first").sort("file", "line", "id").collect()


def rows_under(workspace: Workspace, requests: Sequence[Request]) -> pl.DataFrame:
    """The same, without the rows that an earlier erasure had already removed."""
    own, done = {request.topic for request in requests}, set[str]()
    for receipt in reversed(list(workspace.ledger.history(Receipt))):
        if not own.isdisjoint(receipt.requests):
            break
        done.update(receipt.requests)
    earlier = [request for request in workspace.ledger.requests() if request.topic in done]
    rows = rows_ever_under(workspace, requests)
    return rows.filter(~covered_by(earlier)) if rows.height else rows


def count_each(workspace: Workspace, requests: Sequence[Request]) -> list[int]:
    """How many rows are under each request by itself, from one pass over the indexes."""
    rows, counts = rows_ever_under(workspace, requests), dict[str, int]()
    known = {request.topic: request for request in [*workspace.ledger.requests(), *requests]}
    batches = [receipt.requests for receipt in workspace.ledger.history(Receipt)][::-1]
    for batch in [*batches, [request.topic for request in requests]] if rows.height else []:
        for topic in set(batch) - counts.keys():
            counts[topic] = rows.filter(covered_by([known[topic]])).height
        rows = rows.filter(~covered_by(known[topic] for topic in batch))
    return [counts.get(request.topic, 0) for request in requests]


def with_copies(workspace: Workspace, request: Request, phrase: str | None = None) -> Request:
    """Add the stored rows that the index could not lead to."""
    found: Iterator[str] = iter(())
    if request.target == "mention":
        found = _mentioning(workspace, request, phrase)
    elif request.target in ("subject", "row"):
        found = _read_otherwise(workspace, request)
    return request.model_copy(update={"copies": sorted({*request.copies, *found})})


def _mentioning(workspace: Workspace, request: Request, phrase: str | None) -> Iterator[str]:
    for name in workspace.store.names("snapshots"):
        for path in sorted(workspace.store.folder("snapshots", name).glob("*.parquet")):
            lines = pl.read_parquet(path, glob=False)
            found = find_mentions(lines, request.keys, workspace.key, phrase)
            yield from lines["copy_key"].filter(found)


def _read_otherwise(workspace: Workspace, request: Request) -> Iterator[str]:
    """The same records, as they were read when the source's people were declared differently.

    They had other ids then, and perhaps no people, so only their text shows them to be the same.
    """
    store, current = workspace.store, workspace.ledger.current("raw")
    in_use = {file["snapshot"] for file in current.details["files"]} if current else set()
    readings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for raw in workspace.ledger.history(Build, "raw"):
        for file in raw.details["files"]:
            if store.has("snapshots", file["snapshot"]):
                how = people_settings(raw.recipe.parameters["sources"][file["source"]])
                readings[file["source"]][how].add(file["snapshot"])
    for ways in readings.values():
        for how, names in ways.items():
            others = {name for other in ways if other != how for name in ways[other]} - names
            theirs = pl.concat((store.scan("snapshots", n) for n in names), how="diagonal").filter(
                covered_by([request])
            )
            for name in others:
                # Rows in use may be other people's votes on the same text, so the line must agree.
                same = [*CONVERSATION, *["line"] * (name in in_use)]
                lines = store.scan("snapshots", name).join(theirs, on=same, how="semi")
                yield from lines.select("copy_key").collect().to_series()
