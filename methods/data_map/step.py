"""The step that builds `data_map`."""

from collections import Counter
from typing import Any

from headwater.assets.base.method import Method
from headwater.assets.inputs.encoders import embedder_for, encoder_files, encoder_parameters
from headwater.assets.reporting import document, publish
from headwater.audit.reports.terminal import Json, table
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckResult
from headwater.methods.data_map.checks import MAP_CHECKS, check_map
from headwater.methods.data_map.settings import DataMapSettings
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence_of

_MIN_POINTS = 10
_MAX_COLOURS = 8
_EXCERPT_CHARS = 200
_VIEWS = {"input": "the data", "tsne": "t-SNE", "one_more": "t-SNE, one point added", "pca": "PCA"}


class DataMap(Method[DataMapSettings]):
    """A t-SNE map of the data, beside the measurements that say how far to believe it."""

    name = "data_map"
    version = 1
    libraries = ("scikit-learn", "torch", "transformers")
    settings_class = DataMapSettings
    kinds = frozenset({"huggingface", "scikitlearn"})
    checks = MAP_CHECKS

    def prepare(self, context: Context) -> None:
        encoder_files(context, self.name, download=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        shared = encoder_parameters(context, self.name) | {"name": context.settings.name}
        return self.settings.model_dump() | shared

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import numpy as np

        from headwater.methods.data_map.projection import draw_map

        settings, sample = self.settings, self._sample(context)
        texts, rows = list(sample), list(sample.values())
        voters = [[vote["id"] for vote in row["votes"] or [row]] for row in rows]
        points = embedder_for(context, self.name)(texts, voters).astype(np.float64)
        if len(np.unique(points, axis=0)) < _MIN_POINTS:
            raise InputError(f"data_map needs {_MIN_POINTS} different {settings.of}. Add data.")
        values = [str(row.get(settings.groups) or "(none)") for row in rows]
        names, indices = _colour_groups(values)
        groups = np.array(indices) if names else None
        drawn = draw_map(points, groups, settings.perplexity, context.settings.seed)

        quoted = {"texts": [text[:_EXCERPT_CHARS] for text in texts], "groups": names}
        page = {
            "layouts": {name: layout.round(4).tolist() for name, layout in drawn.layouts.items()},
            "groups": drawn.groups.tolist(),
            "grouped_by": settings.groups if names else "seen",
            "outlier": drawn.outlier,
            "of": settings.of,
        }
        warnings = [result.message for result in check_map(drawn.metrics) if not result.passed]
        publish(self, context, attempt, quoted, metrics=drawn.metrics, warnings=warnings, **page)
        used = ((id_, row["opening"]) for row, ids in zip(rows, voters, strict=True) for id_ in ids)
        consumed = influence_of(context, used, "quoted")
        return document(self, context, drawn.metrics, [page, quoted], consumed=consumed)

    @classmethod
    def show(cls, asset: Json) -> None:
        metrics = asset["metrics"]
        rows = (
            [label, f"{metrics[f'{view}.silhouette']:.2f}", f"{metrics[f'{view}.outlier']:.2f}"]
            for view, label in _VIEWS.items()
        )
        table(["Measured in", ">Cluster strength", ">Furthest outlier"], rows)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return check_map(build.metrics)

    def _sample(self, context: Context) -> dict[str, dict[str, Any]]:
        """Return a seeded sample of the distinct texts, each with a row that holds it."""
        from headwater.records.schema import opening_prompt, reply_text

        row_of: dict[str, dict[str, Any]] = {}
        rows = context.rows("relabelled").with_columns(opening_prompt())
        for row in rows.sort("source", "segment", "kind", "id").iter_rows(named=True):
            if self.settings.of == "prompts":
                text = next(m["content"] for m in row["prompt"] + row["a"] if m["role"] == "user")
            else:
                text = reply_text(row["b" if row["kind"] == "pair" and not row["label"] else "a"])
            row_of.setdefault(text, row)
        shuffled = sorted(row_of, key=lambda text: digest([context.settings.seed, text]))
        return {text: row_of[text] for text in shuffled[: self.settings.points]}


def _colour_groups(values: list[str]) -> tuple[list[str], list[int]]:
    """Return group names and each value's group. Rare values share one; one value gives none."""
    names = [name for name, _ in Counter(values).most_common()]
    if len(names) < 2:
        return [], []
    if len(names) > _MAX_COLOURS:
        names[_MAX_COLOURS - 1 :] = ["(others)"]
    index_of = {name: index for index, name in enumerate(names)}
    return names, [index_of.get(value, len(names) - 1) for value in values]
