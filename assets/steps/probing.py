"""What the two tests of a model's memory have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from headwater.assets.studies.contenders import OWN_MODELS, Contender, content_of, identity_of
from headwater.assets.studies.reporting import document, publish
from headwater.assets.training.teaching import influence
from headwater.checks.forgetting import Finding
from headwater.ledger.entries import Build, Verdict
from headwater.restrictions import UNLEARNED
from headwater.settings.schema import Settings
from headwater.settings.unlearning import Forgetting, WorstCase
from headwater.steps.contract import Attempt, Check, Context, Files, Step

if TYPE_CHECKING:
    from headwater.questions import Question


class Probe(Step):
    """It reaches a verdict on one model. Its report quotes nothing, so it outlasts an erasure."""

    group = "unlearning"
    kinds = frozenset({"huggingface", "pytorch"})
    judges = "policy"
    checks = (Check("passes", "The test is decided, and in the model's favour.", blocking=False),)

    def __init__(
        self,
        settings: Settings,
        table: Forgetting | WorstCase,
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
            self.model == "unlearned_policy" and context.current(self.model).recipe.fingerprint
        )
        shared = context.settings.model_dump(include={"name", "seed", "device"})
        return (
            self._dumped | shared | {"reads": self._identities(context), "sets": unlearned or None}
        )

    def check(self, context: Context, build: Build) -> list[Verdict]:
        message = f"{build.details['verdict'].capitalize()}. {build.details['reason']}"
        return [self.checks[0].verdict(bool(build.metrics["passed"]), message)]

    def idle(self, context: Context) -> Finding | None:
        """Where nothing was unlearned, there is nothing to test."""
        if (
            self.model not in OWN_MODELS
            or (build := context.current(self.model)).shelf == "weights"
        ):
            return None
        return Finding("inconclusive", f"Nothing was unlearned. {build.details['reason']}")

    def before(self, context: Context) -> Contender | None:
        """The model before unlearning, if this one was unlearned."""
        if self.model != "unlearned_policy":
            return None
        build = context.current(self.model)
        if build.recipe.parameters.get("model"):
            return Contender(Contender.of(context, build).files)
        return Contender.of(context, context.workspace.ledger.build(build.details["parent"]))

    def base(self, context: Context, subject: Contender) -> Contender | None:
        """A model that is known never to have seen the data."""
        if (forgetting := context.settings.forgetting) and forgetting.reference:
            return Contender.named(context, forgetting.reference, "forgetting.reference")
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
        consumed = influence(context, (question.as_lesson() for question in asked), "measured")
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
        tables = {"consumed": consumed}
        return document(
            self, context, metrics, [details, self._dumped], details=details, tables=tables
        )

    def _identities(self, context: Context, download: bool = False) -> list[str | None]:
        models = [identity_of(context, name, key, download) for key, name in self._models.items()]
        return models + [content_of(context, name, key) for key, name in self._files.items()]
