"""Check whether a t-SNE map shows more, or less, than is in the data."""

from collections.abc import Mapping

from headwater.ledger.entries import CheckResult
from headwater.steps.contract import Check

_CLUSTERS = Check("clusters_as_drawn", "Groups are about as distinct as they look.", blocking=False)
_OUTLIERS = Check("outliers_as_drawn", "The furthest outlier looks like one.", blocking=False)
_STABLE = Check("stable", "One more point leaves the picture much as it was.", blocking=False)
MAP_CHECKS = (_CLUSTERS, _OUTLIERS, _STABLE)

_MAX_SILHOUETTE_GAP = 0.2
_MIN_SHARED_NEIGHBOURS = 0.5


def check_map(metrics: Mapping[str, float]) -> list[CheckResult]:
    real, drawn, after = (metrics[f"{name}.silhouette"] for name in ("input", "tsne", "one_more"))
    gap, drawn_gap = metrics["input.outlier"], metrics["tsne.outlier"]
    shared = metrics["one_more.same_as_tsne"]
    exaggerates = drawn - real > _MAX_SILHOUETTE_GAP
    # In many dimensions every point stands about 0.7 diameters from the rest.
    hides = gap > 1 and drawn_gap < gap / 2
    unstable = abs(drawn - after) > _MAX_SILHOUETTE_GAP or shared < _MIN_SHARED_NEIGHBOURS
    clusters = f"Their silhouette is {drawn:.2f} in the plot and {real:.2f} in the data."
    outlier = f"The furthest point is {gap:.2f} diameters away, and drawn at {drawn_gap:.2f}."
    stability = f"With a point added, {shared:.0%} of neighbours stay, at silhouette {after:.2f}."
    return [
        _result(_CLUSTERS, exaggerates, "The map exaggerates its clusters.", clusters),
        _result(_OUTLIERS, hides, "The map hides an outlier.", outlier),
        _result(_STABLE, unstable, "The map is unstable.", stability),
    ]


def _result(check: Check, failed: bool, warning: str, figures: str) -> CheckResult:
    return check.result(not failed, f"{warning} {figures}" if failed else figures)
