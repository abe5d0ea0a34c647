"""What the two tests of a model's memory have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from headwater.assets.inputs.files import content_of
from headwater.assets.inputs.references import OWN_MODELS, ModelReference, identity_of
from headwater.assets.reporting import document, publish
from headwater.checks.forgetting import Finding
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.restrictions import UNLEARNED
from headwater.settings.schema import Settings
from headwater.settings.unlearning import ForgettingSettings, WorstCaseSettings
from headwater.steps.contract import Attempt, Check, Context, Files, Step
from headwater.steps.influence import influence

if TYPE_CHECKING:
    from headwater.records.questions import Question


class MemoryTest(Step):
    """It reaches a verdict on one model. Its report quotes nothing, so it outlasts an erasure."""

    group = "unlearning"
    kinds = frozenset({"huggingface", "pytorch"})
    judges = "policy"
    checks = (Check("passes", "The test is decided, and in the model's favour.", blocking=False),)

    def __init__(
        self,
        settings: Settings,
        table: ForgettingSettings | WorstCaseSettings,
        models: Mapping[str, str | None],
        files: Mapping[str, str | None],
    ) -> None:
        """`models` and `files` are what else it reads, by the setting that names each."""
        unlearning = settings.unlearned_policy
        has_files = bool(unlearning and unlearning.forget)
        self.model = table.model or ("unlearned_policy" if has_files else "policy")
        self._dumped, self._files = table.model_dump(), files
        self._models = {f"{self.name}.model": self.model, **models}
        named = [name for name in OWN_MODELS if name in self._models.values()]
        reads_rows = self.model == "policy" or (self.model == "unlearned_policy" and not has_files)
        self.inputs = (*["relabelled"] * reads_rows, *named)

    def prepare(self, context: Context) -> None:
        self._identities(context, download=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        unlearned = (
            self.model == "unlearned_policy" and context.current(self.model).fingerprint.digest
        )
        shared = context.settings.model_dump(include={"name", "seed", "device"})
        return (
            self._dumped | shared | {"reads": self._identities(context), "sets": unlearned or None}
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        message = f"{build.details['verdict'].capitalize()}. {build.details['reason']}"
        return [self.checks[0].result(bool(build.metrics["passed"]), message)]

    def idle(self, context: Context) -> Finding | None:
        """Where nothing was unlearned, there is nothing to test."""
        if (
            self.model not in OWN_MODELS
            or (build := context.current(self.model)).namespace == "weights"
        ):
            return None
        return Finding("inconclusive", f"Nothing was unlearned. {build.details['reason']}")

    def before(self, context: Context) -> ModelReference | None:
        """The model before unlearning, if this one was unlearned."""
        if self.model != "unlearned_policy":
            return None
        build = context.current(self.model)
        if build.fingerprint.parameters.get("model"):
            return ModelReference(ModelReference.of(context, build).files)
        return ModelReference.of(context, context.workspace.ledger.parent_of(build))

    def base(self, context: Context, subject: ModelReference) -> ModelReference | None:
        """A model that is known never to have seen the data."""
        if (forgetting := context.settings.forgetting) and forgetting.reference:
            return ModelReference.named(context, forgetting.reference, "forgetting.reference")
        return (self.before(context) or subject).base

    def conclude(
        self,
        context: Context,
        attempt: Attempt,
        finding: Finding,
        metrics: Mapping[str, float],
        asked: Iterable[Question] = (),
        **page: Any,
    ) -> Files:
        import polars as pl

        metrics = {**metrics, **finding.metrics}
        publish(self, context, attempt, metrics=metrics, finding=finding, **page)
        consumed = influence(context, (question.as_example() for question in asked), "measured")
        build = context.current(self.model) if self.model in OWN_MODELS else None
        if build and "forget" in build.tables:
            forgotten = pl.col("id").is_in(context.table(build, "forget")["id"].implode())
            consumed = consumed.with_columns(
                via=pl.when(forgotten).then(pl.lit(UNLEARNED)).otherwise("via")
            )
        details = {
            "verdict": finding.verdict,
            "reason": finding.reason,
            "subject": build and build.version,
        }
        return document(
            self, context, metrics, [details, self._dumped], details=details, consumed=consumed
        )

    def _identities(self, context: Context, download: bool = False) -> list[str | None]:
        models = [identity_of(context, name, key, download) for key, name in self._models.items()]
        return models + [content_of(context, name, key) for key, name in self._files.items()]
