"""Score the dissatisfaction detector against people's ratings, and against marked corrections.

    python benchmarks/dissatisfaction.py path/to/data

The files are read through the mappings in examples/mappings.toml. The detector sees the user's next
message and nothing else, so a last turn is not counted. A bad reply is one rated below mid-scale.
Many such replies draw no complaint, so the fair test is the last: MathConverse's authors marked the
messages that correct the assistant.
"""

import argparse
import csv
from itertools import pairwise
from pathlib import Path

import numpy as np

from headwater.curation.dissatisfaction import verdict_in
from headwater.curation.intake.reading import read_records
from headwater.settings.loading import parse_settings
from headwater.stats.intervals import accuracy

MAPPINGS = Path(__file__).parent.parent / "examples" / "mappings.toml"
CORRECTS = "Correcting the AI's output (explicitly or implicitly)"
SOURCES = {"documents": "simulatorarena", "halie": "halie-dialogue", "mathconverse": "mathconverse"}


def share(hits: np.ndarray, chats: np.ndarray) -> str:
    estimate = accuracy(np.where(hits, 1.0, -1.0), chats)
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"


def show(title: str, turns: list[tuple[int, bool, str]]) -> None:
    """Print the scores on turns, each a chat's number, whether it is bad, and the next message."""
    chats, bad, messages = map(np.array, zip(*turns, strict=True))
    flagged = np.array([verdict_in(message) is False for message in messages])
    print(
        f"{title:<20} {len(turns):5,} turns, {bad.mean():.0%} bad, {flagged.sum():3} flagged",
        f" precision {share(bad[flagged], chats[flagged])}",
        f" recall {share(flagged[bad], chats[bad])}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    sources = parse_settings(f"name = 'bench'\n{MAPPINGS.read_text()}").sources
    for name, title in SOURCES.items():
        source, turns = sources[name], []
        for chat, record in enumerate(read_records(data / source.path[0], name, source, data)):
            for reply, following in pairwise(record.get("a", [])):
                if reply.get("score") is not None:
                    turns.append((chat, reply["score"] < 0.5, following["content"]))
        show(title, turns)
    with (data / "mathconverse" / "annotated_taxonomy.csv").open(newline="") as file:
        rows = enumerate(csv.DictReader(file))
        show(
            "marked corrections", [(n, row[CORRECTS] == "y", row["user_query"]) for n, row in rows]
        )
