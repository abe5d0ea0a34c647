"""Say what the latest delivery of feedback changed, for `Project.changes`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from headwater.assets.graph import graph_of
from headwater.assets.measures.shifts import NewRows, previous_delivery
from headwater.audit.export import require_no_erasure, require_writable, writing
from headwater.audit.reports import render
from headwater.checks.shifts import Shift
from headwater.ledger.entries import Build
from headwater.settings.schema import Checks
from headwater.steps.contract import Context
from headwater.steps.freshness import require_sound

Json = dict[str, Any]

_TOPICS = 3  # shown for a source. Other measures show their largest shift alone
_METRICS = ("accuracy", "reward", "score", "ability", "writing.length", "pass_rate")


def describe_changes(context: Context, page: Path | None, force: bool) -> Json:
    require_no_erasure(context)
    require_sound(graph_of(context), context, ("unlearned",), "compare the rows")
    changes: Json = {"since": None, "sources": [], "shifts": [], "top_contributor": None}
    if earlier := previous_delivery(context):
        new, limits = NewRows(context, earlier), context.settings.checks
        top = new.top_contributor()
        changes = {
            "since": f"{earlier.at:%Y-%m-%d}",
            "sources": new.counts().to_dicts(),
            "shifts": [_describe(shift, limits) for shift in _largest(new.shifts(), limits)],
            "top_contributor": top and _describe(top, limits),
        }
    changes["weeks"] = list(_weeks(context))
    if page:
        require_writable(context, page, force)
        with writing(page) as draft:
            draft.write_text(
                render("changes", project=context.settings.name, versions={}, **changes), "utf-8"
            )
    return changes


def _largest(shifts: list[Shift], limits: Checks) -> Iterator[Shift]:
    ordered = sorted(
        shifts, key=lambda s: (s.source, s.measure, not s.holds_release(limits), -s.size)
    )
    for (_, measure), group in groupby(ordered, lambda shift: (shift.source, shift.measure)):
        yield from list(group)[: _TOPICS if measure == "topics" else 1]


def _describe(shift: Shift, limits: Checks) -> Json:
    return {
        "source": shift.source,
        "measure": shift.measure,
        "value": shift.value,
        "before": shift.before,
        "now": shift.now,
        "holds_release": shift.holds_release(limits),
    }


def _weeks(context: Context) -> Iterator[Json]:
    """Yield the last results on each delivery of feedback, oldest first."""
    ledger, weeks = context.workspace.ledger, defaultdict[str, Json](dict)
    results = (b for b in ledger.history(Build) if b.asset in ("evaluation", "suites"))
    for build in reversed([build for build in results if "raw" in build.ancestors]):
        raw, models = ledger.build(build.ancestors["raw"]), list(build.fingerprint.inputs)
        owners = models if build.asset == "evaluation" else context.settings.suites
        names = (f"{owner}.{metric}" for owner in owners for metric in _METRICS)
        week = weeks[str(raw.fingerprint.parameters["files"])]
        week.setdefault("metrics", {}).update(
            {n: build.metrics[n] for n in names if n in build.metrics}
        )
        week |= {"date": f"{build.at:%Y-%m-%d}", "rows": raw.counts.rows if raw.counts else 0}
    yield from weeks.values()
