"""What `headwater preview` prints."""

import json
from collections import Counter
from collections.abc import Iterable

import click

from headwater.audit.reports.terminal import Json, harmless, printable, say, table
from headwater.errors import InputError

_SHOWN = 5  # records, and lines set aside
_FACTS = (
    "authors", "annotators", "model_a", "model_b", "time", "segment", "label", "tie", "score",
    "reward",
)  # fmt: skip


def show_preview(results: Iterable[Json], everything: bool, as_json: bool) -> None:
    """Print records, then a summary. With `as_json`, the summary goes to standard error."""
    read: Counter[tuple[str, str]] = Counter()
    set_aside = []
    for result in results:
        if "problem" in result:
            set_aside.append(result)
            continue
        read[result["layout"], result["kind"]] += 1
        if everything or read.total() <= _SHOWN:
            click.echo(json.dumps(result)) if as_json else _record(result)
    lines = [f"{count:,} read as {layout} ({kind})" for (layout, kind), count in read.items()]
    problems = Counter(result["problem"] for result in set_aside)
    lines += [f"{count:,} set aside as {problem}" for problem, count in problems.items()]
    shown = set_aside if everything else set_aside[:_SHOWN]
    lines += ["  {file}, line {line}: {problem}".format(**result) for result in shown]
    for line in lines:
        click.echo(harmless(line), err=as_json)
    if not read and not set_aside:
        raise InputError("The file holds no rows. Check that the export finished.")
    if not read:
        raise InputError(
            f"No row could be read ({set_aside[0]['problem']}). If its fields have other names,"
            " map them: --set fields.prompt=Ask --set fields.chosen=Good --set fields.rejected=Bad."
        )


def _record(record: Json) -> None:
    facts = [f"{name} {record[name]}" for name in _FACTS if name in record]
    say(printable(" · ".join(["{file}, line {line}: {kind}".format(**record), *facts])), "bold")
    rows = []
    for part in ("prompt", "messages", "chosen", "rejected", "completion"):
        for index, message in enumerate(record.get(part, [])[:6]):
            text = printable(message["content"] or "(a tool call)")
            rows.append([part if index == 0 else "", message["role"], text])
    table([], rows)
