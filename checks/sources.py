"""Checks on the lines of source files that could not be read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from headwater.ledger.entries import CheckResult
from headwater.settings.sources import MAX_REPLIES
from headwater.steps.contract import Check

READABLE = Check("mostly_readable", "No source passes `checks.max_unreadable_share`.")
NOTHING_SET_ASIDE = Check("nothing_set_aside", "Every line was read.", blocking=False)

# Lines that were read, and gave no row. An export is often full of the first three.
NO_FEEDBACK = ["no_label", "no_ranked_replies", "not_selected", "suppressed"]
NO_FEEDBACK += ["no_consent", "replaced"]
_LIMITS = {"too_many_replies": f", where {MAX_REPLIES} is the most"}


def check_readable(
    files: Sequence[Mapping[str, Any]], set_aside: Sequence[Mapping[str, Any]], max_share: float
) -> list[CheckResult]:
    """Check the share of unreadable lines, from `raw`'s file details and its decisions."""
    set_aside = [line for line in set_aside if line["reason"] not in NO_FEEDBACK]
    unreadable: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for file in files:
        unreadable[file["source"]] += file["unreadable"]
        total[file["source"]] += file["unreadable"] + file["rows"]
    problems = []
    for source, count in unreadable.items():
        if count > max_share * total[source]:
            names = {file["path"] for file in files if file["source"] == source}
            problems.append(
                f"{count:,} of {total[source]:,} lines in the source {source} are unreadable"
                f" ({_first_few([line for line in set_aside if line['file'] in names])})."
                " `headwater preview FILE` shows how they are read."
                f" Repair them, or raise checks.max_unreadable_share from {max_share:g}."
            )
    summary = f"{len(set_aside):,} of {total.total():,} lines are unreadable"
    details = f" ({_first_few(set_aside)}). `headwater show raw --decisions` lists them."
    return [
        READABLE.result(not problems, " ".join(problems) or f"{summary}.", blames_input=True),
        NOTHING_SET_ASIDE.result(not set_aside, summary + (details if set_aside else ".")),
    ]


def _first_few(lines: Sequence[Mapping[str, Any]], limit: int = 3) -> str:
    named = [
        f"{line['file']}, line {line['line']}: {line['reason']}{_LIMITS.get(line['reason'], '')}"
        for line in lines[:limit]
    ]
    return "; ".join(named) + ("; and more" if len(lines) > limit else "")
