"""The base class of evaluations that compare several language models."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import Field

from headwater.assets.base.method import Method
from headwater.assets.inputs.files import digest_of_file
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

POLICY_ROLES = ("candidate", "champion", "base")


class ComparisonSettings(MethodSettings):
    models: Annotated[OneOrMore, Field(min_length=1)] = list(POLICY_ROLES)
    """Models to compare: candidate, champion, base, Hugging Face models or `[language_models]`."""


SettingsT = TypeVar("SettingsT", bound=ComparisonSettings)


class ModelComparison(Method[SettingsT]):
    """An evaluation of several models. Its report has only aggregates, and joins `evaluation`'s."""

    group = "evaluations"
    kinds = frozenset({"huggingface", "python"})
    judges = "policy"
    sends_own_text = True  # its prompts are not minimized, so an endpoint needs `send_unminimized`

    def __init__(
        self, table: SettingsT, files: Mapping[str, str | None], models: Sequence[str] | None = None
    ) -> None:
        """Set up the comparison. `files` maps keys of the table to the files that they name."""
        self.settings, self._files = table, files
        self.models = list(dict.fromkeys(table.models if models is None else models))
        self.inputs = ("policy",) if any(name in POLICY_ROLES for name in self.models) else ()
        self._setting = f"{self.name}.models"

    @abstractmethod
    def result(self, metrics: Mapping[str, float]) -> tuple[bool, str]:
        """Return whether the first model passes the step's one check, and the message."""

    def prepare(self, context: Context) -> None:
        self._file_hashes(context)
        for name in self.external_models(context):
            language_models(context).prepare(name, self._setting, minimized=not self.sends_own_text)

    def parameters(self, context: Context) -> dict[str, Any]:
        access, champion = language_models(context), self._champion(context)
        return self.settings.model_dump() | {
            **context.settings.model_dump(include={"name", "seed", "device"}),
            "contents": self._file_hashes(context),
            "champion": champion and champion.version,
            "identities": [
                access.identity(n, self._setting) for n in self.external_models(context)
            ],
        }

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        return [self.checks[0].result(*self.result(build.metrics))]

    def external_models(self, context: Context) -> list[str]:
        return [name for name in self.models if name not in POLICY_ROLES]

    def models_to_run(self, context: Context) -> list[str]:
        """List the models to run, leaving out the champion if there is no untainted one."""
        names = [name for name in self.models if name != "champion" or self._champion(context)]
        if not names:
            raise InputError(f"{self._setting} names only the champion, and there is none yet.")
        return names

    def local(self, context: Context, name: str) -> ModelReference | None:
        """Resolve a model that runs on this machine. Return None for an endpoint."""
        if name in POLICY_ROLES:
            build = self._champion(context) if name == "champion" else None
            policy = ModelReference.of(context, build or context.current("policy"))
            return policy.base if name == "base" else policy
        declared = context.settings.language_models.get(name)
        if declared and declared.url:
            return None
        return ModelReference.named(context, declared.model if declared else name, self._setting)

    def open(self, context: Context, name: str) -> LanguageModel:
        from headwater.models.language.local import LocalModel

        if reference := self.local(context, name):
            return LocalModel(name, reference.open(context))
        return language_models(context).open(name, self._setting, minimized=not self.sends_own_text)

    def build_output(
        self,
        context: Context,
        attempt: Attempt,
        results: Mapping[str, Results],
        overall: Mapping[str, float] | None = None,
        consumed: Sequence[pl.DataFrame] = (),
        **page: Any,
    ) -> Files:
        """Publish the report. `results` are per model, and `overall` holds the other metrics."""
        import polars as pl

        from headwater.stats.jackknife import comparison_metrics

        labels = labels_for(list(results))
        labelled = {labels[name]: result for name, result in results.items()}
        metrics = comparison_metrics(labelled, self.headline) | dict(overall or {})
        # By the prefix of their metrics. The first model's have none.
        models = {f"{labels[name]}." if i else "": name for i, name in enumerate(labels)}
        keep_findings(attempt, prefixes=models, headline=self.headline)
        page |= {"metrics": metrics, "models": models, "settings": self.settings}
        publish(self, context, attempt, **page)
        tables = [influence(context, []), *consumed]
        if "policy" in self.inputs:
            policies = context.current("policy"), self._champion(context)
            tables += [inherited(context, policy) for policy in policies if policy]
        content = [models, self.parameters(context)]
        return document(self, context, metrics, content, consumed=pl.concat(tables))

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

    def _champion(self, context: Context) -> Build | None:
        if "champion" not in self.models:
            return None
        baseline = baseline_of(context.workspace, context.settings, context.current("policy"))
        return context.workspace.ledger.build(baseline.build) if baseline else None

    def _file_hashes(self, context: Context) -> dict[str, str | None]:
        files = self._files.items()
        return {key: digest_of_file(context, name, f"{self.name}.{key}") for key, name in files}


def labels_for(names: Sequence[str]) -> dict[str, str]:
    """Map model names to distinct labels that are valid in a metric's name."""
    plain = [re.sub(r"[^A-Za-z0-9_-]+", "_", Path(name).name)[:64] or "_" for name in names]
    return {
        name: label if plain.count(label) == 1 else f"{label}_{number}"
        for number, (name, label) in enumerate(zip(names, plain, strict=True), start=1)
    }


def require_reference_data(path: Path, setting: str) -> None:
    if not path.is_file():
        raise InputError(
            f"{setting} leads to {path}, which is not a file. Headwater does not ship this data:"
            f" methods/{setting.partition('.')[0]}/README.md says where to get it and how to"
            " lay it out."
        )
