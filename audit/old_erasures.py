"""Keep out the people who were erased before format 3, of whom less was recorded.

Their requests have one pseudonym each, of the id as it was spelt and under its namespace, and
their rows left no fingerprints. Both are made up for while a file is read, when ids and text are
at hand: an id is tried under every namespace that its source has had, and a record is tried with
the people of the erased rows, to see if that gives one of their copy keys.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from headwater.audit.matching import rows_ever_under
from headwater.ledger.entries import SUPPRESSING, Request
from headwater.people.ids import is_placeholder, spellings
from headwater.records import Row
from headwater.steps.contract import Context


class OldErasures:
    """Those that concern one source. It is sent to the workers that read its files."""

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
                for place in (entry["line"], entry["time"]):
                    self._people[place][str(entry["people"])] = entry["people"]

    def __bool__(self) -> bool:
        return bool(self._pseudonyms or self._entries)

    def erased_as(self, record: Row) -> Iterator[dict[str, str]]:
        """Yield the `role` and the old `pseudonym` of each erased person whom a record names."""
        for named in record["named"]:
            for namespace in self._namespaces:
                for spelling in spellings(named.person):
                    if (pseudonym := self._key.pseudonym(spelling, namespace)) in self._pseudonyms:
                        yield {"role": named.role, "pseudonym": pseudonym}

    def entry_of(self, record: Row, copy_key: Callable[[Row, list[Row]], str]) -> Row | None:
        """Find the index entry of an erased row that had this record's content."""
        people, time = dict(self._people.get(record["line"], {})), record["time"]
        lacks_an_id = not all(
            any(not is_placeholder(person) for person in record[role])
            for role in ("authors", *["annotators"] * self._has_annotators(time))
        )
        if lacks_an_id or time:
            people |= self._people.get(time, {})
        flips = [record | {"label": 1 - record["label"]}] if record["label"] in (0, 1) else []
        tried = (copy_key(said, theirs) for theirs in people.values() for said in [record, *flips])
        return next(filter(None, map(self._entries.get, tried)), None)

    def _has_annotators(self, time: Any) -> bool:
        lists = self._people.get(time, {}).values()
        return any(person["role"] == "annotator" for people in lists for person in people)
