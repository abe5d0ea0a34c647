"""Results, laid out for a terminal. Markup is off: a file's name stays text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

Json = Mapping[str, Any]

_COLOURS = {
    **dict.fromkeys(["fresh", "passed", "promoted", "unchanged"], "green"),
    **dict.fromkeys(["stale", "warning", "inconclusive", "open"], "yellow"),
    **dict.fromkeys(["blocked", "failed", "held"], "red"),
}
_SCORERS = {
    "": "candidate",
    "champion.": "champion",
    "base.": "base model",
    "length.": "length alone",
}


def say(text: str = "", style: str | None = None) -> None:
    Console(markup=False, highlight=False, emoji=False).print(text, style=style, soft_wrap=True)


def printable(text: str, width: int = 130) -> str:
    """One short line, without the control characters that would steer a terminal."""
    line = " ".join("".join(c if c.isprintable() else " " for c in text[:400]).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def table(headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """A header that starts with > is over a column of numbers."""
    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=bool(headers))
    for header in headers:
        justify = "right" if header.startswith(">") else "left"
        grid.add_column(header.lstrip(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        cells = ("" if v is None else f"{v:,}" if isinstance(v, int) else str(v) for v in row)
        grid.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
    console = Console()
    if not console.is_terminal:
        console.width = 160
    console.print(grid)
    say()


def show_run(result: Json) -> None:
    assets = result["assets"]
    say()
    _accounting([asset for asset in assets.values() if "rows" in asset])
    show_disclosure(assets.get("minimized", {}).get("disclosure", []))
    if "recipe_comparison" in assets:
        _comparison(assets["recipe_comparison"])
    if "evaluation" in assets:
        _evaluation(assets["evaluation"])
    if "release" in assets:
        show_models(assets["release"]["models"])
    if not result["recomputed"]:
        say("Nothing had changed, so nothing was recomputed.")


def show_status(status: Json) -> None:
    assets = status["assets"].items()
    table(
        ["Asset", "State", "Version", ">Rows", "Why"],
        (
            [name, a["state"], (a["version"] or "")[:12], a["rows"], a["reason"]]
            for name, a in assets
        ),
    )
    show_models(status["models"])
    if waiting := status["awaiting_erasure"]:
        ids, due = ", ".join(r["id"] for r in waiting), min(r["deadline"] for r in waiting)
        say(f"Awaiting erasure, due from {due}: {ids}. Run `headwater erase`.", "yellow")
    if restricted := set(status["open_requests"]) - {request["id"] for request in waiting}:
        say(f"Restrictions: {', '.join(sorted(restricted))}. See `headwater requests`.")
    if rows := status["expired_rows"]:
        say(f"{rows:,} rows are past their retention. Run `headwater erase --expired`.", "yellow")
    say(f"MLflow: {status['mlflow_uri']}")


def show_asset(asset: Json) -> None:
    say(f"{asset['asset']} {asset['version']}", "bold")
    say("Built {built_at} in {seconds:g} s, as MLflow run {mlflow_run_id}".format(**asset))
    say("Deleted by an erasure\n" if asset["purged"] else f"Stored in {asset['path']}\n")
    if "files" in asset:
        files = (
            [f["source"], f["path"], ", ".join(f["layouts"]), f["rows"], f["unreadable"]]
            for f in asset["files"]
        )
        table(["Source", "File", "Layout", ">Rows", ">Unreadable"], files)
    if "rows" in asset:
        _accounting([asset])
        own = {
            k: v
            for k, v in asset["metrics"].items()
            if k not in asset and not k.startswith("dropped.")
        }
        if own:
            table(["Metric", ">Value"], ([name, f"{value:,.6g}"] for name, value in own.items()))
    show_disclosure(asset.get("disclosure", []))
    if asset["asset"] == "recipe_comparison":
        _comparison(asset)
    if asset["asset"] == "evaluation":
        _evaluation(asset)
    show_models(asset.get("models", {}))
    table(
        ["Check", "Result", "Finding"],
        ([c["check"], _result(c), c["message"]] for c in asset["checks"]),
    )


def show_decisions(decisions: Sequence[Json]) -> None:
    columns = ["file", "line", "action", "reason", "id"]
    table(
        ["File", ">Line", "Action", "Reason", "Row"], ([d[c] for c in columns] for d in decisions)
    )


def show_disclosure(entries: Sequence[Json]) -> None:
    actions, rows = ("redact", "abstract", "retain"), []
    for entry in entries:
        label = [
            entry[key] for key in ("model", "method", "prompts", "found", "exhausted", "calls")
        ]
        for name, counts in entry["types"].items():
            rows.append([*label, name, *(counts.get(action, 0) for action in actions)])
            label = [None] * len(label)
    if rows:
        headers = ["Model", "Method", ">Prompts", ">Solved", ">Over budget", ">Calls", "Type"]
        table([*headers, ">Redacted", ">Abstracted", ">Retained"], rows)


def _result(check: Json) -> str:
    return "passed" if check["passed"] else "failed" if check["blocking"] else "warning"


def _accounting(assets: Sequence[Json]) -> None:
    def reasons(counts: Json) -> str:
        return "\n".join(f"{count:,} {reason}" for reason, count in counts.items())

    table(
        ["Asset", ">Rows in", ">Kept", "Dropped", "Changed"],
        (
            [a["asset"], a["rows_in"], a["rows"], reasons(a["dropped"]), reasons(a["changed"])]
            for a in assets
        ),
    )


def _evaluation(evaluation: Json) -> None:
    metrics, rows = evaluation["metrics"], []

    interval = partial(_interval, metrics)

    for model in (name.removesuffix(".pairs") for name in metrics if name.endswith(".pairs")):
        label = [model, int(metrics[f"{model}.pairs"])]
        for prefix, scorer in _SCORERS.items():
            if (name := f"{model}.{prefix}accuracy") in metrics:
                rows.append([*label, scorer, interval(name), interval(f"{model}.{prefix}auc")])
                label = [None, None]
    if rows:
        table(["Held out", ">Pairs", "Scorer", "Accuracy (95%)", "AUC (95%)"], rows)
    measures = ("length", "stop_rate", "repetition", "leaks", "divergence")
    written = [
        [scorer, *(f"{metrics.get(f'policy.writing.{prefix}{m}', 0):.2f}" for m in measures)]
        for prefix, scorer in _SCORERS.items()
        if f"policy.writing.{prefix}length" in metrics
    ]
    if written:
        table(["Answers by", ">Tokens", ">Stop rate", ">Repetition", ">Leaks", ">Drift"], written)
    _report(evaluation)


def _comparison(comparison: Json) -> None:
    metrics = comparison["metrics"]
    names = [name for name in metrics if f"{name}_low" in metrics]
    table(["Comparison", "Estimate (95%)"], ([name, _interval(metrics, name)] for name in names))
    _report(comparison)


def _report(asset: Json) -> None:
    if "report" in asset:
        say(f"Report: {asset['report']}\n")


def _interval(metrics: Json, name: str) -> str:
    return f"{metrics[name]:.3f} ({metrics[name + '_low']:.2f} to {metrics[name + '_high']:.2f})"


def show_models(models: Json) -> None:
    for model in models.values():
        champion = f"version {model['champion']}" if model["champion"] else "none"
        say(
            "{name} version {candidate}: {outcome}. Champion: {0}.".format(champion, **model),
            _COLOURS[model["outcome"]],
        )
        say(f"  {model['reason']}")
        if model.get("champion_tainted"):
            say(
                "  The champion learned from rows that may no longer be used. Run `headwater run`.",
                "red",
            )
    if models:
        say()
