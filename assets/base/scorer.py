"""The base class of auxiliary models that score a table's rows or the project's replies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headwater.assets.base.auxiliary import AuxiliaryModel
from headwater.assets.base.method import SettingsT
from headwater.assets.base.model import pretrained
from headwater.assets.inputs.checkpoints import base_of, origin_of
from headwater.assets.inputs.encoders import encoder_files, encoder_parameters, pooling_parameter
from headwater.ledger.entries import Build, PretrainedModel
from headwater.lineage.restrictions import Restrictions
from headwater.models.hub import ModelFiles
from headwater.steps.contract import Context
from headwater.steps.influence import influence_of

if TYPE_CHECKING:
    import polars as pl

    from headwater.assets.training.cases import Case
    from headwater.models.weights import Tensors
    from headwater.stats.intervals import Floats


class ScorerModel(AuxiliaryModel[SettingsT]):
    """A scorer of a table's columns or, if `embeds` is set, of embeddings of the replies."""

    kinds = frozenset({"python"})

    def __init__(self, table: SettingsT, reads_rows: bool, embeds: bool) -> None:
        super().__init__(table, reads_rows)
        self.embeds = embeds

    def prepare(self, context: Context) -> None:
        if self.embeds:
            encoder_files(context, self.name, download=True)
        if not context.from_snapshots and context.workspace.ledger.requests():
            from headwater.assets.data.sources import follow_sources

            follow_sources(context)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings = context.settings
        sha256 = encoder_parameters(context, self.name)["encoder_sha256"] if self.embeds else None
        pooling = pooling_parameter(context, self.name) if self.embeds else {}
        return super().parameters(context) | {
            **pooling,
            "base_sha256": sha256,
            "restrictions": Restrictions.in_force(context.workspace, settings).summary(),
            "test_share": settings.filter.test_share,
            "max_unreadable_share": settings.checks.max_unreadable_share,
        }

    def reload(self, context: Context, build: Build) -> Tensors:
        from headwater.models.tables import load_scorer

        return load_scorer(context.folder(build))[0]

    def package(self, context: Context, build: Build, target: Path) -> None:
        from headwater.models.packaging import package_scorer

        base = origin_of(context, build) if build.base else None
        package_scorer(context.folder(build), base, target)

    def encoder(self, context: Context) -> ModelFiles | None:
        return encoder_files(context, self.name) if self.embeds else None

    def base(self, context: Context) -> PretrainedModel | None:
        name = getattr(self.settings, "encoder", None) or context.settings.reward_model.encoder
        return pretrained(name, encoder) if (encoder := self.encoder(context)) else None

    def inputs_for(
        self, context: Context, builds: Mapping[str, Build], cases: Sequence[Case]
    ) -> Iterator[tuple[str, Tensors, Floats]]:
        """Yield the name, weights and inputs of each build whose classes and columns still fit."""
        from headwater.assets.training.cases import inputs_of
        from headwater.models.tables import load_scorer

        columns = {name for case in cases for name in case.fields}
        classes = load_scorer(context.folder(builds["candidate"]))[1]["classes"]
        for name, build in builds.items():
            tensors, inputs = load_scorer(context.folder(build))
            needed = [column["name"] for column in inputs.get("columns", [{"name": "response"}])]
            if inputs["classes"] == classes and columns.issuperset(needed):
                encoder = base_of(context, build) if build.base else None
                yield name, tensors, inputs_of(context, cases, inputs, encoder)


def consumed_rows(context: Context, cases: Sequence[Case], via: str) -> pl.DataFrame:
    """Return the table `consumed` for the rows behind these cases."""
    rows = ((row, case.origin.opening) for case in cases for row in case.origin.voters)
    return influence_of(context, rows, via)
