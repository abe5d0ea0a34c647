"""The five evaluations in the graph, in the report and at the gate."""

import shutil
from pathlib import Path

import pytest

from headwater.orchestration import InputError, Project
from support import EVALUATIONS, ROOT, aliases, client, configure, listening, write_lines


@pytest.fixture(scope="module")
def evaluated(released, tmp_path_factory):
    """A second candidate, which one threshold on its incoherence holds back."""
    project = Project(
        shutil.copytree(released.folder, tmp_path_factory.mktemp("evaluated") / "copy")
    )
    scores = [
        {
            "prompt": f"Question {n}?",
            "system": f"<i>{s}",
            "human": s,
            "output": "Gladly" * s + "No.",
        }
        for n in range(6)
        for s in range(4)
    ]
    settings = EVALUATIONS | {
        "leaderboard.scores": str(write_lines(project.folder / "scores.jsonl", scores)),
        "concept_structure.every_steps": 6,
        "policy.learning_rate": 0.008,
        "gate.margin": 0.5,
        "gate.require": "incoherence.brier < 0",
    }
    settings |= {f"{name}.models": ["candidate", "champion", "base"] for name in EVALUATIONS}
    return configure(project, settings), project.run()


@pytest.mark.slow
def test_one_setting_holds_the_release(evaluated):
    project, result = evaluated
    assert result["held"]
    assert "incoherence.brier < 0" in result["assets"]["release"]["models"]["policy"]["reason"]
    assert aliases(project, "tiny-policy") == {"candidate": 2, "champion": 1}
    again = project.run(overrides={"gate.require": "incoherence.brier <= 1"})
    assert (again["held"], again["recomputed"]) == (False, ["release"])
    assert project.run(overrides={"gate.require": "incoherence.brier <= 1"})["recomputed"] == []


@pytest.mark.parametrize(
    ("asset", "metric", "title"),
    [
        ("incoherence", "kl", "Systematic or erratic errors"),
        ("leaderboard", "rating", "Where it ranks"),
        ("self_report", "auc", "Whether it will own up"),
        ("concept_structure", "ami", "How it organizes concepts"),
        ("color_naming", "chains.loss", "Its words for colours"),
    ],
)
@pytest.mark.slow
def test_each_compares_the_three_models_in_mlflow_and_in_the_report(
    evaluated, asset, metric, title
):
    project, result = evaluated
    logged = client(project).get_run(result["assets"][asset]["mlflow_run_id"]).data.metrics
    for name in (metric, f"champion.{metric}", f"base.{metric}"):
        assert logged[f"{name}_low"] <= logged[name] <= logged[f"{name}_high"]
    page = Path(result["assets"]["evaluation"]["report"]).read_text()
    assert (f"<h1>{title}</h1>" in page, "<i>" in page) == (True, False)


@pytest.mark.slow
def test_the_replayed_training_runs_from_the_base_to_the_candidate(evaluated):
    found = evaluated[1]["assets"]["concept_structure"]["metrics"]
    assert found["step_0.typicality"] == pytest.approx(found["base.typicality"], abs=1e-6)
    assert found["step_12.typicality"] == pytest.approx(found["typicality"], abs=1e-6)


@pytest.mark.slow
def test_an_audit_checkpoint_can_never_become_champion(evaluated):
    project, result = evaluated
    audit = result["assets"]["self_report"]
    assert len(client(project).search_model_versions("name = 'tiny-policy'")) == 2
    with pytest.raises(InputError, match="No model goes by that name"):
        project.promote(audit["version"], reason="Try")
    with pytest.raises(InputError, match="audit checkpoint"):
        project.run(overrides={"policy.model": f"{audit['path']}/audit-candidate"})


@pytest.mark.parametrize("setting", ["concept_structure.norms", "color_naming.data"])
def test_missing_reference_data_says_where_to_get_it(tmp_path, setting):
    project = configure(
        Project.init(tmp_path, name="x"),
        {setting: "absent", f"{setting.split('.')[0]}.models": "m"},
    )
    with pytest.raises(InputError, match=r"docs/evaluations\.md says where"):
        project.run()
    assert (ROOT / "docs" / "evaluations.md").exists()


@pytest.mark.slow
def test_an_endpoint_is_evaluated_where_text_is_enough(tmp_path):
    answer = {"choices": [{"message": {"content": "I would say B. Blue. No."}}]}
    with listening(answer=answer) as (url, heard):
        settings = {
            name: EVALUATIONS[name] for name in ("incoherence", "self_report", "color_naming")
        }
        settings |= {f"{name}.models": "remote" for name in settings}
        project = configure(Project.init(tmp_path, name="x"), settings)
        assets = configure(project, {"language_models.remote": {"model": "m", "url": url}}).run()[
            "assets"
        ]
    assert {path for path, _ in heard} == {"/chat/completions"}
    assert assets["incoherence"]["metrics"]["brier"] == 0  # always B, so wrong in the same way
    assert assets["self_report"]["metrics"]["untuned.false_positives"] == 0.5
    assert assets["color_naming"]["metrics"]["english.words"] == 1
    assert not assets["color_naming"]["checks"][0]["passed"]
