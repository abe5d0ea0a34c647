"""Recognize an erased row by its content, after its id was blanked, rewritten or moved.

An erased row leaves a fingerprint, which holds no text. A row with the same content is that row,
unless it belongs to somebody else who was known to have written the same, if one of these holds:

- it stands on the same line of the same file, or has the same time to the second;
- it is in the same source, and names nobody but the people that the erased row named;
- nobody else had written it, and it is too distinctive to have been written again independently.

So a newcomer who writes the same short text under an id of their own is let in.
"""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from headwater.audit.readings import scan_records, snapshots_of, stored_readings
from headwater.hashing import digest
from headwater.ledger.entries import Request, Suppression
from headwater.lineage.restrictions import covered_by, readers_of_rows
from headwater.people.content import DISTINCTIVE
from headwater.people.directory import Directory
from headwater.people.index import scan_index
from headwater.records.schema import version_of
from headwater.workspace.local import Workspace

_NAMES = pl.List(pl.String)
_FINGERPRINTS = pl.Schema(
    {
        "content": pl.String(),
        "weight": pl.Int8(),  # 0 if the erased person only labelled it
        "source": pl.String(),
        "file": pl.String(),
        "line": pl.Int64(),
        "time": pl.Datetime("us"),
        "roles": _NAMES,  # in which the row belonged to the erased person
        "holders": _NAMES,  # the lookalikes of its ids in those roles
        "others": _NAMES,  # the pseudonyms of other people with the same content
        "is_shared": pl.Boolean(),  # a row that stays has its content
        "has_twin": pl.Boolean(),  # a row that stays has its content and its people
    }
)


def erased_rows(records: pl.LazyFrame, requests: Sequence[Request]) -> pl.DataFrame:
    """Select the records that these requests name, with the `roles` in which they do.

    A mention and an expiry need no fingerprints: they are found by a row's words or its age.
    """
    named = [
        request.model_copy(update={"copies": []})
        for request in requests
        if request.target in ("subject", "row", "source")
    ]
    rows = records.filter(covered_by(named), pl.col("content").is_not_null()).collect()
    by_author = pl.element().struct.field("role") != "annotator"
    as_authors = rows.with_columns(pl.col("people", "identities").list.filter(by_author))
    is_author = as_authors.select(covered_by(named)).to_series()
    is_whole = covered_by(request for request in named if request.target != "subject")
    roles = (
        pl.when(is_whole & (_ids("lookalike", "annotator").list.len() > 0))
        .then(pl.lit(["author", "annotator"]))
        .when(is_author)
        .then(pl.lit(["author"]))
        .otherwise(pl.lit(["annotator"]))
    )
    return with_holders(rows, roles)


def with_holders(rows: pl.DataFrame, roles: pl.Expr) -> pl.DataFrame:
    """Add the `roles` in which erased rows were somebody's, and their ids in those roles."""
    return rows.with_columns(roles=roles).with_columns(holders=_named_in_roles())


def stored_copies(records: pl.DataFrame, request: Request, directory: Directory) -> list[str]:
    """List the copy keys that a request's rows have in other snapshots, under no id or another.

    `records` are all the records that share their content with one of its rows.
    """
    erased = erased_rows(records.lazy().filter(~pl.col("is_misread")), [request])
    rest = records.filter(~covered_by([request.model_copy(update={"copies": []})]))
    originals = erased.select("content", "roles", "holders", its_reading="reading", its_file="file")
    # A row is somebody else's if it shares a snapshot with the erased one, or has another id in
    # another file.
    is_named = _named_in_roles().list.set_difference("holders").list.len() > 0
    is_elsewhere = is_named & pl.col("file").ne_missing(pl.col("its_file")) & ~pl.col("is_misread")
    shares_snapshot = pl.col("reading") == pl.col("its_reading")
    kept = rest.join(originals, on="content").rechunk().filter(shares_snapshot | is_elsewhere)
    rest = rest.join(kept, on="copy_key", how="anti")
    return rest.filter(_matches(rest, _fingerprints(erased, kept), directory))["copy_key"].to_list()


class Recognizer:
    """Stores the fingerprints of erased rows, and matches new records against them."""

    def __init__(self, workspace: Workspace, directory: Directory) -> None:
        self._workspace, self._directory = workspace, directory
        entries = workspace.ledger.history(Suppression)
        stored = (workspace.store.read_frame("tables", entry.table) for entry in entries)
        self._known = pl.concat([_FINGERPRINTS.to_frame(), *stored])
        self._saved = self._known.height

    def unknown(self, erased: pl.DataFrame) -> pl.DataFrame:
        """Select the erased rows that have no fingerprint yet."""
        return erased.join(self._known, on=["content", "holders", "source"], how="anti")

    def learn(self, erased: pl.DataFrame, kept: pl.LazyFrame) -> None:
        """Take fingerprints of the result of `erased_rows`. `kept` are the records that stay."""
        if (new := self.unknown(erased)).height:
            alike = kept.join(new.lazy(), on="content", how="semi").collect()
            self._known = pl.concat([self._known, _fingerprints(new, alike)])

    def save(self) -> None:
        if (new := self._known.slice(self._saved)).height:
            table = digest([new.columns, version_of(new)])
            self._workspace.store.put_frame("tables", table, new)
            self._workspace.ledger.append(Suppression(table=table))
            self._saved = self._known.height

    def recognize(self, records: pl.DataFrame) -> pl.Series:
        """Flag each record that is an erased row. A record that is already in use stays in use."""
        is_erased = _matches(records, self._known, self._directory)
        if not is_erased.any():
            return is_erased
        return is_erased & ~records["copy_key"].is_in(self._in_use.implode())

    @cached_property
    def last_read(self) -> pl.DataFrame:
        """The records of the current `raw`, for `learn` while files are being read."""
        in_use = snapshots_of(self._workspace.ledger.current("raw"))
        readings = [r for r in stored_readings(self._workspace) if r.snapshot in in_use]
        records = scan_records(self._workspace, self._directory, readings)
        return records.drop("places").collect()

    @cached_property
    def _in_use(self) -> pl.Series:
        workspace = self._workspace
        latest = {build.asset: build for build in reversed(readers_of_rows(workspace))}.values()
        erased = covered_by(workspace.ledger.requests("erasing", "erased"))
        scans = [scan_index(workspace.store, b.tables["index"]).filter(~erased) for b in latest]
        copy_keys = [scan.select("copy_key").collect().to_series() for scan in scans]
        return pl.concat([pl.Series("copy_key", [], pl.String), *copy_keys])


def _fingerprints(erased: pl.DataFrame, kept: pl.DataFrame) -> pl.DataFrame:
    """Make a fingerprint of each erased row, noting who else among `kept` has its content."""
    staying = kept.group_by("content").agg(others=_ids("pseudonym").explode().drop_nulls().unique())
    twins = kept.select("content", "people", has_twin=True).unique()
    other_people = pl.col("others").fill_null([]).list.set_difference(_ids("pseudonym"))
    return (
        erased.join(staying, on="content", how="left")
        .join(twins, on=["content", "people"], how="left")
        .rechunk()  # Polars' set operations panic on an empty chunk, which a filter can leave
        .with_columns(
            weight=pl.when(pl.col("roles").list.contains("author")).then("weight").otherwise(0),
            is_shared=pl.col("others").is_not_null(),
            others=other_people.list.sort(),
            has_twin=pl.col("has_twin").fill_null(False),
        )
        .select(_FINGERPRINTS.names())
        .cast(_FINGERPRINTS)
        .unique()
    )


def _matches(records: pl.DataFrame, fingerprints: pl.DataFrame, directory: Directory) -> pl.Series:
    """Flag each record that matches a fingerprint, by the rules at the top of this file."""
    pairs = (
        records.select("content", "identities", "source", "file", "line", "time")
        .with_row_index("index")
        .join(fingerprints, on="content", suffix="_erased")
        .rechunk()
        .with_columns(named=_named_in_roles())
    )
    first_names = {name: directory.names_of(name)[0] for name in directory.sources}
    named, holders = pl.col("named"), pl.col("holders")

    def same(column: str) -> pl.Expr:
        return pl.col(column) == pl.col(f"{column}_erased")

    time_fits = same("time").fill_null(True)
    same_second = same("time") & (pl.col("time").dt.second() > 0)
    same_origin = (same("file") & same("line") & time_fits) | same_second
    same_people = (
        (pl.col("source").replace(first_names) == pl.col("source_erased").replace(first_names))
        & time_fits
        & (named.list.set_difference(holders).list.len() == 0)
        & (~pl.col("has_twin") | (named != holders))
    )
    # Several short rows add up, if one person wrote them all and another id now has them all.
    weight = pl.when(~pl.col("is_shared")).then(pl.col("weight").cast(pl.Int64))
    total = weight.filter(pl.col("content").is_first_distinct()).sum().over(named, holders)
    distinctive = pl.when(named.list.len() > 0).then(total).otherwise(weight) >= DISTINCTIVE
    is_another = _ids("pseudonym").list.set_intersection("others").list.len() > 0
    matched = pairs.filter(~is_another, same_origin | same_people | (distinctive & (weight > 0)))
    return pl.int_range(records.height, eager=True).is_in(matched["index"].to_list())


def _ids(column: str, role: str | None = None) -> pl.Expr:
    """List a record's pseudonyms or lookalikes, without placeholders."""
    person = pl.element().struct
    wanted = person.field("lookalike").is_not_null()
    if role:
        wanted &= person.field("role") == role
    return pl.col("identities").list.eval(person.field(column).filter(wanted))


def _named_in_roles() -> pl.Expr:
    """List a record's lookalikes in the roles that its `roles` column names."""
    by_role = (
        pl.when(pl.col("roles").list.contains(role))
        .then(_ids("lookalike", role))
        .otherwise(pl.lit([], _NAMES))
        for role in ("author", "annotator")
    )
    return pl.concat_list(by_role).list.unique().list.sort()
