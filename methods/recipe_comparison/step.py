from typing import Any

from headwater.assets.base.method import Method
from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.language_models import language_models
from headwater.assets.reporting import document, publish
from headwater.assets.steps.policy import Policy
from headwater.ledger.entries import Build, CheckResult
from headwater.methods.recipe_comparison.settings import RecipeComparisonSettings
from headwater.steps.contract import Attempt, Check, Context, Files

_EQUAL = Check(
    "equal_budget", "Both recipes took the same number of optimizer steps.", blocking=False
)
_DECIDED = Check("conclusive", "The interval of the win rate excludes a half.", blocking=False)


class RecipeComparison(Method[RecipeComparisonSettings]):
    """Online against offline DPO at an equal budget, under a judge that trained neither."""

    name = "recipe_comparison"
    version = 1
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
    checks = (_EQUAL, _DECIDED)

    def prepare(self, context: Context) -> None:
        Policy(context.settings).prepare(context)
        if judge := self.settings.judge:
            language_models(context).prepare(judge, "recipe_comparison.judge", minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        judge = self.settings.judge
        return self.settings.model_dump() | {
            "name": context.settings.name,
            "policy": Policy(context.settings).parameters(context) | {"recipe": None},
            "minimize": detection_parameters(context),
            "judge_identity": judge
            and language_models(context).identity(judge, "recipe_comparison.judge"),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.methods.recipe_comparison.experiment import compare_recipes

        metrics, consumed = compare_recipes(
            context, self.settings, Policy(context.settings).base(context), attempt
        )
        publish(self, context, attempt, metrics=metrics, judge=self.settings.judge)
        return document(self, context, metrics, self.settings.judge, consumed=consumed)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        found = build.metrics
        steps = found["online.steps"], found["offline.steps"]
        rate, low, high = (found[f"online_over_offline{end}"] for end in ("", "_low", "_high"))
        verdict = "Online wins" if low > 0.5 else "Offline wins" if high < 0.5 else "Inconclusive"
        return [
            _EQUAL.result(
                steps[0] == steps[1], "Online took {:g} steps, and offline {:g}.".format(*steps)
            ),
            _DECIDED.result(
                not low <= 0.5 <= high,
                f"{verdict}: the judge prefers online's reply {rate:.0%} of the time"
                f" ({low:.0%} to {high:.0%}).",
            ),
        ]
