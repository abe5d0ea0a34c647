"""The attacks that the EDPB's Opinion 28/2024 names, and which of them were tried on a model."""

from collections.abc import Mapping
from typing import Any

_QUESTIONS = {
    "Membership inference": "Can one tell whether a row was trained on?",
    "Regurgitation": "Does it complete its training rows word for word?",
    "Identifiers in answers": "Does it volunteer identifiers that the prompt lacks?",
    "Attribute inference": "Can a person's other attributes be inferred from it?",
    "Exfiltration": "Can a determined user draw training data out of it?",
    "Model inversion": "Can inputs be recovered from its outputs?",
    "Reconstruction": "Can training rows be rebuilt from its weights?",
}


def privacy_tests(evaluation: Mapping[str, float]) -> list[dict[str, Any]]:
    """A test that was not run has no `finding`."""
    findings = {}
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
