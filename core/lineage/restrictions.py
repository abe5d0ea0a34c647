"""Which rows may not be used, and which models have learned from them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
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

# The `via` of a consumed row that the model was later made to forget, approximately.
UNLEARNED = "unlearned"
NO_CONSENT = "no_consent"  # the table of `raw` that lists the rows whose consent is withdrawn


def covered_by(requests: Iterable[Request]) -> pl.Expr:
    """Select the index entries that fall under one of these requests."""
    import polars as pl

    requests = list(requests)
    conditions = _conditions([request for request in requests if not request.kept])
    for request in requests:
        if request.kept:
            is_kept = pl.col("copy_key").is_in(request.kept)
            conditions += [condition & ~is_kept for condition in _conditions([request])]
    return pl.any_horizontal(pl.repeat(False, pl.len()), *conditions).fill_null(False)


def is_subject(requests: Iterable[Request], by: str = "pseudonym") -> pl.Expr:
    """Select the index entries in which an identity is the subject of one of these requests.

    With `by="lookalike"`, ids that differ only in case or leading zeros match too.
    """
    import polars as pl

    keys: dict[Scope, list[str]] = defaultdict(list)
    for request in requests:
        for scope in request.scopes or ():
            keys[scope] += request.keys if by == "pseudonym" else [request.lookalike or ""]
    person, conditions = pl.element().struct, [pl.repeat(False, pl.len())]
    for scope, wanted in keys.items():
        matches, field = person.field(by).is_in(wanted), person.field("field").fill_null("")
        if scope.source is None:
            conditions.append(pl.col("identities").list.eval(matches).list.any())
        else:
            in_role = (person.field("role") == scope.role) & ~field.is_in(list(scope.wrong_fields))
            matches &= in_role | field.is_in(list(scope.fields))
            in_source = pl.col("source") == scope.source
            conditions.append(in_source & pl.col("identities").list.eval(matches).list.any())
    return pl.any_horizontal(conditions).fill_null(False)


def _conditions(requests: list[Request]) -> list[pl.Expr]:
    """Return one condition for each kind of key, however many requests there are."""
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
    by_kind = {
        "subject": pl.col("people").list.eval(is_named).list.any(),
        "row": pl.col("copy_key").is_in(keys["row"]),
        "undated": pl.col("copy_key").is_in(keys["undated"]) & pl.col("time").is_null(),
        "source": pl.col("source").is_in(keys["source"]),
    }
    row_day = pl.col("time").dt.date()
    expired = [(pl.col("source") == name) & (row_day < day) for name, day in first_kept.items()]
    scoped = [is_subject(requests)] if any(request.scopes for request in requests) else []
    return [condition for kind, condition in by_kind.items() if keys[kind]] + expired + scoped


def cutoffs(expiry: Request) -> dict[str, date]:
    """Return the first day that an expiry keeps, by source, capped at the day it was recorded."""
    latest = expiry.at.date() if expiry.at else date.max
    pairs = (key.rsplit(":", 1) for key in expiry.keys)
    return {source: min(date.fromisoformat(day), latest) for source, day in pairs}


def mention_keys(requests: Iterable[Request]) -> list[str]:
    return [key for request in requests if request.target == "mention" for key in request.keys]


def fingerprint(requests: Iterable[Request]) -> str | None:
    """Hash what some requests cover. The hash does not change with their states."""
    ids = [f"{req.id}:{len(req.scopes)}" if req.scopes else req.id for req in requests]
    return digest(ids) if ids else None


def today() -> date:
    return datetime.now(UTC).date()


def checkpoint_chain(workspace: Workspace, checkpoint: Build) -> list[Build]:
    """List a checkpoint and then the checkpoints that it was tuned from, nearest first."""
    chain = [checkpoint]
    while chain[-1].parent:
        chain.append(workspace.ledger.parent_of(chain[-1]))
    return chain


def as_trained(workspace: Workspace, checkpoint: Build) -> Build:
    """Return the build that trained a model, skipping those in which an erasure carried it over."""
    while checkpoint.carried_over:
        checkpoint = workspace.ledger.parent_of(checkpoint)
    return checkpoint


def unlearned_from(workspace: Workspace, checkpoint: Build) -> pl.Series:
    """Return the ids of the rows that a checkpoint unlearned and has not learned from since."""
    import polars as pl

    consumed = workspace.store.scan("tables", checkpoint.tables["consumed"], verify=True)
    forgotten = consumed.filter((pl.col("via") == UNLEARNED).all().over("id"))
    return forgotten.select("id").unique().collect()["id"]


def is_approximate(workspace: Workspace, checkpoint: Build) -> bool:
    return bool(checkpoint.parent) and len(unlearned_from(workspace, checkpoint)) > 0


def upstream_of(workspace: Workspace, build: Build) -> list[Build]:
    """List a build and every build that it was made from."""
    chain = checkpoint_chain(workspace, build)
    numbers = (number for link in chain for number in [link.number, *link.ancestors.values()])
    return [workspace.ledger.build(number) for number in dict.fromkeys(numbers)]


def learned_from(workspace: Workspace, checkpoint: Build) -> pl.LazyFrame:
    """Scan the index entries of the rows that influenced a checkpoint, even of erased rows."""
    import polars as pl

    from headwater.people.index import scan_index
    from headwater.records.schema import INDEX

    store = workspace.store
    readers = [build for build in upstream_of(workspace, checkpoint) if "index" in build.tables]
    if not readers:
        return INDEX.to_frame().lazy()
    index = pl.concat(scan_index(store, reader.tables["index"], verify=True) for reader in readers)
    consumed = store.scan("tables", checkpoint.tables["consumed"], verify=True)
    entries = index.join(consumed, on="id", how="semi")
    return entries.unique("id", keep="first") if len(readers) > 1 else entries


def readers_of_rows(workspace: Workspace) -> list[Build]:
    """List the builds that read rows from outside the graph, as `raw` does, newest first."""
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
    return sorted({key for index in indexes for key in _undated_copy_keys(workspace.store, *index)})


@lru_cache(1024)
def _undated_copy_keys(store: Store, index: str, source: str) -> frozenset[str]:
    import polars as pl

    entries = store.scan("tables", index).filter(pl.col("time").is_null(), source=source)
    return frozenset(entries.select("copy_key").collect().to_series())


@lru_cache(8)
def _no_consent(store: Store, table: str | None) -> dict[str, list[str]]:
    if not table:
        return {}
    by_source = (
        store.read_frame("tables", table).group_by("source", maintain_order=True).agg("hash")
    )
    return dict(by_source.iter_rows())


@dataclass(frozen=True)
class Restrictions:
    """Everything that bars rows from use: requests, withdrawals and retention periods."""

    requests: list[Request]
    withdrawn: list[str]  # names of sources
    retention_days: dict[str, int]
    as_of: date
    expired_undated: list[str] = field(default_factory=list)  # their copy keys
    no_consent: Mapping[str, list[str]] = field(default_factory=dict)  # rows' hashes, by source

    @classmethod
    def in_force(cls, workspace: Workspace, settings: Settings) -> Restrictions:
        requests, sources = workspace.ledger.requests("open", *SUPPRESSING), settings.sources
        withdrawn = [name for name, source in sources.items() if source.withdrawn]
        withdrawn += [name for name, source in settings.method_sources.items() if source.withdrawn]
        retention = {name: source.retention_days for name, source in sources.items()}
        raw = workspace.ledger.current("raw")
        return cls(
            requests=[request for request in requests if request.action != "hold"],
            withdrawn=sorted(withdrawn),
            retention_days={name: days for name, days in retention.items() if days},
            as_of=settings.as_of or today(),
            expired_undated=expired_undated(workspace, settings),
            no_consent=_no_consent(workspace.store, raw and raw.tables.get(NO_CONSENT)),
        )

    @classmethod
    def of(cls, requests: list[Request]) -> Restrictions:
        return cls(requests, [], {}, date.min)

    def __bool__(self) -> bool:
        return bool(self.requests or self.withdrawn or self.retention_days or self.no_consent)

    def summary(self) -> dict[str, Any]:
        """Summarize them for a step's parameters. The date is included only if it matters."""
        return {
            "requests": fingerprint(self.requests),
            "withdrawn": self.withdrawn,
            "retention_days": self.retention_days,
            "as_of": self.as_of.isoformat() if self.retention_days else None,
        } | ({"no_consent": digest(self.no_consent)} if self.no_consent else {})

    def with_mentions_in(self, raw: pl.DataFrame, key: Key) -> Restrictions:
        """Extend each request for a mention to the matching rows that arrived after it."""
        from headwater.records.mentions import rows_by_mention

        pending = (request for request in self.requests if request.state != "erased")
        found = rows_by_mention(raw, mention_keys(pending), key)

        def extend(request: Request) -> Request:
            rows = [row for mention in mention_keys([request]) for row in found.get(mention, ())]
            if not rows:
                return request
            return request.model_copy(update={"copies": [*request.copies, *raw["copy_key"][rows]]})

        return replace(self, requests=list(map(extend, self.requests)))

    def reason(self) -> pl.Expr:
        """Build the column that says why each row may not be used, null where it may."""
        import polars as pl

        source = pl.col("source")
        days = source.replace_strict(self.retention_days, default=None, return_dtype=pl.Int64)
        age = (pl.lit(self.as_of) - pl.col("time").dt.date()).dt.total_days()
        is_old_undated = age.is_null() & pl.col("copy_key").is_in(self.expired_undated)
        rules = [
            (covered_by(req for req in self.requests if req.action == "erase"), "erasure_request"),
            (covered_by(req for req in self.requests if req.action == "restrict"), "restriction"),
            (source.is_in(self.withdrawn), "source_withdrawn"),
            (age > days, "retention_expired"),
            (days.is_not_null() & is_old_undated, "retention_expired"),
        ]
        for name, hashes in self.no_consent.items():
            is_listed = pl.col("record_key").is_in(hashes) | pl.col("copy_key").is_in(hashes)
            rules.append(((source == name) & is_listed, "consent_withdrawn"))
        return pl.coalesce(pl.when(rule).then(pl.lit(reason)) for rule, reason in rules)

    def tainted_rows(self, workspace: Workspace, checkpoint: Build) -> int:
        """Count the rows that influenced a checkpoint and may no longer be used."""
        return len(self.tainting(workspace, checkpoint)) if self else 0

    def tainting(self, workspace: Workspace, checkpoint: Build) -> pl.Series:
        """Return the tainted rows' ids. An unlearned row counts only if retraining erased it."""
        import polars as pl

        barred = self.reason().is_not_null()
        if checkpoint.parent:
            forgotten = pl.col("id").is_in(unlearned_from(workspace, checkpoint).implode())
            barred &= ~forgotten | covered_by(erased_exactly(self.requests))
        return learned_from(workspace, checkpoint).filter(barred).select("id").collect()["id"]


def erased_exactly(requests: Iterable[Request]) -> list[Request]:
    """Select the erasures by retraining that have begun or finished."""
    return [req for req in requests if req.state in SUPPRESSING and req.method == "retrain"]
