"""The `suites` step: run the user's own tests on the candidate, its rivals and its base."""

from __future__ import annotations

import json
from statistics import fmean
from typing import TYPE_CHECKING, Any

from headwater.assets.data.minimizing import detection_parameters
from headwater.assets.inputs.checkpoints import builds_to_compare, rival_versions
from headwater.assets.inputs.files import digest_of_file, file_named
from headwater.assets.inputs.language_models import language_models
from headwater.assets.reporting import document, keep_samples, publish
from headwater.errors import InputError
from headwater.ledger.entries import Build, CheckResult
from headwater.lineage.restrictions import is_approximate
from headwater.steps.contract import Attempt, Check, Context, Files, Step
from headwater.steps.influence import inherited
from headwater.storage.store import SAMPLES

if TYPE_CHECKING:
    from headwater.curation.suites import Case

_JUDGE = "evaluation.judge"
_NO_NEW_FAILURES = Check(
    "no_new_failures", "It passes each case that passed before.", blocking=False
)


class Suites(Step):
    """The share of each suite's cases that the policy passes, and the cases that newly fail."""

    name = "suites"
    version = 1
    libraries = ("peft", "torch", "transformers")
    group = "release"
    kinds = frozenset({"python"})
    inputs = ("policy",)
    checks = (_NO_NEW_FAILURES,)
    judges = "policy"

    def prepare(self, context: Context) -> None:
        judge = context.settings.evaluation.judge
        for name, cases in _cases(context).items():
            if any("rubric" in case.checks for case in cases):
                if not judge:
                    raise InputError(f"suites.{name} has a rubric. Name a model in {_JUDGE}.")
                language_models(context).prepare(judge, _JUDGE, minimized=True)

    def parameters(self, context: Context) -> dict[str, Any]:
        settings, judge = context.settings, context.settings.evaluation.judge
        return settings.model_dump(include={"name", "device", "suites"}) | {
            "files": [
                digest_of_file(context, suite.path, f"suites.{name}.path")
                for name, suite in settings.suites.items()
            ],
            "rivals": rival_versions(context, "policy"),
            "minimize": detection_parameters(context),
            "judge": judge and language_models(context).identity(judge, _JUDGE),
        }

    def compute(self, context: Context, attempt: Attempt) -> Files:
        import polars as pl

        from headwater.assets.measures.suites import run_cases

        builds, suites = builds_to_compare(context, "policy"), _cases(context)
        samples, metrics = run_cases(context, builds, suites), {}
        rival = "champion" if "champion" in builds else "base"
        for sample in samples:
            sample["newly_failing"] = bool(
                sample["failed"]["candidate"] and not sample["failed"][rival]
            )
        for name, cases in suites.items():
            results = [sample for sample in samples if sample["suite"] == name]
            metrics[f"{name}.cases"] = float(len(cases))
            metrics[f"{name}.newly_failing"] = float(sum(r["newly_failing"] for r in results))
            for model in [*builds, "base"]:
                prefix = name if model == "candidate" else f"{name}.{model}"
                metrics[f"{prefix}.pass_rate"] = fmean(not r["failed"][model] for r in results)
        # An approximately unlearned policy may write out the text that was erased.
        for sample in samples if is_approximate(context.workspace, builds["candidate"]) else ():
            sample["candidate"] = "(withheld)"
        keep_samples(attempt, samples)
        failing = [sample for sample in samples if sample["failed"]["candidate"]]
        publish(self, context, attempt, {"failing": failing}, metrics=metrics)
        consumed = pl.concat(inherited(context, build) for build in builds.values())
        return document(self, context, metrics, samples, consumed=consumed)

    def check(self, context: Context, build: Build) -> list[CheckResult]:
        count = sum(v for name, v in build.metrics.items() if name.endswith(".newly_failing"))
        return [_NO_NEW_FAILURES.result(not count, f"{count:,.0f} cases newly fail.")]


def newly_failing(context: Context) -> list[dict[str, Any]]:
    """Return the current cases that the candidate fails, and the champion or the base passed."""
    with (context.folder(context.current("suites")) / SAMPLES).open(encoding="utf-8") as lines:
        return [sample for sample in map(json.loads, lines) if sample["newly_failing"]]


def _cases(context: Context) -> dict[str, list[Case]]:
    from headwater.curation.suites import read_cases

    return {
        name: read_cases(file_named(context, suite.path, f"suites.{name}.path"))
        for name, suite in context.settings.suites.items()
    }
