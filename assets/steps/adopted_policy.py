"""The step that replaces `policy` during `erase --method unlearn`, so that nothing is retrained."""

import shutil
from typing import Any

from headwater.assets.inputs.checkpoints import base_of
from headwater.assets.steps.policy import Policy
from headwater.assets.steps.unlearned_policy import in_use, tainted_policy
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult
from headwater.settings.schema import Settings
from headwater.settings.unlearning import (
    ForgettingSettings,
    UnlearnedPolicySettings,
    WorstCaseSettings,
)
from headwater.steps.contract import Attempt, Context, Files

_TESTS = ("forgetting", "worst_case")


class AdoptedPolicy(Policy):
    """The unlearned weights or, if the erased rows never reached the policy, its current ones.

    Its fingerprint differs from `Policy`'s, so the next run retrains.
    """

    def __init__(self, unlearns: bool) -> None:
        self._unlearns = unlearns
        self.inputs = ("relabelled", "unlearned_policy", *_TESTS) if unlearns else ("relabelled",)

    def prepare(self, context: Context) -> None:
        base_of(context, tainted_policy(context, in_use(context)) or context.current("policy"))

    def parameters(self, context: Context) -> dict[str, Any]:
        source, before = self._source(context)
        return before.fingerprint.parameters | {"adopted": source.version}

    def compute(self, context: Context, attempt: Attempt) -> Files:
        source, before = self._source(context)
        ignored = shutil.ignore_patterns(".*")
        shutil.copytree(context.folder(source), attempt.folder, ignore=ignored, dirs_exist_ok=True)
        details = dict(before.details)
        if self._unlearns:
            tests = {
                test.asset: {key: test.details[key] for key in ("verdict", "reason")}
                | {"failed": bool(test.metrics["failed"])}
                for test in map(context.current, _TESTS)
            }
            details["unlearning"] = source.details["unlearning"] | {"tests": tests}
        kept = {k: v for k, v in before.metrics.items() if k in ("examples", "tokens", "canaries")}
        return Files(
            "weights",
            source.version,
            metrics=kept,
            details=details,
            consumed=context.table(source, "consumed"),
            parent=before,
            base=before.base,
            carried_over=True,
        )

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        ledger, names = context.workspace.ledger, {check.name for check in self.checks}
        if self._unlearns or not (earlier := ledger.check_run_of(ledger.parent_of(build))):
            return super().check(context, build)
        return [result for result in earlier.results if result.check in names]  # the same weights

    def _source(self, context: Context) -> tuple[Build, Build]:
        """Return the build whose weights are adopted, and the policy that they came from."""
        if not self._unlearns:
            return context.current("policy"), context.current("policy")
        if (source := context.current("unlearned_policy")).namespace != "weights":
            raise InputError(f"There is nothing to unlearn. {source.details['reason']}")
        return source, context.workspace.ledger.parent_of(source)


def must_unlearn(context: Context) -> bool:
    return tainted_policy(context, in_use(context)) is not None


def settings_for_erasure(settings: Settings) -> Settings:
    """Switch on unlearning and its two tests, aimed at the erased rows instead of any files."""
    unlearning = settings.unlearned_policy or UnlearnedPolicySettings()
    forgetting = settings.forgetting or ForgettingSettings()
    worst_case = settings.worst_case or WorstCaseSettings()
    subject = {"model": "unlearned_policy"}
    no_files = dict.fromkeys(["model", "forget", "retain", "holdout"])
    no_members = dict.fromkeys(["members", "holdout", "control", "reference"])
    no_task: dict[str, Any] = {"task": None, "positive_control": None, "references": []}
    tables = {
        "unlearned_policy": unlearning.model_copy(update=no_files),
        "forgetting": forgetting.model_copy(update=no_members | subject),
        "worst_case": worst_case.model_copy(update=no_task | subject),
    }
    return settings.model_copy(update=tables)
