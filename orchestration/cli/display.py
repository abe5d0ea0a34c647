"""Runs, assets and the project's status, laid out for a terminal."""

from collections.abc import Sequence

from headwater.audit.reports.terminal import COLOURS, Json, interval, say, table
from headwater.ledger.entries import BY_HAND
from headwater.orchestration.cli.studies_display import show_study

_SCORERS = {
    "": "candidate",
    "champion.": "champion at the time",
    "best.": "best so far",
    "base.": "base model",
    "length.": "length alone",
}


def show_run(result: Json) -> None:
    assets = result["assets"]
    say()
    if counted := [asset for asset in assets.values() if "rows" in asset]:
        show_row_counts(counted)
    show_disclosure(assets.get("minimized", {}).get("disclosure", []))
    for asset in assets.values():
        show_study(asset)
    if "evaluation" in assets:
        _show_evaluation(assets["evaluation"])
    if "release" in assets:
        show_models(assets["release"]["models"])
    if last := assets.get("release") or assets.get("evaluation"):
        _show_report(last)
    if not result["recomputed"]:
        say("Nothing had changed, so nothing was recomputed.")


def show_status(status: Json) -> None:
    assets = (
        [name, asset["state"], (asset["version"] or "")[:12], asset["rows"], asset["reason"]]
        for name, asset in status["assets"].items()
    )
    table(["Asset", "State", "Version", ">Rows", "Why"], assets)
    show_models(status["models"])
    if waiting := status["awaiting_erasure"]:
        ids, due = ", ".join(r["id"] for r in waiting), min(r["deadline"] for r in waiting)
        say(f"Awaiting erasure, due from {due}: {ids}. Run `headwater erase`.", "yellow")
    if awaiting := status["awaiting_models"]:
        show_awaiting(awaiting)
    if restricted := set(status["open_requests"]) - {*awaiting, *(r["id"] for r in waiting)}:
        ids = ", ".join(sorted(restricted))
        say(f"Restrictions and legal holds: {ids}. See `headwater requests`.")
    if rows := status["expired_rows"]:
        say(f"{rows:,} rows are past their retention. Run `headwater erase --expired`.", "yellow")
    say(f"MLflow: {status['mlflow_uri']}")


def show_awaiting(request_ids: Sequence[str]) -> None:
    say(
        f"Still open for the imported policy: {', '.join(request_ids)}. `headwater import` a clean"
        " one, or delete the original and run `headwater requests attest ID`.\n",
        "yellow",
    )


def show_asset(asset: Json) -> None:
    say(f"{asset['asset']} {asset['version']}", "bold")
    say("Built {built_at} in {seconds:g} s, as MLflow run {mlflow_run_id}".format(**asset))
    say("Since deleted\n" if asset["purged"] else f"Stored in {asset['path']}\n")
    if "files" in asset:
        files = (
            [f["source"], f["path"], ", ".join(f["layouts"]), f["rows"], f["unreadable"]]
            for f in asset["files"]
        )
        table(["Source", "File", "Layout", ">Rows", ">Unreadable"], files)
    if "rows" in asset:
        show_row_counts([asset])
        metrics = [
            [name, f"{value:,.6g}"]
            for name, value in asset["metrics"].items()
            if name not in asset and not name.startswith("dropped.")
        ]
        if metrics:
            table(["Metric", ">Value"], metrics)
    show_disclosure(asset.get("disclosure", []))
    show_study(asset)
    if approvals := asset.get("approvals"):
        rows = []
        for name, rule in approvals.items():
            state = "suspended" if rule["suspended"] else "in force"
            rows.append([name, state, rule["feature"], rule["match"], rule.get("pairs")])
        table(["Approval", "State", ">Feature", ">Match", ">Pairs"], rows)
    if asset["asset"] == "evaluation":
        _show_evaluation(asset)
    show_models(asset.get("models", {}))
    for model in asset.get("models", {}).values():
        if conditions := model.get("conditions"):
            findings = (condition.values() for condition in conditions)
            table([f"Gate on {model['name']}", "Result", "Finding"], findings)
    if asset["asset"] in ("evaluation", "release"):
        _show_report(asset)
    checks = ([check["check"], _result(check), check["message"]] for check in asset["checks"])
    table(["Check", "Result", "Finding"], checks)


def show_decisions(decisions: Sequence[Json]) -> None:
    columns = {"file": "File", "line": ">Line", "action": "Action", "reason": "Reason", "id": "Row"}
    if any(decision["by"] for decision in decisions):
        columns |= {"old_label": ">Was", "new_label": ">Now", "by": "By"}
    table([*columns.values()], ([decision[name] for name in columns] for decision in decisions))


def show_disclosure(summaries: Sequence[Json]) -> None:
    totals = ("model", "method", "prompts", "found", "exhausted", "calls")
    actions, rows = ("redact", "abstract", "retain"), []
    for summary in summaries:
        label = [summary[key] for key in totals]
        for name, counts in summary["types"].items():
            rows.append([*label, name, *(counts.get(action, 0) for action in actions)])
            label = [None] * len(label)
    if rows:
        headers = ["Model", "Method", ">Prompts", ">Solved", ">Over budget", ">Calls", "Type"]
        table([*headers, ">Redacted", ">Abstracted", ">Retained"], rows)


def _result(check: Json) -> str:
    return "passed" if check["passed"] else "failed" if check["blocking"] else "warning"


def show_row_counts(assets: Sequence[Json]) -> None:
    def reasons(counts: Json) -> str:
        return "\n".join(f"{count:,} {reason}" for reason, count in counts.items())

    rows = (
        [a["asset"], a["rows_in"], a["rows"], reasons(a["dropped"]), reasons(a["changed"])]
        for a in assets
    )
    table(["Asset", ">Rows in", ">Kept", "Dropped", "Changed"], rows)


def _scorers(evaluation: Json, model: str) -> dict[str, str]:
    """Label each scorer by its metrics' prefix. A model is named by its version number."""
    labels = dict(_SCORERS)
    for prefix, role in (("", "candidate"), ("champion.", "champion")):
        if number := evaluation["compared"].get(model, {}).get(role):
            labels[prefix] = f"version {number}" + (" (champion before it)" if prefix else "")
    return labels


def _show_evaluation(evaluation: Json) -> None:
    metrics, rows = evaluation["metrics"], []
    for model in (name.removesuffix(".pairs") for name in metrics if name.endswith(".pairs")):
        label = [model, int(metrics[f"{model}.pairs"])]
        for prefix, scorer in _scorers(evaluation, model).items():
            if (name := f"{model}.{prefix}accuracy") in metrics:
                auc = interval(metrics, f"{model}.{prefix}auc")
                rows.append([*label, scorer, interval(metrics, name), auc])
                label = [None, None]
    if rows:
        table(["Held out", ">Pairs", "Scorer", "Accuracy (95%)", "AUC (95%)"], rows)
    for name in (name.removesuffix(".items") for name in metrics if name.endswith(".items")):
        model, _, measure = name.partition(".")
        scorers = _scorers(evaluation, model)
        if measure == "score":
            scorers["base."] = "baseline"
        named = {f"{model}.{prefix}{measure}": scorer for prefix, scorer in scorers.items()}
        rows = [[scorer, interval(metrics, key)] for key, scorer in named.items() if key in metrics]
        title = f"{model}, on {metrics[f'{name}.items']:,.0f} held out"
        table([title, f"{measure.capitalize()} (95%)"], rows)
    measures = ("length", "stop_rate", "repetition", "leaks", "divergence")
    written = [
        [scorer, *(f"{metrics.get(f'policy.writing.{prefix}{m}', 0):.2f}" for m in measures)]
        for prefix, scorer in _scorers(evaluation, "policy").items()
        if f"policy.writing.{prefix}length" in metrics
    ]
    if written:
        table(["Answers by", ">Tokens", ">Stop rate", ">Repetition", ">Leaks", ">Drift"], written)
    if "policy.judge.win_rate" in metrics:
        names = {
            "win_rate": "prefers the candidate, at equal length",
            "agreement": "agrees with your votes",
        }
        shares = ((label, f"policy.judge.{name}") for name, label in names.items())
        table(
            ["The judge", "Share (95%)"],
            ([label, interval(metrics, key)] for label, key in shares if key in metrics),
        )


def _show_report(asset: Json) -> None:
    if "report" in asset:
        say(f"Report: {asset['report']}\n")


def show_models(models: Json) -> None:
    for model in models.values():
        champion = f"version {model['champion']}" if model["champion"] else "none"
        if model["outcome"] in BY_HAND:
            line = "{name}: {outcome}. Champion: {0}. Candidate: version {candidate}."
        else:
            line = "{name} version {candidate}: {outcome}. Champion: {0}."
        say(line.format(champion, **model), COLOURS[model["outcome"]])
        say(f"  {model['reason']}")
        for condition in model.get("conditions", []):
            if condition["result"] != "passed" and condition["finding"] not in model["reason"]:
                say(f"  {condition['finding']}")
        if model.get("champion_tainted"):
            warning = "The champion learned from rows that may no longer be used."
            say(f"  {warning} Run `headwater run`.", "red")
        if model.get("champion_approximate"):
            say("  The champion is approximately unlearned. `headwater run` retrains it.", "yellow")
    if models:
        say()
