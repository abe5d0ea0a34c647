"""The base class of `forgetting` and `worst_case`, which test what a model remembers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from headwater.assets.inputs.files import digest_of_file
from headwater.assets.inputs.references import POLICY_ASSETS, ModelReference, identity_of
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
    """A test of what one model remembers. Its report quotes no row, so it survives an erasure."""

    libraries = ("peft", "torch", "transformers")
    group = "unlearning"
    kinds = frozenset({"huggingface", "pytorch"})
    judges = "policy"
    checks = (Check("passes", "The test is conclusive, and the model passes it.", blocking=False),)

    def __init__(
        self,
        settings: Settings,
        table: ForgettingSettings | WorstCaseSettings,
        models: Mapping[str, str | None],
        files: Mapping[str, str | None],
    ) -> None:
        """Set up the test. `models` and `files` are its other inputs, keyed by their settings."""
        unlearning = settings.unlearned_policy
        has_files = bool(unlearning and unlearning.forget)
        self.model = table.model or ("unlearned_policy" if has_files else "policy")
        self._table, self._files = table.model_dump(), files
        self._models = {f"{self.name}.model": self.model, **models}
        named = [name for name in POLICY_ASSETS if name in self._models.values()]
        reads_rows = self.model == "policy" or (self.model == "unlearned_policy" and not has_files)
        self.inputs = ("relabelled", *named) if reads_rows else tuple(named)

    def prepare(self, context: Context) -> None:
        self._identities(context, download=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        is_unlearned = self.model == "unlearned_policy"
        sets = context.current(self.model).fingerprint.digest if is_unlearned else None
        shared = context.settings.model_dump(include={"name", "seed", "device"})
        return self._table | shared | {"reads": self._identities(context), "sets": sets}

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        message = f"{build.details['verdict'].capitalize()}. {build.details['reason']}"
        return [self.checks[0].result(bool(build.metrics["passed"]), message)]

    def nothing_to_test(self, context: Context) -> Finding | None:
        """Return an inconclusive finding if the asset under test produced no weights."""
        build = self._build(context)
        if build is None or build.namespace == "weights":
            return None
        return Finding("inconclusive", f"Nothing was unlearned. {build.details['reason']}")

    def before_unlearning(self, context: Context) -> ModelReference | None:
        """Return the model as it was before unlearning, or None if it was not unlearned."""
        if self.model != "unlearned_policy":
            return None
        build = context.current(self.model)
        if build.fingerprint.parameters.get("model"):
            return ModelReference(ModelReference.of(context, build).files)
        return ModelReference.of(context, context.workspace.ledger.parent_of(build))

    def base(self, context: Context, subject: ModelReference) -> ModelReference | None:
        """Return a model that is known never to have seen the data."""
        if (forgetting := context.settings.forgetting) and forgetting.reference:
            return ModelReference.named(context, forgetting.reference, "forgetting.reference")
        return (self.before_unlearning(context) or subject).base

    def build_output(
        self,
        context: Context,
        attempt: Attempt,
        finding: Finding,
        metrics: Mapping[str, float],
        questions: Iterable[Question] = (),
        **page: Any,
    ) -> Files:
        import polars as pl

        metrics = {**metrics, **finding.metrics}
        publish(self, context, attempt, metrics=metrics, finding=finding, **page)
        consumed = influence(context, (question.as_example() for question in questions), "measured")
        build = self._build(context)
        if build and "forget" in build.tables:
            forgotten = pl.col("id").is_in(context.table(build, "forget")["id"].implode())
            via = pl.when(forgotten).then(pl.lit(UNLEARNED)).otherwise("via")
            consumed = consumed.with_columns(via=via)
        subject = build and build.version
        details = {"verdict": finding.verdict, "reason": finding.reason, "subject": subject}
        content = [details, self._table]
        return document(self, context, metrics, content, details=details, consumed=consumed)

    def _build(self, context: Context) -> Build | None:
        return context.current(self.model) if self.model in POLICY_ASSETS else None

    def _identities(self, context: Context, download: bool = False) -> list[str | None]:
        models = [identity_of(context, name, key, download) for key, name in self._models.items()]
        return models + [digest_of_file(context, name, key) for key, name in self._files.items()]
