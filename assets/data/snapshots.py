"""Read a file into a snapshot, a batch at a time, reusing the batches that have not changed."""

import hashlib
import json
import pickle
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter

from headwater.assets.data.admission import Admission, Screened, Screener
from headwater.audit.readings import FIELDS_FILE
from headwater.audit.suppression import apply_suppressions
from headwater.compute.workers import run_each
from headwater.curation.intake.reading import Groups, Reader
from headwater.curation.intake.rows import Lazy
from headwater.curation.intake.tally import Tally
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Request
from headwater.progress import log
from headwater.records.chunks import Chunk
from headwater.steps.contract import Context
from headwater.storage.store import TABLE

_TALLIES = "batch_tallies.json"  # the tally of each reusable batch, by the batch's name
_BATCH_BYTES = 2**25
_REPORT_EVERY = 100_000  # rows


def take_snapshot(
    context: Context,
    source: str,
    reader: Reader,
    file: Path,
    reader_key: str,
    earlier: str | None,
    draft: Path,
) -> list[Request]:
    """Write a snapshot into `draft`, and return the requests that it honours.

    `reader_key` is a hash of everything but the file that the result depends on.
    """
    compute = context.settings.compute
    reader.sample(file)
    reader_key = digest([reader_key, reader.scales])
    known = _reusable_batches(context, earlier)
    screener = Screener(context, source, reader)
    admit = Admission(context, source, reader.name, earlier)
    tallies: dict[str, Tally] = {}
    fresh: list[str] = []  # the names of the batches that were sent to be read

    def new_batches() -> Iterator[tuple[list[bytes]]]:
        for number, batch in enumerate(_batches(reader, file, compute.piece_rows)):
            sha256 = hashlib.sha256(b"".join([reader_key.encode(), *batch])).hexdigest()
            name = f"{number:06}-{sha256}"
            if name in known:
                chunk, tallies[name] = known[name]
                chunk.link(draft / name)
            else:
                fresh.append(name)
                yield (batch,)

    reusable, groups, total = set(known), Groups(), Tally()
    # Joined files are indexed in memory, which would be copied with every batch.
    workers = None if reader.source.join else compute
    results = run_each(workers, "raw", partial(_read, screener), new_batches())
    for number, (screened, tally, grouped) in enumerate(results):
        (draft / f"{fresh[number]}.parquet").write_bytes(admit(screened))
        tallies[fresh[number]] = tally
        if not grouped:
            reusable.add(fresh[number])
        for conversation, lines in grouped.items():
            groups.setdefault(conversation, []).extend(lines)
    for name in sorted(tallies):
        total.add(tallies[name])
    if groups and reader.source.cursor_field:
        raise InputError(
            f"{reader.name} has a message in each row, and a cursor would cut its chats apart."
            " Remove cursor_field, or select each conversation as one row."
        )
    records = reader.read_groups(groups, total)
    for number, batch in enumerate(iter(lambda: list(islice(records, compute.piece_rows)), [])):
        (draft / f"grouped-{number:06}.parquet").write_bytes(admit(screener(batch)))
    reader.judge(total)
    if len(files := list(draft.glob("*.parquet"))) > 1:
        kept = {name: asdict(tally) for name, tally in tallies.items() if name in reusable}
        (draft / _TALLIES).write_text(json.dumps(kept))
    elif files:
        files[0].rename(draft / TABLE)
    else:
        (draft / TABLE).write_bytes(admit(screener([])))
    fields: dict[str, object] = {
        "source": source,
        "people_fields": total.people_fields,
        "columns": total.columns,
    }
    fields |= {"labels": asdict(total.labels), "scales": reader.scales}
    (draft / FIELDS_FILE).write_text(json.dumps(fields))
    admit.finish()
    return screener.requests


def _batches(reader: Reader, file: Path, max_rows: int) -> Iterator[list[bytes]]:
    """Yield batches of pickled records, which can be both hashed and sent to a worker."""
    batch, size = list[bytes](), 0
    for count, record in enumerate(reader.open(file), start=1):
        batch.append(pickle.dumps(record))
        size += len(batch[-1])
        if len(batch) == max_rows or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        if count % _REPORT_EVERY == 0:
            log.info(f"Reading {reader.name}: {count:,} rows so far")
    if batch:
        yield batch


def _read(screener: Screener, batch: list[bytes]) -> tuple[Screened, Tally, Groups]:
    tally, groups = Tally(), Groups()
    records: Iterator[Lazy] = map(pickle.loads, batch)
    return screener(screener.reader.read(records, tally, groups)), tally, groups


def _reusable_batches(context: Context, snapshot: str | None) -> dict[str, tuple[Chunk, Tally]]:
    store = context.workspace.store
    if not (snapshot and store.is_intact("snapshots", snapshot)):
        return {}
    if not (store.path("snapshots", snapshot) / _TALLIES).exists():
        return {}
    apply_suppressions(context.workspace, snapshot)
    tallies = json.loads((store.path("snapshots", snapshot) / _TALLIES).read_bytes())
    chunks = {chunk.path.stem: chunk for chunk in store.chunks("snapshots", snapshot)}
    parse = TypeAdapter(Tally).validate_python
    return {name: (chunks[name], parse(tallies[name])) for name in chunks if name in tallies}
