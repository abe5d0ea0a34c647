"""Time near-duplicate removal beside datatrove's MinHash, and score both on planted copies.

    python benchmarks/near_duplicates.py --datatrove-python path/to/env/bin/python

The rows are generated pairs of about 900 characters. A tenth are copies with small edits, which
should go. Another tenth keep a row's prompt and change one or both replies, and should stay.
datatrove runs in an environment of its own:

    pip install datatrove "xxhash<4" regex orjson spacy tokenizers
"""

import argparse
import json
import random
import statistics
import string
import subprocess
import tempfile
import time
from collections import Counter
from itertools import accumulate
from pathlib import Path

import polars as pl

from headwater.curation.filtering.near_duplicates import find_near_duplicates
from headwater.records.schema import to_frame
from headwater.settings.schema import FilterSettings

Texts = tuple[str, str, str]


def generate(count: int, seed: int) -> tuple[list[Texts], list[int]]:
    """Return rows, and a family number for each. A copy shares its original's."""
    rng = random.Random(seed)
    words = [
        "".join(rng.choices(string.ascii_lowercase, k=2 + min(n // 20, rng.randrange(8))))
        for n in range(20_000)
    ]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(low: int, high: int) -> str:
        return " ".join(rng.choices(words, cum_weights=zipf, k=rng.randint(low, high))) + "."

    def edited(original: str) -> str:
        tokens = original.split()
        position, word = rng.randrange(len(tokens)), rng.choice(words)
        tokens[position : position + rng.randint(0, 1)] = [word] * rng.randint(
            0, 1
        )  # add, drop or swap
        return rng.choice([str, str.upper, lambda t: t.replace(" ", "  ")])(" ".join(tokens))

    rows = [(text(20, 60), text(30, 110), text(30, 110)) for _ in range(count * 8 // 10)]
    families = list(range(len(rows)))
    for family in rng.choices(families, k=count // 10):
        rows.append(tuple(map(edited, rows[family])))
        families.append(family)
    for prompt, chosen, _ in rng.sample(rows, count - len(rows)):
        families.append(len(rows))
        rows.append((prompt, rng.choice([chosen, text(30, 110)]), text(30, 110)))
    return rows, families


def score(removed: set[int], families: list[int]) -> str:
    """Format precision and recall. A removal is right as long as one row of its family stays."""
    sizes, gone = Counter(families), Counter(families[row] for row in removed)
    right = sum(min(count, sizes[family] - 1) for family, count in gone.items())
    return (
        f"precision {right / len(removed):.4f}  recall {right / (len(families) - len(sizes)):.4f}"
    )


def headwater(rows: list[Texts], folder: Path) -> tuple[float, set[int]]:
    """Time the removal from Parquet to Parquet, as datatrove also reads and writes its rows."""
    to_frame(
        {"id": str(n), "source": "s", "kind": "pair", "label": 1.0, "people": []}
        | {
            part: [{"role": role, "content": text}]
            for part, role, text in zip(
                ("prompt", "a", "b"), ("user", "assistant", "assistant"), row, strict=True
            )
        }
        for n, row in enumerate(rows)
    ).write_parquet(folder / "in.parquet")
    times = []
    for _ in range(3):
        started = time.perf_counter()
        frame = pl.read_parquet(folder / "in.parquet")
        copies = find_near_duplicates(frame, FilterSettings().near_duplicate_similarity)
        frame.join(copies, on="id", how="anti").write_parquet(folder / "out.parquet")
        times.append(time.perf_counter() - started)
    return statistics.median(times), set(map(int, copies["id"]))


def datatrove(
    rows: list[Texts], folder: Path, python: str, tokenizer: str
) -> tuple[float, set[int]]:
    (folder / "in").mkdir(exist_ok=True)
    for shard in range(2):
        lines = (
            json.dumps({"id": str(n), "text": "\n".join(rows[n])})
            for n in range(shard, len(rows), 2)
        )
        (folder / "in" / f"{shard}.jsonl").write_text("\n".join(lines))
    script = Path(__file__).with_name("datatrove_peer.py")
    done = subprocess.run(
        [python, script, folder, tokenizer], stdout=subprocess.PIPE, text=True, check=True
    )
    kept = {
        int(json.loads(line)["id"])
        for f in (folder / tokenizer / "out").iterdir()
        for line in f.open()
    }
    return float(done.stdout.split()[-1]), set(range(len(rows))) - kept


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--datatrove-python")
    arguments = parser.parse_args()
    rows, families = generate(arguments.rows, arguments.seed)
    print(f"{len(rows):,} rows of {sum(len(t) for r in rows for t in r) // len(rows)} characters")
    with tempfile.TemporaryDirectory() as folder:
        results = {"Headwater": headwater(rows, Path(folder))}
        for tokenizer in ("default", "whitespace") if arguments.datatrove_python else ():
            results[f"datatrove, {tokenizer} words"] = datatrove(
                rows, Path(folder), arguments.datatrove_python, tokenizer
            )
    for name, (seconds, removed) in results.items():
        ratio = seconds / results["Headwater"][0]
        speed = f"{seconds:6.1f} s  {len(rows) / seconds:7,.0f} rows/s  {ratio:5.1f}x"
        print(f"{name:<28} {speed}  {score(removed, families)}")
