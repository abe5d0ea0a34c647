from typing import Any

from headwater.assets.data.minimizing import detection_parameters, language_models
from headwater.assets.steps.policy import Policy
from headwater.assets.studies.reporting import document, publish
from headwater.ledger.entries import Build, Verdict
from headwater.settings.schema import Settings
from headwater.settings.training import RecipeComparison
from headwater.steps.contract import Attempt, Check, Context, Files, Step

_EQUAL = Check(
    "equal_budget", "Both recipes took the same number of optimizer steps.", blocking=False
)
_DECIDED = Check("conclusive", "The interval of the win rate excludes a half.", blocking=False)


class CompareRecipes(Step):
    """Online against offline DPO at an equal budget, under a judge that trained neither."""

    name = "recipe_comparison"
    group = "studies"
    kinds = frozenset({"huggingface", "pytorch"})
    inputs = ("relabelled", "reward_model")
    checks = (_EQUAL, _DECIDED)

    def __init__(self, settings: Settings, table: RecipeComparison) -> None:
        self._policy, self._table = Policy(settings), table

    def prepare(self, context: Context) -> None:
        self._policy.prepare(context)
        if judge := self._table.judge:
            language_models(context).prepare(judge, "recipe_comparison.judge", minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        judge = self._table.judge
        return self._table.model_dump() | {
            "name": context.settings.name,
            "policy": self._policy.parameters(context) | {"recipe": None},
            "minimize": detection_parameters(context),
            "judge_identity": judge
            and language_models(context).identity(judge, "recipe_comparison.judge"),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        from headwater.assets.studies.comparing import compare_recipes

        metrics, consumed = compare_recipes(
            context, self._table, self._policy.base(context), attempt
        )
        publish(self, context, attempt, metrics=metrics, judge=self._table.judge)
        return document(self, context, metrics, self._table.judge, tables={"consumed": consumed})

    def check(self, context: Context, build: Build) -> list[Verdict]:
        found = build.metrics
        steps = found["online.steps"], found["offline.steps"]
        rate, low, high = (found[f"online_over_offline{end}"] for end in ("", "_low", "_high"))
        verdict = "Online wins" if low > 0.5 else "Offline wins" if high < 0.5 else "Inconclusive"
        return [
            _EQUAL.verdict(
                steps[0] == steps[1], "Online took {:g} steps, and offline {:g}.".format(*steps)
            ),
            _DECIDED.verdict(
                not low <= 0.5 <= high,
                f"{verdict}: the judge prefers online's reply {rate:.0%} of the time"
                f" ({low:.0%} to {high:.0%}).",
            ),
        ]
