"""What each study found, laid out for a terminal."""

from headwater.orchestration.cli.terminal import Json, interval, printable, say, table


def show_study(asset: Json) -> None:
    if not asset["purged"]:
        STUDIES[asset["asset"]](asset)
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


def _comparison(asset: Json) -> None:
    metrics = asset["metrics"]
    names = [name for name in metrics if f"{name}_low" in metrics]
    table(["Comparison", "Estimate (95%)"], ([name, interval(metrics, name)] for name in names))


def _allocation(asset: Json) -> None:
    chosen = (own for own in asset["segments"] if own["chosen"])
    rows = ([printable(own["segment"], 60), own["rows"], interval(own, "effect")] for own in chosen)
    table(["Chosen segment", ">Rows", "Effect (95%)"], rows)
    say(
        "Their mean effect is {mean_effect:.3g}, or {shrunk_mean_effect:.3g} allowing for luck."
        " At random it would be {random_mean_effect:.3g}.\n"
        "Against the best choice, each loses about {expected_regret:.3g}, and at most"
        " {regret_bound:.3g}. With a budget of {suggested_budget:.0f}, about"
        " {suggested_expected_regret:.3g}.\n"
        "Choosing well takes {rows_to_allocate:,.0f} rows a segment, and estimating every effect"
        " {rows_to_estimate:,.0f}. The median one has {rows_per_segment:,.0f}.".format(
            **asset["metrics"]
        )
    )


def _map(asset: Json) -> None:
    metrics = asset["metrics"]
    views = {
        "input": "the data",
        "tsne": "t-SNE",
        "one_more": "t-SNE, one point added",
        "pca": "PCA",
    }
    rows = (
        [label, *(f"{metrics[f'{view}.{measure}']:.2f}" for measure in ("silhouette", "outlier"))]
        for view, label in views.items()
    )
    table(["Measured in", ">Cluster strength", ">Furthest outlier"], rows)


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


def _side_by_side(asset: Json) -> None:
    metrics = asset["metrics"]

    def cell(name: str) -> str | None:
        return interval(metrics, name) if f"{name}_low" in metrics else _short(metrics.get(name))

    rows = (
        [printable(model, 40), *(cell(prefix + name) for name in asset["headline"])]
        for prefix, model in asset["prefixes"].items()
    )
    table([asset["asset"], *asset["headline"]], rows)


def _specialist(asset: Json) -> None:
    say(f"{asset['asset']} was trained by {asset['method']}.")
    for note in asset["notes"]:
        say(note, "yellow")
    metrics = asset["metrics"]
    if shown := [name for name in asset["headline"] if name in metrics]:
        cells = [
            interval(metrics, n) if f"{n}_low" in metrics else f"{metrics[n]:,.5g}" for n in shown
        ]
        table([f">{name}" for name in shown], [cells])


def _short(value: float | None) -> str | None:
    return None if value is None else f"{value:.3g}"


STUDIES = {
    **dict.fromkeys(
        ["incoherence", "leaderboard", "self_report", "concept_structure", "color_naming"],
        _side_by_side,
    ),
    **dict.fromkeys(
        ["agent_policy", "control_policy", "fair_reward", "federated_reward", "elicitation"],
        _specialist,
    ),
    "unlearned_policy": _unlearning,
    "forgetting": _forgetting,
    "worst_case": _verdict,
    "preference_features": _features,
    "recipe_comparison": _comparison,
    "allocation": _allocation,
    "data_map": _map,
}
