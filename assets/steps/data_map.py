from __future__ import annotations

from typing import TYPE_CHECKING, Any

from headwater.assets.steps.studies import encoder_files, encoder_parameters
from headwater.assets.studies.reporting import document, publish
from headwater.assets.training.teaching import influence_of
from headwater.checks.maps import MAP_CHECKS, check_map
from headwater.errors import InputError
from headwater.hashing import digest
from headwater.ledger.entries import Build, Verdict
from headwater.settings.labels import DataMap
from headwater.steps.contract import Attempt, Context, Files, Step

if TYPE_CHECKING:
    from headwater.records import Row

_FEWEST = 10
_MOST_COLOURS = 8
_EXCERPT = 200


class DrawMap(Step):
    """A t-SNE map of the data, beside the measurements that say how far to believe it."""

    name = "data_map"
    group = "studies"
    kinds = frozenset({"huggingface", "scikitlearn"})
    inputs = ("relabelled",)
    checks = MAP_CHECKS

    def __init__(self, table: DataMap) -> None:
        self._table = table

    def prepare(self, context: Context) -> None:
        encoder_files(context, self.name, download=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        shared = encoder_parameters(context, self.name) | {"name": context.settings.name}
        return self._table.model_dump() | shared

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import numpy as np

        from headwater.assets.data.features import embedder_for
        from headwater.curation.data_map import draw_map

        sample = self._sample(context)
        texts, voters = (
            list(sample),
            [[v["id"] for v in r["votes"] or [r]] for r in sample.values()],
        )
        points = embedder_for(context, self.name)(texts, voters).astype(np.float64)
        if len(np.unique(points, axis=0)) < _FEWEST:
            raise InputError(f"data_map needs {_FEWEST} different {self._table.of}. Add data.")
        names, groups = self._groups(list(sample.values()))
        found = draw_map(
            points,
            np.array(groups) if names else None,
            self._table.perplexity,
            context.settings.seed,
        )
        quoted = {"texts": [text[:_EXCERPT] for text in texts], "groups": names}
        page = {
            "layouts": {name: layout.round(4).tolist() for name, layout in found.layouts.items()},
            "groups": found.groups.tolist(),
            "grouped_by": self._table.groups if names else "seen",
            "outlier": found.outlier,
            "of": self._table.of,
        }
        warnings = [verdict.message for verdict in check_map(found.metrics) if not verdict.passed]
        publish(self, context, attempt, quoted, metrics=found.metrics, warnings=warnings, **page)
        rows = (
            (row, own["opening"])
            for own, ids in zip(sample.values(), voters, strict=True)
            for row in ids
        )
        consumed = influence_of(context, rows, "quoted")
        return document(self, context, found.metrics, [page, quoted], tables={"consumed": consumed})

    def check(self, context: Context, build: Build) -> list[Verdict]:
        return check_map(build.metrics)

    def _sample(self, context: Context) -> dict[str, Row]:
        """Distinct texts, each with a row that holds it."""
        from headwater.records import opening_prompt, reply_text

        found: dict[str, Row] = {}
        rows = context.rows("relabelled").with_columns(opening_prompt())
        for row in rows.sort("source", "segment", "kind", "id").iter_rows(named=True):
            if self._table.of == "prompts":
                text = next(m["content"] for m in row["prompt"] + row["a"] if m["role"] == "user")
            else:
                text = reply_text(row["b" if row["kind"] == "pair" and not row["label"] else "a"])
            found.setdefault(text, row)
        ranked = sorted(found, key=lambda text: digest([context.settings.seed, text]))
        return {text: found[text] for text in ranked[: self._table.points]}

    def _groups(self, rows: list[Row]) -> tuple[list[str], list[int]]:
        """The commonest values, and the rest as one. A single value gives no groups."""
        from collections import Counter

        values = [str(row.get(self._table.groups) or "(none)") for row in rows]
        names = [name for name, _ in Counter(values).most_common()]
        if len(names) > _MOST_COLOURS:
            names[_MOST_COLOURS - 1 :] = ["(others)"]
        places = {name: at for at, name in enumerate(names)}
        return (
            (names, [places.get(value, len(names) - 1) for value in values])
            if len(names) > 1
            else ([], [])
        )
