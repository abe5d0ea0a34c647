"""Score the dissatisfaction detector against the ratings of the people who had the chats.

    python benchmarks/dissatisfaction.py path/to/data

The files are read through the mappings in examples/mappings.toml. The detector sees the user's next
message and nothing else, so a last turn is not counted. A bad reply is one rated below mid-scale.
"""

import argparse
from pathlib import Path

import numpy as np

from headwater.curation.dissatisfaction import verdict_in
from headwater.curation.intake.reading import read_records
from headwater.settings.loading import parse_settings
from headwater.stats.intervals import accuracy

MAPPINGS = Path(__file__).parent.parent / "examples" / "mappings.toml"
SOURCES = {"documents": "simulatorarena", "halie": "halie-dialogue", "mathconverse": "mathconverse"}


def share(hits: np.ndarray, chats: np.ndarray) -> str:
    estimate = accuracy(np.where(hits, 1.0, -1.0), chats)
    return f"{estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    sources = parse_settings(f"name = 'bench'\n{MAPPINGS.read_text()}").sources
    for name, title in SOURCES.items():
        source, turns = sources[name], []
        for chat, record in enumerate(read_records(data / source.path[0], name, source, data)):
            for reply, following in zip(record.get("a", []), record.get("a", [])[1:], strict=False):
                if reply.get("score") is not None:
                    complains = verdict_in(following["content"]) is False
                    turns.append((chat, reply["score"] < 0.5, complains))
        chats, bad, flagged = map(np.array, zip(*turns, strict=True))
        print(
            f"{title:<15} {len(turns):5,} turns, {bad.mean():.0%} bad, {flagged.sum():3} flagged",
            f" precision {share(bad[flagged], chats[flagged])}",
            f" recall {share(flagged[bad], chats[bad])}",
        )
