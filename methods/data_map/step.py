from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headwater.assets.base.method import Method
from headwater.assets.inputs.encoders import encoder_files, encoder_parameters
from headwater.assets.reporting import document, publish
from headwater.audit.reports.terminal import Json, table
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, CheckResult
from headwater.methods.data_map.checks import MAP_CHECKS, check_map
from headwater.methods.data_map.settings import DataMapSettings
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence_of

if TYPE_CHECKING:
    from headwater.records.schema import Row

_FEWEST = 10
_MOST_COLOURS = 8
_EXCERPT = 200


class DataMap(Method[DataMapSettings]):
    """A t-SNE map of the data, beside the measurements that say how far to believe it."""

    name = "data_map"
    version = 1
    libraries = ("scikit-learn", "torch", "transformers")
    settings_class = DataMapSettings
    kinds = frozenset({"huggingface", "scikitlearn"})
    inputs = ("relabelled",)
    checks = MAP_CHECKS

    def prepare(self, context: Context) -> None:
        encoder_files(context, self.name, download=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        shared = encoder_parameters(context, self.name) | {"name": context.settings.name}
        return self.settings.model_dump() | shared

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import numpy as np

        from headwater.assets.inputs.encoders import embedder_for
        from headwater.methods.data_map.projection import draw_map

        sample = self._sample(context)
        texts, voters = (
            list(sample),
            [[v["id"] for v in r["votes"] or [r]] for r in sample.values()],
        )
        points = embedder_for(context, self.name)(texts, voters).astype(np.float64)
        if len(np.unique(points, axis=0)) < _FEWEST:
            raise InputError(f"data_map needs {_FEWEST} different {self.settings.of}. Add data.")
        names, groups = self._groups(list(sample.values()))
        found = draw_map(
            points,
            np.array(groups) if names else None,
            self.settings.perplexity,
            context.settings.seed,
        )
        quoted = {"texts": [text[:_EXCERPT] for text in texts], "groups": names}
        page = {
            "layouts": {name: layout.round(4).tolist() for name, layout in found.layouts.items()},
            "groups": found.groups.tolist(),
            "grouped_by": self.settings.groups if names else "seen",
            "outlier": found.outlier,
            "of": self.settings.of,
        }
        warnings = [verdict.message for verdict in check_map(found.metrics) if not verdict.passed]
        publish(self, context, attempt, quoted, metrics=found.metrics, warnings=warnings, **page)
        rows = (
            (row, own["opening"])
            for own, ids in zip(sample.values(), voters, strict=True)
            for row in ids
        )
        consumed = influence_of(context, rows, "quoted")
        return document(self, context, found.metrics, [page, quoted], consumed=consumed)

    @classmethod
    def show(cls, asset: Json) -> None:
        metrics = asset["metrics"]
        views = {
            "input": "the data",
            "tsne": "t-SNE",
            "one_more": "t-SNE, one point added",
            "pca": "PCA",
        }
        rows = (
            [
                label,
                *(f"{metrics[f'{view}.{measure}']:.2f}" for measure in ("silhouette", "outlier")),
            ]
            for view, label in views.items()
        )
        table(["Measured in", ">Cluster strength", ">Furthest outlier"], rows)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return check_map(build.metrics)

    def _sample(self, context: Context) -> dict[str, Row]:
        """Distinct texts, each with a row that holds it."""
        from headwater.records.schema import opening_prompt, reply_text

        found: dict[str, Row] = {}
        rows = context.rows("relabelled").with_columns(opening_prompt())
        for row in rows.sort("source", "segment", "kind", "id").iter_rows(named=True):
            if self.settings.of == "prompts":
                text = next(m["content"] for m in row["prompt"] + row["a"] if m["role"] == "user")
            else:
                text = reply_text(row["b" if row["kind"] == "pair" and not row["label"] else "a"])
            found.setdefault(text, row)
        ranked = sorted(found, key=lambda text: digest([context.settings.seed, text]))
        return {text: found[text] for text in ranked[: self.settings.points]}

    def _groups(self, rows: list[Row]) -> tuple[list[str], list[int]]:
        """The commonest values, and the rest as one. A single value gives no groups."""
        from collections import Counter

        values = [str(row.get(self.settings.groups) or "(none)") for row in rows]
        names = [name for name, _ in Counter(values).most_common()]
        if len(names) > _MOST_COLOURS:
            names[_MOST_COLOURS - 1 :] = ["(others)"]
        places = {name: at for at, name in enumerate(names)}
        return (
            (names, [places.get(value, len(names) - 1) for value in values])
            if len(names) > 1
            else ([], [])
        )
