"""A million generated pairs from `raw` to `relabelled`, then 1% more, then one erasure.

    python benchmarks/scale.py FOLDER [--rows 100000 1000000]

A pair is about a kilobyte of English words. One in ten has an email address or a phone number, and
one in a hundred each is an exact copy, a near-copy, and another person's vote on an earlier pair.
Each person has twenty rows, anywhere in the file. The detector is `rules`. Memory is the peak of
the proportional set sizes of all the command's processes together.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import psutil
from faker.providers.lorem.en_US import Provider

from headwater.storage.store import size_of

WORDS = Provider.word_list
WEIGHTS = list(accumulate(1 / (rank + 10) for rank in range(len(WORDS))))
SETTINGS = """name = "scale"
[minimize]
detector = "rules"
[sources.generated]
path = "data/*.jsonl"
subject_field = "user"
"""


def pairs(count, people, seed, sentences=6):
    draw, earlier = random.Random(seed), []

    def sentence():
        words = draw.choices(WORDS, cum_weights=WEIGHTS, k=draw.randint(6, 14))
        return " ".join(words).capitalize() + "."

    def text(sentences):
        return " ".join(sentence() for _ in range(sentences))

    def phone_number():
        return f"+1 415 555 {draw.randint(100, 199):04}"

    for _ in range(count):
        kind, user = draw.random(), f"user-{draw.randrange(people)}"
        if earlier and kind < 0.03:
            row = draw.choice(earlier)
            copy_near_copy_or_vote = [{}, {"chosen": row["chosen"] + " Thanks."}, {"user": user}]
            row = row | copy_near_copy_or_vote[int(100 * kind)]
        else:
            row = {"prompt": text((sentences + 1) // 2), "chosen": text(sentences)}
            row |= {"rejected": text(sentences), "user": user}
            if kind > 0.9:
                contact = f"{user}@corp.io" if kind > 0.95 else phone_number()
                row["prompt"] += f" Reach me at {contact}"
            if draw.random() < 0.05:
                earlier.append(row)
        yield row


def measure(folder, *arguments):
    """Run a command, and return its seconds and its peak memory in GB."""
    command = [Path(sys.executable).with_name("headwater"), "-C", folder, *arguments]
    started, peak = time.perf_counter(), 0
    with (folder / "log.txt").open("a") as log:
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in tree))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.5)
    if process.returncode:
        sys.exit(f"The command failed. See {folder / 'log.txt'}")
    return time.perf_counter() - started, peak / 1e9


def run(folder, count):
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "data").mkdir(parents=True)
    (folder / "headwater.toml").write_text(SETTINGS)
    first = None
    for name, (file, rows, command) in {
        "first run": ("old", count, ["run", "relabelled"]),
        "1% more, in a new file": ("new", count // 100, ["run", "relabelled"]),
        "1% more, appended": ("old", count // 100, ["run", "relabelled"]),
        "one erasure, with its purge": ("old", 0, ["erase", "--subject", "user-7", "--yes"]),
    }.items():
        if rows:
            with (folder / "data" / f"{file}.jsonl").open("a") as lines:
                lines.writelines(json.dumps(row) + "\n" for row in pairs(rows, count // 20, name))
        seconds, memory = measure(folder, *command)
        first, stored = first or seconds, size_of([folder / ".headwater"]) / 1e9
        print(
            f"{count:,} rows, {name}: {seconds:.0f} s ({seconds / first:.0%}),"
            f" {memory:.1f} GB; {stored:.1f} GB stored",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    for count in arguments.rows:
        run(arguments.folder / str(count), count)
