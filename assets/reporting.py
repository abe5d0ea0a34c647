"""Publish a step's report: in full to the store, and without its quotations to MLflow."""

import inspect
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from headwater.audit.reports import render
from headwater.hashing import digest
from headwater.steps.contract import Attempt, Context, Files, Step
from headwater.storage.store import FINDINGS, REPORT, SAMPLES, UNQUOTED


def publish(
    step: Step,
    context: Context,
    attempt: Attempt,
    quoted: dict[str, Any] | None = None,
    **values: Any,
) -> None:
    """Write a step's report. Text from rows may reach the template only through `quoted`."""
    versions = {name: context.current(name).version for name in step.inputs}
    values |= {"project": context.settings.name, "asset": step.name, "versions": versions}
    template = partial(render, step.template or step.name, Path(inspect.getfile(type(step))).parent)
    (attempt.folder / REPORT).write_text(template(quoted=None, **values), "utf-8")
    context.tracker.client.log_artifact(attempt.run_id, str(attempt.folder / REPORT))
    if quoted:
        (attempt.folder / REPORT).rename(attempt.folder / UNQUOTED)
        (attempt.folder / REPORT).write_text(template(quoted=quoted, **values), "utf-8")


def document(
    step: Step, context: Context, metrics: dict[str, float], content: Any, **fields: Any
) -> Files:
    """Return a report as a step's output, versioned by its inputs, metrics and other `content`."""
    versions = [context.current(name).version for name in step.inputs]
    version = digest([step.name, context.settings.name, versions, metrics, content])
    return Files("documents", version, metrics=metrics, **fields)


def keep_samples(attempt: Attempt, samples: Iterable[dict[str, Any]]) -> None:
    """Store prompts with the models' answers, for `headwater export`."""
    lines = (json.dumps(sample, ensure_ascii=False) + "\n" for sample in samples)
    (attempt.folder / SAMPLES).write_text("".join(lines), "utf-8")


def keep_findings(attempt: Attempt, **findings: Any) -> None:
    """Store extra results for `headwater show`. They may quote rows, so they bypass the ledger."""
    (attempt.folder / FINDINGS).write_text(json.dumps(findings, indent=1))
