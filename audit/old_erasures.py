"""Keep out the people who were erased before storage format 3, which records more about them.

Their requests have one pseudonym each, of the id as it was spelt and under its namespace, and their
rows left no fingerprints. So they are matched while a file is read, when its ids and text are
available: an id is tried in its usual spellings and under every namespace that its source has had,
and a record is tried with the people of the erased rows, to see if that gives their copy keys.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any

import polars as pl

from headwater.audit.matching import rows_ever_under
from headwater.audit.readings import FIELDS_FILE, scan_lines
from headwater.ledger.entries import SUPPRESSING, Request
from headwater.people.ids import canonical_id, is_email, is_placeholder, spellings
from headwater.people.index import names_nobody
from headwater.records.schema import Row
from headwater.steps.contract import Context
from headwater.workspace.local import Workspace

_MAX_PADDED_DIGITS = 12


class OldErasures:
    """The erasures from before format 3 that concern one source. It is sent to the workers."""

    def __init__(self, context: Context, source: str) -> None:
        workspace, directory = context.workspace, context.directory
        self.requests: list[Request] = [
            request
            for request in workspace.ledger.requests(*SUPPRESSING)
            if request.target in ("subject", "row") and request.scopes is None
        ]
        self._key, self._namespaces = workspace.key, directory.namespaces(source)
        self._pseudonyms = {key for r in self.requests if r.target == "subject" for key in r.keys}
        self._entries: dict[str, Row] = {}  # by copy key
        self._people: dict[Any, dict[str, list[Row]]] = defaultdict(dict)  # by line, and by time
        names = directory.names_of(source)
        for entry in rows_ever_under(workspace, self.requests).to_dicts() if self.requests else ():
            if entry["source"] in names and entry["content"] is None:
                self._entries[entry["copy_key"]] = entry
                for line_or_time in (entry["line"], entry["time"]):
                    self._people[line_or_time][str(entry["people"])] = entry["people"]

    def __bool__(self) -> bool:
        return bool(self._pseudonyms or self._entries)

    def erased_as(self, record: Row) -> Iterator[dict[str, str]]:
        """Yield the `role` and the old `pseudonym` of each erased person whom a record names."""
        for named in record["named"]:
            for pseudonym in self._erased_among(_spellings_and_cases(named.person)):
                yield {"role": named.role, "pseudonym": pseudonym}

    def has_lost_zeros(self, record: Row) -> bool:
        """Whether a record has an erased id without its leading zeros."""
        numbers = filter(str.isdigit, (canonical_id(named.person) for named in record["named"]))
        widths = range(1, _MAX_PADDED_DIGITS + 1)
        padded = (id_.zfill(width) for id_ in numbers for width in widths if width > len(id_))
        return bool(self._erased_among(padded))

    def entry_of(self, record: Row, copy_key: Callable[[Row, list[Row]], str]) -> Row | None:
        """Find the index entry of an erased row that had this record's content."""
        candidates, time = dict(self._people.get(record["line"], {})), record["time"]
        roles = ["authors", "annotators"] if self._has_annotators(time) else ["authors"]
        lacks_an_id = any(all(map(is_placeholder, record[role])) for role in roles)
        if lacks_an_id or time:
            candidates |= self._people.get(time, {})
        flips = [record | {"label": 1 - record["label"]}] if record["label"] in (0, 1) else []
        keys = (copy_key(row, people) for people in candidates.values() for row in [record, *flips])
        return next(filter(None, map(self._entries.get, keys)), None)

    def _erased_among(self, ids: Iterable[str]) -> set[str]:
        tried = (self._key.pseudonym(person, name) for person in ids for name in self._namespaces)
        return self._pseudonyms.intersection(tried)

    def _has_annotators(self, time: Any) -> bool:
        lists = self._people.get(time, {}).values()
        return any(person["role"] == "annotator" for people in lists for person in people)


def _spellings_and_cases(person: str) -> list[str]:
    """List an id's usual spellings and, for an email, those with any of its words capitalized."""
    words = re.split(r"(?<=[\W_])", person.lower(), maxsplit=4) if is_email(person) else []
    capitalized = product(*((word, word.capitalize()) for word in words))
    return [*spellings(person), *map("".join, capitalized if words else ())]


def old_reading(workspace: Workspace, snapshot: str | None) -> pl.DataFrame | None:
    """Read a file's last snapshot, if it is from before format 3 and has suppressed lines."""
    if not (snapshot and workspace.store.is_intact("snapshots", snapshot)):
        return None
    folder = workspace.store.path("snapshots", snapshot)
    if (folder / FIELDS_FILE).exists():
        return None
    chunks = (scan_lines(path, workspace.key) for path in folder.glob("*.parquet"))
    lines = pl.concat(chunks).select("line", "content", "problem").collect()
    return lines if (lines["problem"] == "suppressed").any() else None


def blanked_since(old: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Select the records without an id on lines that `old` suppressed, if no line has moved.

    A row that was suppressed as it arrived left nothing but its line's number.
    """
    nearby = old.filter(pl.col("line").is_in(records["line"].implode())).drop_nulls("content")
    has_moved = nearby.join(records, on=["line", "content"], how="anti").height
    suppressed = old.filter(problem="suppressed")["line"].implode()
    blanked = pl.col("line").is_in(suppressed) & pl.col("content").is_not_null() & names_nobody()
    return records.filter(blanked) if 2 * has_moved < nearby.height else records.clear()


def of_newcomers(records: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """Select the records with an id that no `known` record has. A known 7 is not an erased 007."""
    ids = pl.col("identities").list.eval(pl.element().struct.field("pseudonym"))
    people = known.select(ids.explode().drop_nulls().unique()).to_series().implode()
    is_new = ids.list.eval(~pl.element().is_in(people)).list.any()
    return records.filter(is_new, pl.col("content").is_not_null())
