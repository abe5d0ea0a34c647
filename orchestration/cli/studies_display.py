"""What each study found, laid out for a terminal."""

from headwater.audit.reports.terminal import Json, interval, printable, say, table
from headwater.settings.methods import installed_methods, load_method


def show_study(asset: Json) -> None:
    """Print the results of an optional asset. Any other asset prints nothing."""
    name = asset["asset"]
    show = _MAIN_LINE.get(name) or (
        "report" in asset and name in installed_methods() and load_method(name).show
    )
    if show and not asset["purged"]:
        show(asset)
        say(f"Report: {asset['report']}\n" if "report" in asset else "")


def _features(asset: Json) -> None:
    metrics, features = asset["metrics"], sorted(asset["features"], key=lambda f: -f["win_rate"])
    rows = (
        [
            own["feature"],
            printable(own["name"], 60) + " (weak)" * own["weak"],
            f"{own['fidelity']:.2f}",
            f"{own['prevalence']:.0%}",
            interval(own, "win_rate"),
            own["verdict"] + ", subjective" * bool(own["subjective"]),
        ]
        for own in features
    )
    table(
        [">Feature", "The reply…", ">Fidelity", ">Of pairs", "Wins at equal length", "Verdict"],
        rows,
    )
    if metrics["test_votes"]:
        inputs = {"length": "length alone", "sparse": "these features", "dense": "whole embeddings"}
        table(
            ["From", "Held-out AUC (95%)"],
            ([v, interval(metrics, f"{k}_auc")] for k, v in inputs.items()),
        )


def _unlearning(asset: Json) -> None:
    if not (done := asset.get("unlearning")):
        say(f"Nothing was unlearned. {asset['reason']}")
        return
    why = {
        "steps": "its limit",
        "utility_floor": "the last that were above the utility floor",
        "holdout": "once they were as unlikely as the holdout",
    }[done["stop"]]
    say(
        "Unlearned {examples:,} examples by {method}, and stopped after {steps} steps".format(
            **done
        )
        + f", {why}.\nTheir loss went from "
        + "{first_forget_loss:.2f} to {forget_loss:.2f}, and retained answers kept {utility:.0%} of"
        " their probability.".format(**asset["metrics"])
    )


def _forgetting(asset: Json) -> None:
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
    _verdict(asset)


def _verdict(asset: Json) -> None:
    metrics = asset["metrics"]
    colour = "green" if metrics["passed"] else "red" if metrics["failed"] else "yellow"
    say("{asset}: {verdict}. {reason}".format(**asset), colour)


def _short(value: float | None) -> str | None:
    return None if value is None else f"{value:.3g}"


_MAIN_LINE = {
    "preference_features": _features,
    "unlearned_policy": _unlearning,
    "forgetting": _forgetting,
    "worst_case": _verdict,
}
