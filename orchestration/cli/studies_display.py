"""Print the results of the optional assets."""

from headwater.audit.reports.terminal import Json, interval, printable, say, table
from headwater.settings.methods import installed_methods, load_method


def show_study(asset: Json) -> None:
    """Print the results of an optional asset. Any other asset prints nothing."""
    name = asset["asset"]
    show = _BUILT_IN.get(name) or (
        "report" in asset and name in installed_methods() and load_method(name).show
    )
    if show and not asset["purged"]:
        show(asset)
        say(f"Report: {asset['report']}\n" if "report" in asset else "")


def _show_suites(asset: Json) -> None:
    metrics = asset["metrics"]
    suites = [name.removesuffix(".cases") for name in metrics if name.endswith(".cases")]

    def row(suite: str) -> list[object]:
        rates = (metrics.get(f"{suite}.{model}pass_rate") for model in ("", "champion.", "base."))
        cases, failing = (int(metrics[f"{suite}.{name}"]) for name in ("cases", "newly_failing"))
        return [suite, cases, *(None if rate is None else f"{rate:.0%}" for rate in rates), failing]

    table(
        ["Suite", ">Cases", ">Candidate", ">Champion", ">Base", ">Newly failing"], map(row, suites)
    )


def _show_features(asset: Json) -> None:
    metrics, features = asset["metrics"], sorted(asset["features"], key=lambda f: -f["win_rate"])
    rows = (
        [
            feature["feature"],
            printable(feature["name"], 60) + (" (weak)" if feature["weak"] else ""),
            f"{feature['fidelity']:.2f}",
            f"{feature['prevalence']:.0%}",
            interval(feature, "win_rate"),
            feature["verdict"] + (", subjective" if feature["subjective"] else ""),
        ]
        for feature in features
    )
    headers = [">Feature", "The reply…", ">Fidelity", ">Of pairs", "Wins at equal length"]
    table([*headers, "Verdict"], rows)
    if metrics["test_votes"]:
        inputs = {"length": "length alone", "sparse": "these features", "dense": "whole embeddings"}
        aucs = ([label, interval(metrics, f"{name}_auc")] for name, label in inputs.items())
        table(["From", "Held-out AUC (95%)"], aucs)


def _show_unlearning(asset: Json) -> None:
    if not (done := asset.get("unlearning")):
        say(f"Nothing was unlearned. {asset['reason']}")
        return
    why = {
        "steps": "its limit",
        "utility_floor": "the last that were above the utility floor",
        "holdout": "once they were as unlikely as the holdout",
    }[done["stop"]]
    summary = "Unlearned {examples:,} examples by {method}, and stopped after {steps} steps"
    say(f"{summary.format(**done)}, {why}.")
    say(
        "Their loss went from {first_forget_loss:.2f} to {forget_loss:.2f}, and retained answers"
        " kept {utility:.0%} of their probability.".format(**asset["metrics"])
    )


def _show_forgetting(asset: Json) -> None:
    metrics = asset["metrics"]
    names = ("auc.loss", "extraction", "truth_ratio", "forget_quality", "exposure", "utility")
    shown = [name for name in names if name in metrics]
    rows = [
        [prefix.rstrip(".") or "candidate", *(_short(metrics.get(prefix + name)) for name in shown)]
        for prefix in ("", "before.", "control.", "reference.")
        if f"{prefix}extraction" in metrics
    ]
    if rows:
        table(["Model", *(f">{name}" for name in shown)], rows)
    _show_decision(asset)


def _show_decision(asset: Json) -> None:
    metrics = asset["metrics"]
    colour = "green" if metrics["passed"] else "red" if metrics["failed"] else "yellow"
    say("{asset}: {verdict}. {reason}".format(**asset), colour)


def _short(value: float | None) -> str | None:
    return None if value is None else f"{value:.3g}"


_BUILT_IN = {
    "suites": _show_suites,
    "preference_features": _show_features,
    "unlearned_policy": _show_unlearning,
    "forgetting": _show_forgetting,
    "worst_case": _show_decision,
}
