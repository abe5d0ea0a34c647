"""What `headwater preview` prints."""

import json
from collections import Counter
from collections.abc import Iterable

import click

from headwater.audit.reports.terminal import Json, harmless, printable, say, table
from headwater.errors import InputError
from headwater.settings.sources import MAX_REPLIES

_SHOWN = 5  # records, and lines set aside
_FACTS = (
    "authors", "annotators", "model_a", "model_b", "time", "segment", "label", "tie", "score",
    "reward",
)  # fmt: skip
_MAP_FIELDS = (
    "If its fields have other names or are nested, map them: --set fields.prompt=Ask.text"
    " --set fields.chosen=Good --set fields.rejected=Bad."
)
_REMEDIES = {
    "unknown_label": "Say what each verdict means: --set labels.first_one=a.",
    "label_is_not_up_or_down": "Say what each label means: --set labels.great=true.",
    "not_a_number": "Say what each rating means: --set labels.great=5.",
    "unknown_role": "Map them: --set \"fields.role=(who == 'me' && 'user') || 'assistant'\".",
    "no_label": "Map its verdict with fields.winner, or its sides with fields.chosen and rejected.",
    "too_many_replies": f"A row may rank {MAX_REPLIES} replies. Keep the best and the worst.",
    "content_is_not_text": "Headwater reads text, and these hold images, sound or files.",
}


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
        problem = set_aside[0]["problem"]
        raise InputError(f"No row could be read ({problem}). {_REMEDIES.get(problem, _MAP_FIELDS)}")


def _record(record: Json) -> None:
    facts = [f"{name} {record[name]}" for name in _FACTS if name in record]
    say(printable(" · ".join(["{file}, line {line}: {kind}".format(**record), *facts])), "bold")
    rows = []
    for part in ("prompt", "messages", "chosen", "rejected", "completion"):
        for index, message in enumerate(record.get(part, [])[:6]):
            text = printable(message["content"] or "(a tool call)")
            rows.append([part if index == 0 else "", message["role"], text])
    table([], rows)
