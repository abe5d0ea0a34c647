"""Release models from a file, then test later runs, failed checks and requests."""

import json
import shutil
import subprocess
import sys

import dagster as dg
import numpy as np
import pytest

from headwater.assets.graph import graph_for
from headwater.assets.steps import policy as policy_step
from headwater.assets.steps.reward_model import RewardModel
from headwater.orchestration import CheckError, InputError, Project
from headwater.settings.loading import load_settings
from headwater.workspace.mlflow_client import ProjectClient
from support import aliases, client, headwater_here, pair, read_lines, versions, write_lines


def materialize_alone(project, asset):
    """Materialize one asset without its ancestors, as the Dagster UI does."""
    job = project.definitions().resolve_implicit_global_asset_job_def()
    return job.execute_in_process(asset_selection=[dg.AssetKey(asset)], raise_on_error=False)


def refusal(result):
    [event] = result.get_step_failure_events()
    return event.step_failure_data.error.message


@pytest.mark.guarantee(3)
def test_both_models_become_champion_and_a_second_run_does_nothing(project):
    for name in ("tiny-policy", "tiny-reward"):
        assert aliases(project, name) == {"candidate": 1, "champion": 1}
    result = project.run()
    assert (result["recomputed"], result["held"]) == ([], False)
    assert {asset["state"] for asset in project.status()["assets"].values()} == {"fresh"}
    policy = project.show("policy")
    assert policy["rows"] == 48
    assert (
        policy["rows"] + policy["dropped"]["held_out"] + policy["dropped"]["over_max_pairs"] == 200
    )


def test_every_step_is_an_mlflow_run_with_its_lineage(released):
    for name, step in graph_for(load_settings(released.folder)).items():
        shown = released.show(name)
        run = client(released).get_run(shown["mlflow_run_id"])
        assert run.info.status == "FINISHED"
        assert run.data.tags["headwater.version"] == shown["version"]
        assert run.data.tags["headwater.code_version"] == shown["code_version"]
        assert shown["metrics"].items() <= run.data.metrics.items()
        inputs = {i.dataset.name: i.tags[0].value for i in run.inputs.dataset_inputs}
        assert inputs.items() >= {(i, released.show(i)["version"]) for i in step.inputs}
        assert inputs
    assert (
        client(released).get_run(released.show("policy")["mlflow_run_id"]).data.params["max_pairs"]
        == "48"
    )


def test_dagster_sees_versions_checks_and_descriptions(project):
    definitions = project.definitions()
    result = definitions.resolve_implicit_global_asset_job_def().execute_in_process()
    events, expected = result.get_asset_materialization_events(), versions(project)
    materialized = {event.asset_key.path[-1]: event.materialization for event in events}
    assert {name: materialized[name].tags["dagster/data_version"] for name in expected} == expected
    assert materialized["raw"].metadata["dagster/row_count"].value == 200
    checks = result.get_asset_check_evaluations()
    assert {c.asset_check_key for c in checks} == definitions.resolve_asset_graph().asset_check_keys
    assert {c.asset_key.path[-1] for c in checks} >= set(versions(project))
    assert all(spec.description for spec in definitions.resolve_all_asset_specs())


SERVE = """
import json, sys
sys.modules["headwater"] = None  # a registered model must not need it
import mlflow
mlflow.set_tracking_uri(sys.argv[1])
policy = mlflow.pyfunc.load_model("models:/tiny-policy@champion")
reward = mlflow.pyfunc.load_model("models:/tiny-reward@champion")
short = {"max_tokens": 5}
print(json.dumps({
    "prompt": policy.predict({"prompt": ["Hi"]}, short),
    "messages": policy.predict([{"messages": [{"role": "user", "content": "Hi"}]}], short),
    "scores": reward.predict({"prompt": ["Hi"] * 2, "response": ["Gladly, here is 1.", "No."]}),
}))
"""


@pytest.mark.guarantee(12)
def test_registered_models_load_in_another_process_after_a_move(project):
    moved = Project(shutil.move(project.folder, project.folder.with_name("moved")))
    assert str(moved.folder) in client(moved).get_model_version("tiny-policy", "1").source
    command = [sys.executable, "-c", SERVE, moved.status()["mlflow_uri"]]
    served = json.loads(
        subprocess.run(command, capture_output=True, text=True, check=True, cwd=moved.folder).stdout
    )
    [one], [other] = served["prompt"][0]["choices"], served["messages"][0]["choices"]
    assert one["message"]["content"] == other["message"]["content"] != ""
    context = moved._context()
    _, margins = RewardModel(context.settings).scores(
        context, {"it": context.current("reward_model")}, [pair("Hi", "Gladly, here is 1.", "No.")]
    )
    assert np.subtract(*served["scores"]) == pytest.approx(margins["it"][0], abs=1e-4)


def test_a_run_s_files_go_to_the_folder_that_its_project_has_moved_to(project, tmp_path):
    run_id, note = project.show("evaluation")["mlflow_run_id"], tmp_path / "note.txt"
    note.touch()
    ProjectClient(project._context().workspace).log_artifact(run_id, str(note), "before")
    moved = Project(shutil.move(project.folder, tmp_path / "moved"))
    ProjectClient(moved._context().workspace).log_artifact(run_id, str(note), "after")
    assert not project.folder.exists()
    assert sorted(file.parent.name for file in moved.folder.rglob(note.name)) == ["after", "before"]


@pytest.mark.guarantee(4)
def test_no_text_or_name_lies_outside_the_store(released):
    home = released.folder / ".headwater"
    outside = [p for p in home.rglob("*") if p.is_file() and not p.is_relative_to(home / "store")]
    assert len(outside) > 10
    assert [
        p for p in outside if b"Gladly" in p.read_bytes() or b"person-3" in p.read_bytes()
    ] == []


@pytest.mark.guarantee(5)
def test_after_a_failed_check_policy_alone_refuses(project):
    before = versions(project)
    process = headwater_here("-C", project.folder, "run", "--set", "filter.max_reply_chars=3")
    assert process.returncode == 1
    assert "filtered failed the check enough_rows" in process.stderr
    assert "Traceback" not in process.stderr
    assert versions(project) == before
    assert project.show("filtered", latest=True)["dropped"] == {"overlong_reply": 200}
    assert "filtered failed the check" in refusal(materialize_alone(project, "policy"))
    assert project.run()["recomputed"] == []


@pytest.mark.guarantee(13)
def test_a_worse_candidate_is_registered_and_held(project):
    project.export("filtered", project.folder / "rows.jsonl")
    train = [r["id"] for r in read_lines(project.folder / "rows.jsonl") if r["split"] == "train"]
    write_lines(project.folder / "flips.jsonl", [{"id": id_, "action": "flip"} for id_ in train])
    process = headwater_here(
        "-C", project.folder, "run", "--json", "--set", "relabel.corrections=flips.jsonl"
    )
    result = json.loads(process.stdout)
    assert (process.returncode, result["recomputed"][0]) == (3, "relabelled")
    assert result["assets"]["evaluation"]["metrics"]["policy.gain_high"] < -0.5
    for name in ("tiny-policy", "tiny-reward"):
        assert aliases(project, name) == {"candidate": 2, "champion": 1}
    assert not project.run()["held"]
    assert aliases(project, "tiny-policy") == {"candidate": 1, "champion": 1}


def test_a_request_acts_at_once(project):
    request = project.open_request(subject="person-3")
    assert request["rows"] == 20
    assert project.status()["models"]["policy"]["champion_tainted"]
    assert "unlearned is out of date" in refusal(materialize_alone(project, "policy"))
    assert materialize_alone(project, "unlearned").success
    with pytest.raises(CheckError, match="relabelled is out of date"):
        project.export("relabelled", project.folder / "out.jsonl")

    result = project.run()
    assert result["assets"]["unlearned"]["dropped"] == {"erasure_request": 20}
    assert "champion was tainted" in result["assets"]["release"]["models"]["policy"]["reason"]
    assert aliases(project, "tiny-policy") == {"candidate": 2, "champion": 2}
    assert project.run()["recomputed"] == []

    # Completing the request takes no more training, and leaves the same weights.
    before, receipt = versions(project), project.erase()
    assert (receipt["rows"], versions(project)["policy"]) == (20, before["policy"])
    assert receipt["removed"]["registry"] == [
        {"name": name, "version": "1"} for name in ("tiny-policy", "tiny-reward")
    ]


def test_a_tainted_champion_loses_its_alias_when_no_clean_model_passes(project):
    project.open_request(subject="person-3", restrict=True)
    assert project.run(overrides={"checks.min_test_pairs": 1000})["held"]
    assert aliases(project, "tiny-reward") == {"candidate": 2}


def test_a_request_during_training_blocks_that_run_s_promotion(project, monkeypatch):
    load = policy_step.shard_recipe_context

    def interrupt(*arguments):
        project.open_request(subject="person-3")
        return load(*arguments)

    monkeypatch.setattr(policy_step, "shard_recipe_context", interrupt)
    with pytest.raises(CheckError, match="unlearned is out of date"):
        project.run(overrides={"policy.epochs": 2})
    assert aliases(project, "tiny-policy") == {"candidate": 1, "champion": 1}


@pytest.mark.slow
def test_a_champion_is_not_judged_on_prompts_that_it_trained_on(project):
    never_trained_on = project.show("filtered")["metrics"]["test_rows"]
    result = project.run("evaluation", overrides={"filter.test_share": 0.6})["assets"]
    assert result["filtered"]["metrics"]["test_rows"] > 100
    assert result["evaluation"]["metrics"]["reward_model.pairs"] == never_trained_on


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sources.desk.path": "absent.jsonl"}, "absent.jsonl does not exist"),
        ({"sources.desk.path": "absent/*.jsonl"}, "nothing matches"),
        ({"policy.model": "./absent"}, "policy.model names the folder"),
        ({"reward_model.encoder": "not a name"}, "could not be downloaded"),
        ({"policy.max_length": 16}, "No example suits the policy"),
    ],
)
def test_bad_input_leaves_the_last_good_versions(project, overrides, message):
    before = versions(project)
    with pytest.raises(InputError, match=message):
        project.run(overrides=overrides)
    assert versions(project) == before
