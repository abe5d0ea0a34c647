"""Compare the rows that are new with those that the project had before."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from headwater.checks.shifts import Shift
from headwater.curation.filtering.traits import traits_of
from headwater.ledger.entries import Build, Release
from headwater.people.index import scan_index
from headwater.records.chunks import columns_of, gather
from headwater.steps.contract import Context

_SAMPLE = 1000  # new rows of a source whose text is read, and as many earlier ones
_MIN_PEOPLE = 5  # a word that fewer have used is no topic, and could identify them


def previous_delivery(context: Context) -> Build | None:
    """Return the last build of `raw` that read other files than the current one."""
    current = context.current("raw")
    builds = context.workspace.ledger.history(Build, "raw")
    return next(
        (b for b in builds if b.number < current.number and _files(b) != _files(current)), None
    )


def deliveries_to_compare(context: Context) -> list[Build]:
    """List the last delivery, and the last that a champion was made from, unless that is today's.

    So a shift holds every release until somebody accepts it, by promoting a model.
    """
    ledger = context.workspace.ledger
    champions = (ledger.build(r.champion.build) for r in ledger.history(Release) if r.champion)
    numbers = (champion.ancestors.get("raw", 0) for champion in champions)
    accepted = ledger.build(number) if (number := max(numbers, default=0)) else None
    if accepted and _files(accepted) == _files(context.current("raw")):
        return []
    builds = filter(None, [previous_delivery(context), accepted])
    return list({build.tables["index"]: build for build in builds}.values())


@dataclass(frozen=True)
class NewRows:
    """The rows that have arrived since an `earlier` build of `raw`."""

    context: Context
    earlier: Build

    def counts(self) -> pl.DataFrame:
        """Count each source's `rows`, and those that were `added`, `edited` or are `gone`."""
        place = pl.concat_str("file", "line", pl.col("people").hash(), separator=":")
        now, before = (
            self._index(build)
            .select("id", "source", place=pl.coalesce("record_key", place))
            .collect()
            for build in (self.context.current("raw"), self.earlier)
        )
        new, old = now.join(before, "id", how="anti"), before.join(now, "id", how="anti")
        record = ["source", "place"]
        kinds = {
            "rows": now,
            "added": new.join(old, record, how="anti"),
            "edited": new.join(old, record, how="semi"),
            "gone": old.join(new, record, how="anti"),
        }
        labelled = pl.concat(rows.select("source", kind=pl.lit(k)) for k, rows in kinds.items())
        totals = ((pl.col("kind") == kind).sum().alias(kind) for kind in kinds)
        return labelled.group_by("source").agg(totals).sort("source")

    def shifts(self) -> list[Shift]:
        """Compare each source's new rows with its earlier ones, if it has both."""
        return [*self._traits(), *self._drop_reasons()]

    def top_contributor(self) -> Shift | None:
        """Compare the largest share of the new rows that is one person's with that of the rest."""
        people = pl.col("people").list.eval(pl.element().struct.field("pseudonym")).list.unique()
        named = self._usable.select("id", "is_new", people).explode("people").drop_nulls("people")
        if not (new := named.filter("is_new")).height:
            return None
        top = new["people"].mode().min()
        theirs = new.filter(people=top)
        old = named.filter(~pl.col("is_new"))["people"].unique_counts().max() or 0
        new_total, total = self._usable["is_new"].sum(), self._usable.height
        example = str(theirs["id"].min())
        return Shift(None, "people", example, theirs.height, new_total, old, total - new_total)  # type: ignore[arg-type]

    @cached_property
    def _usable(self) -> pl.DataFrame:
        return self._marked(columns_of(self.context.chunks("unlearned"), "id", "source", "people"))

    def _traits(self) -> Iterator[Shift]:
        rank = pl.col("id").rank("ordinal").over("source", "is_new")
        sample = _comparable(self._usable).filter(rank <= _SAMPLE)
        rows = self._marked(gather(self.context.chunks("unlearned"), sample.select("id", "chunk")))
        for _, of_source in rows.sort("source", "id").group_by("source", maintain_order=True):
            traits = traits_of(of_source).join(of_source.select("id", "people"), "id")
            person = pl.coalesce(pl.col("people").list.first().struct.field("pseudonym"), "id")
            is_shared = person.n_unique().over("measure", "value") >= _MIN_PEOPLE
            traits = traits.with_columns(
                value=pl.when(is_shared | (pl.col("measure") != "topics")).then("value")
            )
            yield from _shifts(traits.join(of_source.select("id", "source", "is_new"), "id"))

    def _drop_reasons(self) -> Iterator[Shift]:
        read = self._marked(
            self._index(self.context.current("raw")).select("id", "source").collect()
        )
        decisions = self.context.table(self.context.current("filtered"), "decisions")
        decisions = decisions.filter(pl.col("action") != "changed")
        # A file that is delivered again is all copies, and no shift.
        read = read.join(decisions.filter(action="merged"), "id", how="anti")
        rows = _comparable(read).join(decisions.select("id", value="reason"), "id", how="left")
        return _shifts(rows.with_columns(measure=pl.lit("drop reasons")))

    def _marked(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(is_new=~pl.col("id").is_in(self._earlier_ids.implode()))

    @cached_property
    def _earlier_ids(self) -> pl.Series:
        return self._index(self.earlier).select("id").collect()["id"]

    def _index(self, raw: Build) -> pl.LazyFrame:
        return scan_index(self.context.workspace.store, raw.tables["index"])


def _comparable(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("is_new").n_unique().over("source") == 2)


def _shifts(traits: pl.DataFrame) -> Iterator[Shift]:
    """Count the new and the earlier rows that have each `value`, among those with its `measure`."""
    ids, is_new = pl.col("id"), pl.col("is_new")
    sizes = {"new": ids.filter(is_new).n_unique(), "old": ids.filter(~is_new).n_unique()}
    totals = traits.group_by("source", "measure").agg(
        new_total=sizes["new"], old_total=sizes["old"]
    )
    counts = traits.drop_nulls("value").group_by("source", "measure", "value").agg(**sizes)
    counts = counts.join(totals, ["source", "measure"]).sort("source", "measure", "value")
    rows = counts.filter(pl.col("new_total") > 0, pl.col("old_total") > 0).iter_rows(named=True)
    return (Shift(**row) for row in rows)


def _files(raw: Build) -> object:
    return raw.fingerprint.parameters["files"]
