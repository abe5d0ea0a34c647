"""The step that builds `recipe_comparison`."""

from typing import Any

from headwater.assets.base.method import Method
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.language_models import language_models
from headwater.assets.reporting import document, publish
from headwater.assets.steps.policy import Policy
from headwater.ledger.entries import Build, CheckResult
from headwater.methods.recipe_comparison.settings import RecipeComparisonSettings
from headwater.steps.contract import Attempt, Check, Context, Files

_JUDGE = "recipe_comparison.judge"
_EQUAL_BUDGET = Check("equal_budget", "Both recipes took equally many steps.", blocking=False)
_CONCLUSIVE = Check("conclusive", "The interval of the win rate excludes a half.", blocking=False)


class RecipeComparison(Method[RecipeComparisonSettings]):
    """Online against offline DPO at an equal budget, compared by a judge that trained neither."""

    name = "recipe_comparison"
    version = 3
    libraries = ("peft", "torch", "transformers")
    settings_class = RecipeComparisonSettings
    kinds = frozenset({"huggingface", "pytorch"})
    inputs = ("relabelled", "reward_model")
    headline = (
        "online_over_offline",
        "online_over_base",
        "offline_over_base",
        "best_of_n_over_base",
        "verifier_accuracy",
        "generator_accuracy",
        "gap",
    )
    checks = (_EQUAL_BUDGET, _CONCLUSIVE)

    def prepare(self, context: Context) -> None:
        Policy(context.settings).prepare(context)
        if judge := self.settings.judge:
            language_models(context).prepare(judge, _JUDGE, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        judge = self.settings.judge
        return self.settings.model_dump() | {
            "name": context.settings.name,
            "policy": Policy(context.settings).parameters(context) | {"recipe": None},
            "minimize": detection_parameters(context),
            "judge_identity": judge and language_models(context).identity(judge, _JUDGE),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.recipe_comparison.experiment import Experiment

        base, judge = Policy(context.settings).base(context), self.settings.judge
        experiment = Experiment(context, base, judge, self.settings.prompts)
        for offset in range(self.settings.seeds):
            experiment.run(context.settings.seed + offset, attempt)
        consumed, metrics = experiment.consumed(), experiment.metrics()
        publish(self, context, attempt, metrics=metrics, judge=judge)
        return document(self, context, metrics, judge, consumed=consumed)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        metrics = build.metrics
        online, offline = metrics["online.steps"], metrics["offline.steps"]
        rate, low, high = (metrics[f"online_over_offline{end}"] for end in ("", "_low", "_high"))
        winner = "Online wins" if low > 0.5 else "Offline wins" if high < 0.5 else "Inconclusive"
        steps = f"Online took {online:g} steps, and offline {offline:g}."
        wins = f"the judge prefers online's reply {rate:.0%} of the time ({low:.0%} to {high:.0%})"
        return [
            _EQUAL_BUDGET.result(online == offline, steps),
            _CONCLUSIVE.result(not low <= 0.5 <= high, f"{winner}: {wins}."),
        ]
