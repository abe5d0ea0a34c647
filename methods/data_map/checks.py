"""Whether a t-SNE map shows more, or less, than is in the data."""

from collections.abc import Mapping

from headwater.ledger.entries import CheckResult
from headwater.steps.contract import Check

_CLUSTERS = Check("clusters_as_drawn", "Groups are about as distinct as they look.", blocking=False)
_OUTLIERS = Check("outliers_as_drawn", "The furthest outlier looks like one.", blocking=False)
_STABLE = Check("stable", "One more point leaves the picture much as it was.", blocking=False)
MAP_CHECKS = (_CLUSTERS, _OUTLIERS, _STABLE)

_SILHOUETTE_GAP = 0.2
_LEAST_SHARED = 0.5  # of each point's neighbours


def check_map(metrics: Mapping[str, float]) -> list[CheckResult]:
    real, drawn, after = (metrics[f"{name}.silhouette"] for name in ("input", "tsne", "one_more"))
    far, looks = metrics["input.outlier"], metrics["tsne.outlier"]
    shared = metrics["one_more.same_as_tsne"]
    exaggerates = drawn - real > _SILHOUETTE_GAP
    # In many dimensions every point stands about 0.7 diameters from the rest.
    hides = far > 1 and looks < far / 2
    unstable = abs(drawn - after) > _SILHOUETTE_GAP or shared < _LEAST_SHARED
    return [
        _CLUSTERS.result(
            not exaggerates,
            "The map exaggerates its clusters. " * exaggerates
            + f"Their silhouette is {drawn:.2f} in the plot and {real:.2f} in the data.",
        ),
        _OUTLIERS.result(
            not hides,
            "The map hides an outlier. " * hides
            + f"The furthest point is {far:.2f} diameters from the rest, and drawn at {looks:.2f}.",
        ),
        _STABLE.result(
            not unstable,
            "The map is unstable. " * unstable
            + f"With a point added, {shared:.0%} of neighbours stay, at silhouette {after:.2f}.",
        ),
    ]
