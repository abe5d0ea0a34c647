"""What each study found, laid out for a terminal."""

from headwater.orchestration.cli.terminal import Json, interval, printable, say, table


def show_study(asset: Json) -> None:
    if not asset["purged"]:
        STUDIES[asset["asset"]](asset)
        say(f"Report: {asset['report']}\n")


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


STUDIES = {
    "preference_features": _features,
    "recipe_comparison": _comparison,
    "allocation": _allocation,
    "data_map": _map,
}
