"""Read a file into a snapshot, a batch at a time. A batch that is known is not read again."""

import hashlib
import json
import pickle
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

from headwater.assets.data.admission import Admission, Screened, Screener
from headwater.audit.readings import FIELDS_FILE
from headwater.audit.suppression import apply_suppressions
from headwater.compute.workers import run_each
from headwater.curation.intake.reading import Groups, Reader, Tally
from headwater.curation.intake.rows import Lazy
from headwater.ledger.entries import Request
from headwater.progress import log
from headwater.records.chunks import Chunk
from headwater.steps.contract import Context
from headwater.storage.store import TABLE

_TALLIES = "tallies.json"  # of each batch that can be used again, by its hash
_BATCH_BYTES = 2**25
_REPORT_EVERY = 100_000  # rows


def take_snapshot(
    context: Context,
    source: str,
    reader: Reader,
    file: Path,
    how: str,
    earlier: str | None,
    draft: Path,
) -> list[Request]:
    """Fill the draft, and say which requests it honours. `how` is all that reading depends on."""
    compute = context.settings.compute
    known = _batches_in(context, earlier)
    screener = Screener(context, source, reader)
    admit = Admission(context, source, reader.name, earlier)
    tallies, fresh, groups = dict[str, Tally](), list[str](), Groups()

    def unknown() -> Iterator[tuple[list[bytes]]]:
        for at, batch in enumerate(_batches(reader, file, compute.piece_rows)):
            name = f"{at:06}-{hashlib.sha256(b''.join([how.encode(), *batch])).hexdigest()}"
            if name in known:
                piece, tallies[name] = known[name]
                piece.link(draft / name)
            else:
                fresh.append(name)
                yield (batch,)

    reusable, whole = set(known), Tally()
    # Joined files are indexed in memory, which would be copied with every batch.
    results = run_each(
        None if reader.source.join else compute, "raw", partial(_read, screener), unknown()
    )
    for at, (screened, tally, grouped) in enumerate(results):
        (draft / f"{fresh[at]}.parquet").write_bytes(admit(screened))
        tallies[fresh[at]] = tally
        reusable |= set() if grouped else {fresh[at]}
        for conversation, lines in grouped.items():
            groups.setdefault(conversation, []).extend(lines)
    for name in sorted(tallies):
        whole.add(tallies[name])
    records = reader.read_groups(groups, whole)
    for at, chunk in enumerate(iter(lambda: list(islice(records, compute.piece_rows)), [])):
        (draft / f"grouped-{at:06}.parquet").write_bytes(admit(screener(chunk)))
    whole.judge(reader.name, reader.source)
    if len(pieces := list(draft.glob("*.parquet"))) > 1:
        (draft / _TALLIES).write_text(
            json.dumps({n: asdict(own) for n, own in tallies.items() if n in reusable})
        )
    elif pieces:
        pieces[0].rename(draft / TABLE)
    else:
        (draft / TABLE).write_bytes(admit(screener([])))
    fields = {"source": source, "people_fields": whole.people_fields, "columns": whole.columns}
    (draft / FIELDS_FILE).write_text(json.dumps(fields))
    admit.finish()
    return screener.requests


def _batches(reader: Reader, file: Path, most: int) -> Iterator[list[bytes]]:
    """Pickled here, by us, to be hashed and sent."""
    batch, size = list[bytes](), 0
    for count, item in enumerate(reader.open(file), start=1):
        batch.append(pickle.dumps(item))
        size += len(batch[-1])
        if len(batch) == most or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        if count % _REPORT_EVERY == 0:
            log.info(f"Reading {reader.name}: {count:,} rows so far")
    if batch:
        yield batch


def _read(screener: Screener, batch: list[bytes]) -> tuple[Screened, Tally, Groups]:
    tally, groups = Tally(), Groups()
    items: Iterator[Lazy] = map(pickle.loads, batch)
    return screener(screener.reader.read(items, tally, groups)), tally, groups


def _batches_in(context: Context, snapshot: str | None) -> dict[str, tuple[Chunk, Tally]]:
    store = context.workspace.store
    if not (snapshot and store.is_intact("snapshots", snapshot)):
        return {}
    if not (store.path("snapshots", snapshot) / _TALLIES).exists():
        return {}
    apply_suppressions(context.workspace, snapshot)
    tallies = json.loads((store.path("snapshots", snapshot) / _TALLIES).read_bytes())
    pieces = (own for own in store.chunks("snapshots", snapshot) if own.path.stem in tallies)
    return {own.path.stem: (own, Tally(**tallies[own.path.stem])) for own in pieces}
