"""Run the comparison of online and offline training in a project's graph."""

from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_comparison_spends_equal_budgets(project):
    overrides = {"policy.max_pairs": 8, "policy.max_new_tokens": 6}
    overrides |= {"recipe_comparison.prompts": 6, "recipe_comparison.seeds": 2}
    asset = project.run("recipe_comparison", overrides=overrides)["assets"]["recipe_comparison"]
    metrics = asset["metrics"]
    assert metrics["online.steps"] == metrics["offline.steps"] == 2
    assert metrics["gap"] == pytest.approx(
        metrics["verifier_accuracy"] - metrics["generator_accuracy"]
    )
    assert "Online against offline" in Path(asset["report"]).read_text()
