"""Time `headwater trace`, from the shell to its answer, on a project of a million generated rows.

    python benchmarks/trace_speed.py --rows 1000000

The store is written directly, in its real format: five data versions, and two models that each
consumed four rows in five. No step runs, since only the size of their output matters here.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from headwater.curation.intake.snapshot import SNAPSHOT
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckRun, Fingerprint
from headwater.orchestration import Project
from headwater.records.schema import INDEX, conform
from headwater.workspace.local import Workspace

DATA = ["raw", "filtered", "minimized", "unlearned", "relabelled"]
ROWS_PER_PERSON = 20


def generate(workspace: Workspace, count: int) -> pl.DataFrame:
    draw = np.random.default_rng(0)

    def hashes() -> pl.Series:
        return pl.Series([draw.bytes(16).hex() for _ in range(count)])

    def turn(role: str) -> pl.Expr:
        words = (
            pl.Series(draw.integers(0, 5000, (count, 20))).arr.to_list().cast(pl.List(pl.String))
        )
        text = pl.lit(words.list.join(" w"))
        return pl.concat_list(
            pl.struct(role=pl.lit(role), content=text, tool_calls=None, score=None)
        )

    people = pl.Series([workspace.key.pseudonym(f"p{n}") for n in range(count // ROWS_PER_PERSON)])
    authors = people.gather(draw.integers(0, len(people), count))
    return pl.DataFrame({"id": hashes().sort(), "copy_key": hashes()}).with_columns(
        source=pl.lit("s"),
        kind=pl.lit("pair"),
        prompt=turn("user"),
        a=turn("assistant"),
        b=turn("assistant"),
        people=pl.concat_list(pl.struct(role=pl.lit("author"), pseudonym=authors)),
        identities=pl.concat_list(
            pl.struct(
                role=pl.lit("author"), field=pl.lit("who"), pseudonym=authors, lookalike=authors
            )
        ),
        content=hashes(),
        file=pl.lit("feedback.jsonl"),
        line=pl.int_range(1, count + 1),
    )


def write_project(workspace: Workspace, rows: pl.DataFrame) -> None:
    store, ancestors = workspace.store, dict[str, int]()

    def add(asset: str, namespace: str, frame: pl.DataFrame, **fields) -> None:
        store.put_frame(namespace, version := digest(asset), frame)
        fingerprint = Fingerprint(code="", parameters={"sources": {"s": {}}}, inputs={})
        facts = {
            "asset": asset,
            "step_version": 1,
            "version": version,
            "mlflow_run_id": "",
            "seconds": 0,
        }
        build = Build(
            fingerprint=fingerprint,
            namespace=namespace,
            ancestors=dict(ancestors),
            **facts,
            **fields,
        )
        number = workspace.ledger.append(build).number
        check_run = CheckRun(asset=asset, build=number, version=version, thresholds="", results=[])
        workspace.ledger.append(check_run)
        ancestors.update({asset: number} if namespace == "rows" else {})

    records = conform(rows)
    store.put_frame("tables", index := digest("index"), conform(rows, INDEX))
    store.put_frame("snapshots", snapshot := digest("snapshot"), conform(rows, SNAPSHOT))
    file = {"source": "s", "path": "feedback.jsonl", "sha256": snapshot, "snapshot": snapshot}
    add("raw", "rows", records, tables={"index": index}, details={"files": [file]})
    for asset in DATA[1:-1]:
        add(asset, "rows", records)
    votes = pl.concat_list(pl.struct("id", label=pl.lit(1.0)))
    add("relabelled", "rows", records.with_columns(votes=votes))
    consumed = rows.filter(pl.col("line") % 5 > 0).select(
        "id", opening="copy_key", via=pl.lit("trained"), shard=pl.lit(0)
    )
    for asset in ("reward_model", "policy"):
        store.put_frame("tables", table := digest(asset), consumed)
        details = {"shard_tokens": [0]}
        add(asset, "weights", pl.DataFrame(), tables={"consumed": table}, details=details)


def timed(folder: str, *arguments: str) -> tuple[float, str]:
    command = [str(Path(sys.executable).with_name("headwater")), "-C", folder, "trace", *arguments]
    started = time.perf_counter()
    output = subprocess.check_output(command, text=True)
    return time.perf_counter() - started, output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Project.init(folder, name="large").folder)
        rows = generate(workspace, parser.parse_args().rows)
        write_project(workspace, rows)
        phrase = " ".join(rows["prompt"][7][0]["content"].split()[3:6])
        questions = {"subject": "p7", "row": rows["id"][7], "mention": phrase, "model": "policy"}
        del rows
        for target, value in questions.items():
            seconds = statistics.median(timed(folder, f"--{target}", value)[0] for _ in range(3))
            trace = json.loads(timed(folder, f"--{target}", value, "--json")[1])
            print(f"trace --{target:<8} {seconds:5.1f} s  {len(trace['rows']):>9,} rows")
