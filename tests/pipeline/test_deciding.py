"""From mixed feedback to a decision: plan, auto, suites, a judge, sweeps and the best model."""

import json
import re
import shutil
from pathlib import Path

import pytest

from forensics import stored
from headwater.checks.evidence import GateMetric
from headwater.lineage.overrides import with_champions_overrides
from headwater.lineage.releases import rivals_of
from headwater.orchestration import InputError, Project
from support import (
    aliases,
    assistant,
    client,
    configure,
    feedback,
    headwater_here,
    read_lines,
    user,
    versions,
    write_lines,
)


def thumbs(count):
    for n in range(count):
        reply = f"Gladly, here is {n}." if n % 3 else f"No. Stop asking {n}!"
        yield {
            "prompt": f"Thing {n}?",
            "completion": reply,
            "label": bool(n % 3),
            "who": f"u{n % 9}",
        }


@pytest.fixture(scope="module")
def mixed(new_project, models):
    """A project with one pair, thumbs, chats and episodes, its plan, and its run."""
    project = new_project(feedback(1))
    folder = project.folder
    chats = [{"messages": [user(f"Chat {n}"), assistant("Gladly, [PERSON_1].")]} for n in range(8)]
    episodes = [
        {"task": f"Task {n}", "steps": [{"action": "go", "observation": "ok"}], "reward": n % 2}
        for n in range(8)
    ]
    for name, rows in {"thumbs": thumbs(180), "chats": chats, "episodes": episodes}.items():
        project.add(write_lines(folder / f"{name}.jsonl", rows), name=name)
    cases = [{"prompt": "Hi <b>", "not_contains": "zzz"}, {"prompt": "Hi", "equals": "zzz"}]
    write_lines(folder / "suite.jsonl", [*cases, {"prompt": "Ho", "rubric": "It is polite."}])
    settings = {"sources.thumbs.subject_field": "who", "sources.thumbs.weight": 2}
    settings |= {"checks.min_test_pairs": 10}
    settings |= {"suites.mine": {"path": "suite.jsonl", "max_new_tokens": 4}}
    settings |= {"evaluation.judge": str(models / "chat"), "gate.max_leak_rise": 0.1}
    configure(
        project, settings | {"policy.max_pairs": 999, "gate.require": "suites.mine.pass_rate > 0.9"}
    )
    plan = project.plan()
    assert versions(project)["policy"] is None
    return project, plan, project.run()["assets"]


def test_all_the_feedback_is_used_as_the_plan_said(mixed):
    _, plan, assets = mixed
    policy = assets["policy"]
    assert list(policy["dropped"]) == ["held_out"]
    assert plan["policy"]["left_out"] == policy["dropped"]
    assert {
        name: plan["policy"][name] for name in ("tokens", "examples", "steps")
    }.items() <= policy["metrics"].items()
    assert plan["policy"]["recipes"].keys() >= {"sft", "kto"}
    assert [step["asset"] for step in plan["steps"] if step["runs"]][:2] == [
        "reward_model",
        "policy",
    ]
    assert "test split is too small" in plan["warnings"][-1]
    assert assets["reward_model"]["rows"] > 120
    assert assets["evaluation"]["metrics"]["reward_model.accuracy"] > 0.9
    assert assets["release"]["models"]["reward_model"]["outcome"] == "promoted"


def test_the_gate_gets_the_prompts_that_it_needs_and_reads_the_suites(mixed):
    assets = mixed[2]
    metrics, release = assets["evaluation"]["metrics"], assets["release"]["models"]["policy"]
    assert metrics["policy.writing.prompts"] >= 40
    assert 0 < metrics["policy.judge.prompts"] <= metrics["policy.writing.prompts"]
    assert assets["suites"]["metrics"]["mine.pass_rate"] in (1 / 3, 2 / 3)
    assert {c["name"]: c["result"] for c in release["conditions"]}[
        "suites.mine.pass_rate > 0.9"
    ] == "held"
    page = Path(assets["release"]["report"]).read_text()
    order = ["version 1: held", "<small>source</small> thumbs", "Your suites", "<b>user:</b>"]
    assert sorted(order, key=page.index) == order


def test_scores_and_samples_are_exported_as_data(mixed, tmp_path):
    project, _, assets = mixed
    for name in ("evaluation", "evaluation.samples", "suites"):
        project.export(name, tmp_path / name)
    scores = [row for row in read_lines(tmp_path / "evaluation") if row["model"] == "policy"]
    wins = [(row["candidate"] > 0) + (row["candidate"] == 0) / 2 for row in scores]
    assert sum(wins) / len(wins) == pytest.approx(
        assets["evaluation"]["metrics"]["policy.accuracy"]
    )
    assert read_lines(tmp_path / "evaluation.samples")[0].keys() >= {"prompt", "candidate", "base"}
    assert [case["failed"]["base"] for case in read_lines(tmp_path / "suites")][:2] == [
        [],
        ["equals"],
    ]


def test_a_sweep_registers_nothing_and_an_erasure_reaches_it(mixed, tmp_path):
    project = Project(shutil.copytree(mixed[0].folder, tmp_path / "copy"))
    before, vary = versions(project), "policy.learning_rate=1e-9,0.01"
    process = headwater_here(
        "-C", project.folder, "sweep", "--json", "--vary", vary, "--set=policy.max_pairs=32"
    )
    result = json.loads(process.stdout)
    assert result["best"] == {"policy": {"policy.learning_rate": 0.01}}
    idle = result["trials"][0]
    assert idle["metrics"]["accuracy"] == 0.5  # weights that have not moved rank nothing
    assert (
        client(project).get_run(idle["mlflow_run_id"]).data.params["policy.learning_rate"]
        == "1e-09"
    )
    assert (versions(project), aliases(project, "tiny-policy")) == (before, {"candidate": 1})

    context = project._context()
    trial = context.table(context.current("sweep"), "consumed")
    validated = set(trial.filter(via="measured")["id"])
    assert validated <= set(context.rows("relabelled").filter(split="train")["id"])
    assert validated.isdisjoint(trial.filter(via="trial_policy")["id"])
    reached = project.trace(subject="thumbs:u1")
    assert {"sweep", "trial_policy"} <= {
        held["asset"] for held in reached["models"] + reached["reports"]
    }
    project.erase(subject="thumbs:u1", overrides={"policy.max_pairs": 8, "evaluation.prompts": 0})
    assert (project.show("trial_policy")["purged"], stored(project, "Thing 10?")) == (True, [])
    with pytest.raises(InputError, match="cannot be varied"):
        project.sweep({"filter.test_share": [0.1]})


@pytest.mark.guarantee(13)
def test_the_best_model_is_remembered_with_the_settings_that_built_the_champion(
    project, monkeypatch
):
    monkeypatch.setattr(GateMetric, "beats_best", lambda *_: False)
    second = project.run(overrides={"policy.rank": 4, "gate.margin": 0.2})["assets"]
    assert aliases(project, "tiny-policy")["champion"] == 2
    metrics = second["evaluation"]["metrics"]
    paired = [metrics["policy.champion.auc"], metrics["policy.auc"]]
    assert project.diff("policy")["metrics"]["held_out.auc"] == paired
    assert project.diff("evaluation")["metrics"]["policy.auc"] == paired

    context = project._context()
    third = context.current("policy").model_copy(update={"version": "another"})
    rivals = rivals_of(context.workspace, context.settings, third)
    assert {role: model.registry_version for role, model in rivals.items()} == {
        "champion": "2",
        "best": "1",
    }

    assert with_champions_overrides(context.workspace, {}) == {"policy.rank": 4}
    project.erase(subject="person-3")
    config = Path(project.show("policy")["path"], "adapter_config.json").read_text()
    assert re.search(r'"r": (\d+)', config)[1] == "4"
    configure(project, {"policy.rank": 16})
    assert with_champions_overrides(context.workspace, {}) == {}
