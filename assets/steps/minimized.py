from dataclasses import replace
from typing import Any

from headwater.assets.minimizing import (
    detection_parameters,
    detector_for,
    language_models,
    searcher_for,
    tagger_files,
)
from headwater.checks.suites import check_rows, data_checks
from headwater.ledger.entries import Build, Verdict
from headwater.steps.contract import Attempt, Context, Rows, Step


class Minimized(Step):
    """The same rows with personal data redacted, abstracted or replaced, as the policy says."""

    name = "minimized"
    group = "data"
    kinds = frozenset({"huggingface", "parquet"})
    inputs = ("filtered",)
    checks = data_checks("minimized")

    def prepare(self, context: Context) -> None:
        tagger_files(context.settings, context.workspace.folder, download=True)
        if search := context.settings.minimize.search:
            for name in search.models:
                language_models(context).prepare(name, "minimize.search", minimized=False)

    def parameters(self, context: Context) -> dict[str, Any]:
        if not (search := context.settings.minimize.search):
            return detection_parameters(context)
        models = [
            language_models(context).identity(name, "minimize.search") for name in search.models
        ]
        return detection_parameters(context) | {
            "search": search.model_dump() | {"identities": models}
        }

    def compute(self, context: Context, attempt: Attempt) -> Rows:
        from headwater.curation.minimize.stage import minimize

        settings, workspace = context.settings, context.workspace
        searcher = searcher_for(settings, workspace.folder, workspace.cache)
        detect = detector_for(settings, workspace.folder, workspace.cache)
        output = minimize(context.rows("filtered"), detect, searcher)
        if searcher is None:
            return output
        disclosure = searcher.tally.summary()
        context.tracker.client.log_dict(
            attempt.run_id, {"disclosure": disclosure}, "disclosure.json"
        )
        metrics = output.metrics | searcher.tally.metrics()
        return replace(output, metrics=metrics, details={"disclosure": disclosure})

    def check(self, context: Context, build: Build) -> list[Verdict]:
        from headwater.curation.minimize.stage import count_findings

        rows, workspace = context.rows(build), context.workspace
        detect = detector_for(context.settings, workspace.folder, workspace.cache)
        findings = count_findings(rows, context.table(build, "stand_ins"), detect)
        return check_rows(self.name, rows, context.settings.checks, findings=findings)
