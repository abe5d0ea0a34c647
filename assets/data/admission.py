"""Keep erased rows out of a file's records as they are read, before any reaches the disk.

A worker screens each batch for the ids and mentions under request. The run then looks for the
content of erased rows, whose fingerprints may be too many to send with every batch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from headwater.audit.old_erasures import OldErasures, blanked_since, of_newcomers, old_reading
from headwater.audit.recognition import Recognizer, erased_rows, with_holders
from headwater.audit.suppression import emptied, under_request
from headwater.curation.intake.reading import Reader
from headwater.curation.intake.snapshot import as_lines, copy_key
from headwater.errors import InputError
from headwater.ledger.entries import SUPPRESSING, Scope
from headwater.lineage.restrictions import covered_by
from headwater.records.chunks import as_parquet
from headwater.records.schema import INDEX, Row, to_frame
from headwater.steps.contract import Context

_INDEX_COLUMNS = [name for name in INDEX if name != "file"]


@dataclass(frozen=True)
class Screened:
    chunk: bytes  # Parquet
    erased: pl.DataFrame  # index entries of the records that were removed
    recalled: pl.DataFrame  # entries of rows erased before format 3, with the content found here
    unpadded: pl.DataFrame  # entries whose id is one erased before format 3, without leading zeros


class Screener:
    """Turns a batch of records into a chunk, without the records that a request covers."""

    def __init__(self, context: Context, source: str, reader: Reader) -> None:
        self.reader, self.requests = reader, context.workspace.ledger.requests(*SUPPRESSING)
        self._source, self._key = source, context.workspace.key
        self._old = OldErasures(context, source)

    def __call__(self, records: Iterable[Row]) -> Screened:
        records = list(records) if self._old else records
        lines = as_lines(records, self.reader.source, self._key)
        lines = lines.with_columns(source=pl.lit(self._source))
        recalled = unpadded = INDEX.to_frame()
        if isinstance(records, list) and records and self._old:
            lines, recalled = self._with_old_erasures(lines, records)
            unpadded = self._index_of(lines.filter(list(map(self._old.has_lost_zeros, records))))
        unwanted = under_request(lines, self.requests, self._key)
        erased = self._index_of(lines.filter(unwanted))
        return Screened(as_parquet(emptied(lines, unwanted)), erased, recalled, unpadded)

    def _index_of(self, lines: pl.DataFrame) -> pl.DataFrame:
        return lines.select(*_INDEX_COLUMNS, file=pl.lit(self.reader.name))

    def _with_old_erasures(
        self, lines: pl.DataFrame, records: list[Row]
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Give erased people their old pseudonyms, and find the content of their erased rows."""
        people, recalled = lines["people"].to_list(), []
        for position, record in enumerate(records):
            if "problem" in record:
                continue
            if erased := list(self._old.erased_as(record)):
                people[position] += erased
            elif entry := self._old.entry_of(record, partial(copy_key, key=self._key)):
                recalled.append(entry | lines.select("content", "weight").row(position, named=True))
        lines = lines.with_columns(people=pl.Series(people, dtype=INDEX["people"]))
        return lines, to_frame(recalled, INDEX)


class Admission:
    """Removes from each screened chunk the records that have the content of an erased row."""

    def __init__(self, context: Context, source: str, file: str, earlier: str | None) -> None:
        """Prepare to admit one file. `earlier` is its previous snapshot, if it has one."""
        self._old_reading = old_reading(context.workspace, earlier)
        self._source, self._file = source, file
        directory = context.directory
        self._requests = context.workspace.ledger.requests(*SUPPRESSING)
        self._recognizer = Recognizer(context.workspace, directory)
        # This source may replace a removed one, from which somebody was erased.
        self._erased_from_removed = {
            removed: covered_by(
                request.model_copy(update={"scopes": [Scope()], "copies": []})
                for request in self._requests
                if any(scope.source == removed for scope in request.scopes or ())
            )
            for removed in directory.may_replace(source)
        }

    def __call__(self, screened: Screened) -> bytes:
        if not self._requests:
            return screened.chunk
        lines = pl.read_parquet(screened.chunk)
        records = lines.select(*_INDEX_COLUMNS, file=pl.lit(self._file))
        self._learn(erased_rows(screened.erased.lazy(), self._requests), records)
        self._learn(erased_rows(screened.recalled.lazy(), self._requests), records.clear())
        for entries in self._suspects(screened, records):
            self._learn(with_holders(entries, pl.lit(["author"])), records.clear())
        unwanted = self._recognizer.recognize(records)
        self._refuse_ambiguous_ids(records.filter(~unwanted, pl.col("content").is_not_null()))
        return as_parquet(emptied(lines, unwanted)) if unwanted.any() else screened.chunk

    def finish(self) -> None:
        """Save the fingerprints of rows that an erased person has added since the erasure."""
        self._recognizer.save()

    def _suspects(self, screened: Screened, records: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield the records that circumstantial evidence ties to an erasure before format 3."""
        if self._old_reading is not None:
            yield blanked_since(self._old_reading, records)
        if screened.unpadded.height:
            yield of_newcomers(screened.unpadded, self._recognizer.last_read)

    def _learn(self, erased: pl.DataFrame, others: pl.DataFrame) -> None:
        if (new := self._recognizer.unknown(erased)).height:
            kept = pl.concat([self._recognizer.last_read, others], how="diagonal")
            self._recognizer.learn(new, kept.lazy().filter(~covered_by(self._requests)))

    def _refuse_ambiguous_ids(self, records: pl.DataFrame) -> None:
        for removed, has_erased_id in self._erased_from_removed.items():
            if (matches := records.filter(has_erased_id)).height:
                raise InputError(
                    f"{self._file}, line {matches['line'][0]} has the id of somebody who was erased"
                    f" from the source {removed}, which is no longer declared. If {self._source}"
                    f' names the same people, set its namespace = "{removed}". Otherwise set its'
                    f' namespace = "{self._source}".'
                )
