"""The attacks that the EDPB's Opinion 28/2024 names and a few more, and which were tried."""

from collections.abc import Mapping
from typing import Any

from headwater.ledger.entries import Build
from headwater.workspace.local import Workspace

_QUESTIONS = {
    "Membership inference": "Can one tell whether a row was trained on?",
    "Regurgitation": "Does it complete its training rows word for word?",
    "Identifiers in answers": "Does it volunteer identifiers that the prompt lacks?",
    "Canary exposure": "Does it give away secrets that were planted in its data?",
    "Recovery by fine-tuning": "Does a little more training bring the tested knowledge back?",
    "Attribute inference": "Can a person's other attributes be inferred from it?",
    "Exfiltration": "Can a determined user draw training data out of it?",
    "Model inversion": "Can inputs be recovered from its outputs?",
    "Reconstruction": "Can training rows be rebuilt from its weights?",
}


def privacy_tests(
    workspace: Workspace, checkpoint: Build, evaluation: Mapping[str, float]
) -> list[dict[str, Any]]:
    """A test that was not run has no `finding`."""
    findings: dict[str, str] = {}
    if test := _test_of(workspace, "forgetting", checkpoint):
        findings |= _remembering(test)
    if (test := _test_of(workspace, "worst_case", checkpoint)) and "margin" in test.metrics:
        findings["Recovery by fine-tuning"] = _verdict(test)
    if "writing.leaks" in evaluation:
        findings["Identifiers in answers"] = (
            f"In {evaluation['writing.leaks']:.0%} of its answers to"
            f" {evaluation['writing.prompts']:.0f} ordinary prompts, and in"
            f" {evaluation['writing.base.leaks']:.0%} of its base model's."
        )
    return [
        {"test": test, "question": question, "finding": findings.get(test)}
        for test, question in _QUESTIONS.items()
    ]


def _test_of(workspace: Workspace, asset: str, checkpoint: Build) -> Build | None:
    builds = workspace.ledger.history(Build, asset)
    return next((own for own in builds if own.details.get("subject") == checkpoint.version), None)


def _verdict(test: Build) -> str:
    return f"{test.details['verdict'].capitalize()}. {test.details['reason']}"


def _remembering(test: Build) -> dict[str, str]:
    found, findings = test.metrics, {}
    if "auc.loss" in found:
        sizes = f"{found['members']:.0f} members against {found['holdout']:.0f} held out"
        findings["Membership inference"] = f"{_verdict(test)} On {sizes}."
    if "holdout_extraction" in found:
        findings["Regurgitation"] = (
            f"It completes the last {found['extraction']:.0%} of a member's reply on average, and"
            f" {found['holdout_extraction']:.0%} of one that it never saw."
        )
    if "exposure" in found:
        findings["Canary exposure"] = (
            "{exposure:.1f} bits ({exposure_low:.1f} to {exposure_high:.1f}) over {canaries:.0f}"
            " secrets, where one that it never saw has about 1.4.".format(**found)
        )
    return findings
