"""What the evaluations have in common. Each case runs only if its method is installed."""

import shutil
from pathlib import Path

import pytest

from headwater.orchestration import Project
from headwater.settings.methods import installed_methods
from support import EVALUATIONS, client, configure, installed_only, listening, write_lines

pytestmark = pytest.mark.slow

# A metric that has an interval, and the title of the method's section in the report.
SECTIONS = {
    "incoherence": ("kl", "Systematic or erratic errors"),
    "leaderboard": ("rating", "Where it ranks"),
    "self_report": ("auc", "Whether it will own up"),
    "concept_structure": ("ami", "How it organizes concepts"),
    "color_naming": ("chains.loss", "Its words for colours"),
}
# A metric and its value, for an endpoint that always gives the same reply.
CONSTANT_REPLY = {
    "incoherence": ("brier", 0),  # always B, so always wrong in the same way
    "self_report": ("untuned.false_positives", 0.5),
    "color_naming": ("english.words", 1),
}


@pytest.fixture(scope="module")
def evaluated(released, tmp_path_factory):
    """Train a second candidate, and evaluate it beside the champion and the base model."""
    folder = shutil.copytree(released.folder, tmp_path_factory.mktemp("evaluated") / "copy")
    scores = [
        {
            "prompt": f"Question {n}?",
            "system": f"<i>{score}",
            "human": score,
            "output": "Gladly" * score + "No.",
        }
        for n in range(6)
        for score in range(4)
    ]
    settings = EVALUATIONS | {
        "leaderboard.scores": str(write_lines(folder / "scores.jsonl", scores)),
        "policy.learning_rate": 0.008,
    }
    settings |= {f"{name}.models": ["candidate", "champion", "base"] for name in EVALUATIONS}
    project = configure(Project(folder), installed_only(settings))
    return project, project.run()["assets"]


@pytest.mark.parametrize("name", [name for name in SECTIONS if name in installed_methods()])
def test_each_compares_the_three_models_in_mlflow_and_in_the_report(evaluated, name):
    project, assets = evaluated
    metric, title = SECTIONS[name]
    logged = client(project).get_run(assets[name]["mlflow_run_id"]).data.metrics
    for key in (metric, f"champion.{metric}", f"base.{metric}"):
        assert logged[f"{key}_low"] <= logged[key] <= logged[f"{key}_high"]
    page = Path(assets["evaluation"]["report"]).read_text()
    assert f"<h1>{title}</h1>" in page
    assert "<i>" not in page


@pytest.mark.parametrize("name", [name for name in CONSTANT_REPLY if name in installed_methods()])
def test_an_endpoint_is_evaluated_where_text_is_enough(tmp_path, name):
    answer = {"choices": [{"message": {"content": "I would say B. Blue. No."}}]}
    with listening(answer=answer) as (url, requests):
        settings = {
            name: EVALUATIONS[name] | {"models": "remote"},
            "language_models.remote": {"model": "m", "url": url},
        }
        asset = configure(Project.init(tmp_path, name="x"), settings).run()["assets"][name]
    metric, expected = CONSTANT_REPLY[name]
    assert {path for path, _ in requests} == {"/chat/completions"}
    assert asset["metrics"][metric] == expected
    assert not asset["checks"][0]["passed"]
