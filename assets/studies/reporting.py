"""Publish a step's page: whole in the store, and in MLflow without anything that it quotes."""

import json
from typing import Any

from headwater.audit.reports import write_report
from headwater.hashing import digest
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.store import FINDINGS, REPORT, UNQUOTED


def publish(
    step: Step,
    context: Context,
    attempt: Attempt,
    quoted: dict[str, Any] | None = None,
    **values: Any,
) -> None:
    """The template has the step's name. Text reaches it only through `quoted`."""
    versions = {name: context.current(name).version for name in step.inputs}
    values |= {"project": context.settings.name, "asset": step.name, "versions": versions}
    write_report(step.name, attempt.folder, quoted=None, **values)
    context.tracker.client.log_artifact(attempt.run_id, str(attempt.folder / REPORT))
    if quoted:
        (attempt.folder / REPORT).rename(attempt.folder / UNQUOTED)
        write_report(step.name, attempt.folder, quoted=quoted, **values)


def document(
    step: Step, context: Context, metrics: dict[str, float], content: Any, **more: Any
) -> Files:
    """`content` is whatever the page shows besides its metrics and its inputs."""
    versions = [context.current(name).version for name in step.inputs]
    version = digest([step.name, context.settings.name, versions, metrics, content])
    return Files("documents", version, metrics=metrics, **more)


def keep_findings(attempt: Attempt, **findings: Any) -> None:
    """What `headwater show` adds to the metrics. It may hold text, so the ledger cannot keep it."""
    (attempt.folder / FINDINGS).write_text(json.dumps(findings, indent=1))
