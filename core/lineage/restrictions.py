"""Which rows may not be used, and which models have learned from them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from headwater.hashing import Key, digest
from headwater.ledger.entries import SUPPRESSING, Build, Request, Scope
from headwater.people.directory import Directory
from headwater.settings.schema import Settings
from headwater.storage.store import Store
from headwater.workspace.local import Workspace

if TYPE_CHECKING:
    import polars as pl

# The way by which a row reached a model that was then made to forget it, approximately.
UNLEARNED = "unlearned"

_REASONS = {"erase": "erasure_request", "restrict": "restriction"}


def covered_by(requests: Iterable[Request]) -> pl.Expr:
    """Whether an entry of an index falls under one of these requests."""
    import polars as pl

    requests = list(requests)
    tests = _tests([request for request in requests if not request.kept])
    tests += [
        test & ~pl.col("copy_key").is_in(request.kept)
        for request in requests
        if request.kept
        for test in _tests([request])
    ]
    return pl.any_horizontal(pl.repeat(False, pl.len()), *tests).fill_null(False)


def is_subject(requests: Iterable[Request], by: str = "pseudonym") -> pl.Expr:
    """Whether one of an entry's identities is the subject of one of these requests.

    `by` is "lookalike" to find the ids that differ from theirs in case or leading zeros too.
    """
    import polars as pl

    keys: dict[Scope, list[str]] = defaultdict(list)
    for request in requests:
        for scope in request.scopes or ():
            keys[scope] += request.keys if by == "pseudonym" else [request.lookalike or ""]
    person, tests = pl.element().struct, [pl.repeat(False, pl.len())]
    for scope, wanted in keys.items():
        matches, field = person.field(by).is_in(wanted), person.field("field").fill_null("")
        if scope.source is None:
            tests.append(pl.col("identities").list.eval(matches).list.any())
        else:
            in_role = (person.field("role") == scope.role) & ~field.is_in(list(scope.wrong_fields))
            matches &= in_role | field.is_in(list(scope.fields))
            in_source = pl.col("source") == scope.source
            tests.append(in_source & pl.col("identities").list.eval(matches).list.any())
    return pl.any_horizontal(tests).fill_null(False)


def _tests(requests: list[Request]) -> list[pl.Expr]:
    """Return one test for each kind of key, however many requests there are."""
    import polars as pl

    keys: dict[str, list[str]] = defaultdict(list)
    first_kept: dict[str, date] = {}
    for request in requests:
        keys["undated" if request.target == "expired" else "row"] += request.copies
        if request.target == "expired":
            for source, day in cutoffs(request).items():
                first_kept[source] = max(day, first_kept.get(source, day))
        elif request.scopes is None:
            keys["row" if request.target == "unattributed" else request.target] += request.keys
    is_named = pl.element().struct.field("pseudonym").is_in(keys["subject"])
    tests = {
        "subject": pl.col("people").list.eval(is_named).list.any(),
        "row": pl.col("copy_key").is_in(keys["row"]),
        "undated": pl.col("copy_key").is_in(keys["undated"]) & pl.col("time").is_null(),
        "source": pl.col("source").is_in(keys["source"]),
    }
    expired = [
        (pl.col("source") == source) & (pl.col("time").dt.date() < day)
        for source, day in first_kept.items()
    ]
    scoped = [is_subject(requests)] * any(request.scopes for request in requests)
    return [*(test for kind, test in tests.items() if keys[kind]), *expired, *scoped]


def cutoffs(expiry: Request) -> dict[str, date]:
    """Return the first day that an expiry keeps, by source. It never reaches into its future."""
    latest = expiry.at.date() if expiry.at else date.max
    pairs = (key.rsplit(":", 1) for key in expiry.keys)
    return {source: min(date.fromisoformat(day), latest) for source, day in pairs}


def mention_keys(requests: Iterable[Request]) -> list[str]:
    return [key for request in requests if request.target == "mention" for key in request.keys]


def fingerprint(requests: Iterable[Request]) -> str | None:
    """Hash what some requests reach. It stays the same as they move from one state to the next."""
    reach = [f"{r.id}:{len(r.scopes)}" if r.scopes else r.id for r in requests]
    return digest(reach) if reach else None


def today() -> date:
    return datetime.now(UTC).date()


def checkpoint_chain(workspace: Workspace, checkpoint: Build) -> list[Build]:
    """A checkpoint, and the chain of exported models that it was tuned from."""
    parent = checkpoint.parent
    return [
        checkpoint,
        *(checkpoint_chain(workspace, workspace.ledger.build(parent)) if parent else []),
    ]


def as_trained(workspace: Workspace, checkpoint: Build) -> Build:
    """The build in which a model was trained, where an erasure has since taken it over."""
    while checkpoint.carried_over:
        checkpoint = workspace.ledger.parent_of(checkpoint)
    return checkpoint


def unlearned_from(workspace: Workspace, checkpoint: Build) -> pl.Series:
    """The ids of the rows that it was made to forget, and has not learned from again."""
    import polars as pl

    consumed = workspace.store.scan("tables", checkpoint.tables["consumed"], verify=True)
    forgotten = consumed.filter((pl.col("via") == UNLEARNED).all().over("id"))
    return forgotten.select("id").unique().collect()["id"]


def is_approximate(workspace: Workspace, checkpoint: Build) -> bool:
    return bool(checkpoint.parent) and len(unlearned_from(workspace, checkpoint)) > 0


def upstream_of(workspace: Workspace, build: Build) -> list[Build]:
    """A build, and every build that it was made from."""
    chain = checkpoint_chain(workspace, build)
    numbers = (number for own in chain for number in [own.number, *own.ancestors.values()])
    return [workspace.ledger.build(number) for number in dict.fromkeys(numbers)]


def learned_from(workspace: Workspace, checkpoint: Build) -> pl.LazyFrame:
    """The index entries of the rows that influenced a checkpoint. They outlast the rows' text."""
    import polars as pl

    from headwater.people.index import scan_index
    from headwater.records.schema import INDEX

    store, readers = (
        workspace.store,
        [b for b in upstream_of(workspace, checkpoint) if "index" in b.tables],
    )
    if not readers:
        return INDEX.to_frame().lazy()
    index = pl.concat(scan_index(store, reader.tables["index"], verify=True) for reader in readers)
    consumed = store.scan("tables", checkpoint.tables["consumed"], verify=True)
    found = index.join(consumed, on="id", how="semi")
    return found.unique("id", keep="first") if len(readers) > 1 else found


def readers_of_rows(workspace: Workspace) -> list[Build]:
    """Newest first: those of `raw`, and of the models that read a table for themselves."""
    return [build for build in workspace.ledger.history(Build) if "index" in build.tables]


def first_days_kept(settings: Settings) -> dict[str, date]:
    """Return the day before which rows have expired, for each source that has a retention."""
    day = (settings.as_of or today()).toordinal()
    return {
        name: date.fromordinal(max(day - source.retention_days, 1))
        for name, source in sorted(settings.sources.items())
        if source.retention_days
    }


def expired_undated(workspace: Workspace, settings: Settings) -> list[str]:
    """List the copy keys of rows without a time that were first read too long ago."""
    if not (days := first_days_kept(settings)):
        return []
    directory = Directory(workspace, settings)
    indexes = {
        (raw.tables["index"], name)
        for raw in workspace.ledger.history(Build, "raw")
        for source, day in days.items()
        if raw.at and raw.at.date() < day
        for name in directory.names_of(source)
    }
    return sorted(set().union(*(_undated(workspace.store, *index) for index in indexes)))


@lru_cache(1024)
def _undated(store: Store, index: str, source: str) -> frozenset[str]:
    import polars as pl

    entries = store.scan("tables", index).filter(pl.col("time").is_null(), source=source)
    return frozenset(entries.select("copy_key").collect().to_series())


@dataclass(frozen=True)
class Restrictions:
    requests: list[Request]
    withdrawn: list[str]
    retention_days: dict[str, int]
    as_of: date
    expired_undated: list[str] = field(default_factory=list)  # their copy keys

    @classmethod
    def in_force(cls, workspace: Workspace, settings: Settings) -> Restrictions:
        sources = settings.sources.items()
        return cls(
            requests=[
                request
                for request in workspace.ledger.requests("open", *SUPPRESSING)
                if request.action != "hold"
            ],
            withdrawn=sorted(
                [name for name, source in sources if source.withdrawn]
                + [name for name, source in settings.method_sources.items() if source.withdrawn]
            ),
            retention_days={name: s.retention_days for name, s in sources if s.retention_days},
            as_of=settings.as_of or today(),
            expired_undated=expired_undated(workspace, settings),
        )

    @classmethod
    def of(cls, requests: list[Request]) -> Restrictions:
        return cls(requests, [], {}, date.min)

    def __bool__(self) -> bool:
        return bool(self.requests or self.withdrawn or self.retention_days)

    def summary(self) -> dict[str, Any]:
        """What a step depends on. The date enters only where it matters."""
        return {
            "requests": fingerprint(self.requests),
            "withdrawn": self.withdrawn,
            "retention_days": self.retention_days,
            "as_of": self.as_of.isoformat() if self.retention_days else None,
        }

    def with_mentions_in(self, raw: pl.DataFrame, key: Key) -> Restrictions:
        """Extended to rows that have arrived since a request for a mention was made."""
        from headwater.records.mentions import find_mentions

        def extended(request: Request) -> Request:
            found = raw.filter(find_mentions(raw, mention_keys([request]), key))["copy_key"]
            return request.model_copy(update={"copies": [*request.copies, *found]})

        requests = [extended(r) if r.state != "erased" else r for r in self.requests]
        return replace(self, requests=requests)

    def reason(self) -> pl.Expr:
        """Why a row may not be used, or null where it may."""
        import polars as pl

        source = pl.col("source")
        days = source.replace_strict(self.retention_days, default=None, return_dtype=pl.Int64)
        age = (pl.lit(self.as_of) - pl.col("time").dt.date()).dt.total_days()
        rules = [
            *(
                (covered_by(r for r in self.requests if r.action == action), reason)
                for action, reason in _REASONS.items()
            ),
            (source.is_in(self.withdrawn), "source_withdrawn"),
            (age > days, "retention_expired"),
            (
                days.is_not_null() & age.is_null() & pl.col("copy_key").is_in(self.expired_undated),
                "retention_expired",
            ),
        ]
        return pl.coalesce(pl.when(rule).then(pl.lit(reason)) for rule, reason in rules)

    def tainted_rows(self, workspace: Workspace, checkpoint: Build) -> int:
        """How many of the rows that influenced a checkpoint may no longer be used."""
        return len(self.tainting(workspace, checkpoint)) if self else 0

    def tainting(self, workspace: Workspace, checkpoint: Build) -> pl.Series:
        """Their ids. Having unlearned a row will do, unless it was erased by retraining."""
        import polars as pl

        barred = self.reason().is_not_null()
        if checkpoint.parent:
            forgotten = pl.col("id").is_in(unlearned_from(workspace, checkpoint).implode())
            barred &= ~forgotten | covered_by(erased_exactly(self.requests))
        return learned_from(workspace, checkpoint).filter(barred).select("id").collect()["id"]


def erased_exactly(requests: Iterable[Request]) -> list[Request]:
    return [own for own in requests if own.state in SUPPRESSING and own.method == "retrain"]
