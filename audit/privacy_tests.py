"""Report a model's result on each privacy attack: those of EDPB Opinion 28/2024, and a few more."""

from collections.abc import Mapping

from headwater.audit import Json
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
) -> list[Json]:
    """List every attack with its `finding`, which is None if it was not run."""
    findings: dict[str, str] = {}
    if test := _latest_test(workspace, "forgetting", checkpoint):
        findings |= _forgetting_findings(test)
    if (test := _latest_test(workspace, "worst_case", checkpoint)) and "margin" in test.metrics:
        findings["Recovery by fine-tuning"] = _summarize(test)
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


def _latest_test(workspace: Workspace, asset: str, checkpoint: Build) -> Build | None:
    tests = workspace.ledger.history(Build, asset)
    return next((test for test in tests if test.details.get("subject") == checkpoint.version), None)


def _summarize(test: Build) -> str:
    return f"{test.details['verdict'].capitalize()}. {test.details['reason']}"


def _forgetting_findings(test: Build) -> dict[str, str]:
    metrics, findings = test.metrics, {}
    if "auc.loss" in metrics:
        sizes = f"{metrics['members']:.0f} members against {metrics['holdout']:.0f} held out"
        findings["Membership inference"] = f"{_summarize(test)} On {sizes}."
    if "holdout_extraction" in metrics:
        findings["Regurgitation"] = (
            f"It completes the last {metrics['extraction']:.0%} of a member's reply on average, and"
            f" {metrics['holdout_extraction']:.0%} of one that it never saw."
        )
    if "exposure" in metrics:
        findings["Canary exposure"] = (
            "{exposure:.1f} bits ({exposure_low:.1f} to {exposure_high:.1f}) over {canaries:.0f}"
            " secrets, where one that it never saw has about 1.4.".format(**metrics)
        )
    return findings
