from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from headwater.assets.base.memory_test import MemoryTest
from headwater.assets.inputs.references import ModelReference
from headwater.checks.forgetting import Finding, judge_forgetting
from headwater.errors import InputError
from headwater.settings.schema import Settings
from headwater.settings.unlearning import ForgettingSettings
from headwater.steps.contract import Attempt, Context, Files

if TYPE_CHECKING:
    from headwater.assets.training.forget_sets import Sets
    from headwater.models.policy.causal_model import CausalModel


class Forgetting(MemoryTest):
    """Membership inference, extraction, canaries and utility, beside any retrained control."""

    name = "forgetting"
    version = 1
    libraries = ("peft", "torch", "transformers")

    def __init__(self, settings: Settings, table: ForgettingSettings) -> None:
        self.settings = table
        models = {"forgetting.control": table.control, "forgetting.reference": table.reference}
        files = {"forgetting.members": table.members, "forgetting.holdout": table.holdout}
        files |= {f"forgetting.utility[{at}]": name for at, name in enumerate(table.utility)}
        super().__init__(settings, table, models, files)

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.assets.training.forget_sets import from_file
        from headwater.models.policy.recall import readable
        from headwater.models.unlearning.examination import Paper, examine, summarize

        if finding := self.idle(context):
            return self.conclude(context, attempt, finding, {})
        table, sets = self.settings, self._sets(context)
        subject = ModelReference.named(context, self.model, "forgetting.model")
        contenders = {
            "candidate": subject,
            "before": self.before(context),
            "control": table.control
            and ModelReference.named(context, table.control, "forgetting.control"),
            "reference": self.base(context, subject),
        }
        models = {name: own.open(context) for name, own in contenders.items() if own}
        renderers = [model.renderer() for model in models.values()]
        most = table.max_items or (64 if models["candidate"].device.type == "cpu" else 1000)
        kept = {"retain": sets.retain} | {
            _label(name): from_file(context, name, "forgetting.utility") for name in table.utility
        }
        paper = Paper(
            readable(sets.forget, renderers, most),
            readable(sets.holdout, renderers, most),
            {name: readable(own, renderers, most) for name, own in kept.items()},
        )
        if not paper.members:
            finding = Finding("inconclusive", "There is no member that every model can read.")
            return self.conclude(context, attempt, finding, {})
        answers = {
            name: examine(model, f"the {name}", paper, table, utility=name != "reference")
            for name, model in models.items()
        }
        metrics = summarize(paper, answers) | self._exposure(context, subject, models)
        asked = [*paper.members, *paper.holdout, *paper.kept["retain"]]
        return self.conclude(context, attempt, judge_forgetting(metrics, table), metrics, asked)

    def _sets(self, context: Context) -> Sets:
        """The members are its `forget`."""
        from headwater.assets.training.forget_sets import Sets, from_file, sets_from_rows, sets_of

        if self.model == "unlearned_policy":
            sets = sets_of(context, context.current(self.model))
        elif self.model == "policy":
            rows = sets_from_rows(context, context.current(self.model))
            sets = Sets(rows.retain, [], rows.holdout)
        elif self.settings.members:
            sets = Sets([], [], [])
        else:
            raise InputError("For a named model, give what it trained on in forgetting.members.")
        return Sets(
            from_file(context, self.settings.members, "forgetting.members") or sets.forget,
            sets.retain,
            from_file(context, self.settings.holdout, "forgetting.holdout") or sets.holdout,
        )

    def _exposure(
        self, context: Context, subject: ModelReference, models: dict[str, CausalModel]
    ) -> dict[str, float]:
        from headwater.models.unlearning.canaries import exposures
        from headwater.stats.intervals import mean

        policy = (self.before(context) or subject).checkpoint
        if not (policy and (count := int(policy.metrics.get("canaries", 0)))):
            return {}
        metrics = {"canaries": float(count)}
        for name, model in models.items():
            found = mean(exposures(model, count, policy.fingerprint.parameters["seed"]))
            metrics |= found.named("exposure" if name == "candidate" else f"{name}.exposure")
            model.unload()
        return metrics


def _label(file: str) -> str:
    """A file's name, as part of a metric's."""
    return "".join(c if c.isalnum() else "_" for c in Path(file).name.partition(".")[0])
