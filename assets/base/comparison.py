"""What the evaluations that set several models side by side have in common."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import Field

from headwater.assets.base.method import Method
from headwater.assets.inputs.files import content_of
from headwater.assets.inputs.language_models import language_models
from headwater.assets.inputs.references import ModelReference
from headwater.assets.reporting import document, keep_findings, publish
from headwater.audit.reports.terminal import Json, interval, printable, table
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.releases import baseline_of
from headwater.settings.methods import MethodSettings
from headwater.settings.table import OneOrMore
from headwater.steps.contract import Attempt, Context, Files
from headwater.steps.influence import influence, inherited

if TYPE_CHECKING:
    import polars as pl

    from headwater.compute.protocols import LanguageModel
    from headwater.stats.jackknife import Results

OWN_MODELS = ("candidate", "champion", "base")


class ComparisonSettings(MethodSettings):
    models: Annotated[OneOrMore, Field(min_length=1)] = list(OWN_MODELS)
    """The policy's three, Hugging Face models, or names from `[language_models]`."""


SettingsT = TypeVar("SettingsT", bound=ComparisonSettings)


class ModelComparison(Method[SettingsT]):
    """Its page has sums alone, and is also a section of the evaluation's."""

    group = "evaluations"
    kinds = frozenset({"huggingface", "python"})
    judges = "policy"
    sends_own_text = True  # so a remote endpoint needs `send_unminimized`

    def __init__(
        self, table: SettingsT, files: Mapping[str, str | None], models: Sequence[str] | None = None
    ) -> None:
        """`files` are those that it reads, by their keys in its table."""
        self.settings, self._files = table, files
        self.models = list(dict.fromkeys(table.models if models is None else models))
        self.inputs = ("policy",) * any(name in OWN_MODELS for name in self.models)

    @abstractmethod
    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        """On its one check, for the first model."""

    def prepare(self, context: Context) -> None:
        self._contents(context)
        for name in self.outsiders(context):
            language_models(context).prepare(
                name, f"{self.name}.models", minimized=not self.sends_own_text
            )

    def parameters(self, context: Context) -> dict[str, Any]:
        access, champion = language_models(context), self._champion(context)
        return (
            self.settings.model_dump()
            | context.settings.model_dump(include={"name", "seed", "device"})
            | {
                "contents": self._contents(context),
                "champion": champion and champion.version,
                "identities": [
                    access.identity(name, f"{self.name}.models") for name in self.outsiders(context)
                ],
            }
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [self.checks[0].result(*self.result(build.metrics))]

    @classmethod
    def show(cls, asset: Json) -> None:
        metrics = asset["metrics"]

        def cell(name: str) -> str | None:
            if f"{name}_low" in metrics:
                return interval(metrics, name)
            return f"{metrics[name]:.3g}" if name in metrics else None

        rows = (
            [printable(model, 40), *(cell(prefix + name) for name in cls.headline)]
            for prefix, model in asset["prefixes"].items()
        )
        table([asset["asset"], *cls.headline], rows)

    def outsiders(self, context: Context) -> list[str]:
        return [name for name in self.models if name not in OWN_MODELS]

    def roster(self, context: Context) -> list[str]:
        """Its models, without a champion while there is no clean one to compare with."""
        names = [name for name in self.models if name != "champion" or self._champion(context)]
        if not names:
            raise InputError(
                f"{self.name}.models names only the champion, and there is none to compare."
            )
        return names

    def local(self, context: Context, name: str) -> ModelReference | None:
        """None for an endpoint."""
        if name in OWN_MODELS:
            build = self._champion(context) if name == "champion" else None
            own = ModelReference.of(context, build or context.current("policy"))
            return own.base if name == "base" else own
        access = context.settings.language_models.get(name)
        if access and access.url:
            return None
        return ModelReference.named(
            context, access.model if access else name, f"{self.name}.models"
        )

    def open(self, context: Context, name: str) -> LanguageModel:
        from headwater.models.language.local import LocalModel

        if contender := self.local(context, name):
            return LocalModel(name, contender.open(context))
        return language_models(context).open(
            name, f"{self.name}.models", minimized=not self.sends_own_text
        )

    def conclude(
        self,
        context: Context,
        attempt: Attempt,
        results: Mapping[str, Results],
        overall: Mapping[str, float] | None = None,
        consumed: Sequence[pl.DataFrame] = (),
        **page: Any,
    ) -> Files:
        """`results` are by model, and `overall` is about no one of them."""
        import polars as pl

        from headwater.stats.jackknife import side_by_side

        labels = labels_for(list(results))
        labelled = {labels[name]: own for name, own in results.items()}
        metrics = side_by_side(labelled, self.headline) | dict(overall or {})
        models = {f"{label}." * bool(at): name for at, (name, label) in enumerate(labels.items())}
        keep_findings(attempt, prefixes=models, headline=self.headline)
        publish(
            self, context, attempt, metrics=metrics, models=models, settings=self.settings, **page
        )
        policies = (
            [context.current("policy"), self._champion(context)] if "policy" in self.inputs else []
        )
        tables = [
            influence(context, []),
            *consumed,
            *(inherited(context, own) for own in policies if own),
        ]
        content = [models, self.parameters(context)]
        return document(self, context, metrics, content, consumed=pl.concat(tables))

    def _champion(self, context: Context) -> Build | None:
        if "champion" not in self.models:
            return None
        rival = baseline_of(context.workspace, context.settings, context.current("policy"))
        return context.workspace.ledger.build(rival.build) if rival else None

    def _contents(self, context: Context) -> dict[str, str | None]:
        return {
            key: content_of(context, name, f"{self.name}.{key}")
            for key, name in self._files.items()
        }


def labels_for(names: Sequence[str]) -> dict[str, str]:
    """As each can stand in a metric's name."""
    plain = [re.sub(r"[^A-Za-z0-9_-]+", "_", Path(name).name)[:64] or "_" for name in names]
    return {
        name: label if plain.count(label) == 1 else f"{label}_{at}"
        for at, (name, label) in enumerate(zip(names, plain, strict=True), start=1)
    }


def require_reference_data(path: Path, setting: str) -> None:
    if not path.is_file():
        raise InputError(
            f"{setting} leads to {path}, which is not a file. Headwater does not ship this data:"
            " docs/evaluations.md says where its publishers offer it, and how to lay it out."
        )
