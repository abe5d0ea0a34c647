"""Count how each kind of row fares on every chat template that TRL ships.

    PYTHONPATH=tests python benchmarks/templates.py [--each]

tests/models/test_templates.py holds each rendering, and each reason, to `apply_chat_template`.
"""

import argparse
from collections import Counter

from chat_templates import ROWS, TEMPLATES, renderer_of, row_of
from headwater.models.policy.rendering import UnusableError


def outcome(template: str, kind: str) -> str:
    try:
        return renderer_of(template).render(row_of(kind)).change or "exact"
    except UnusableError as reason:
        return str(reason)


def print_table(rows: list[list]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print("|", " | ".join(map(str, row)), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", action="store_true", help="print a line for each template")
    arguments = parser.parse_args()
    outcomes = {name: [outcome(name, kind) for kind in ROWS] for name in TEMPLATES}
    if arguments.each:
        print_table([["", *ROWS], *([name, *row] for name, row in outcomes.items())])
    else:
        counts = dict(zip(ROWS, map(Counter, zip(*outcomes.values(), strict=True)), strict=True))
        names = list(sum(counts.values(), Counter()))
        print_table(
            [["", *names], *([kind, *map(counts[kind].__getitem__, names)] for kind in ROWS)]
        )
