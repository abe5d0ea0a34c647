"""Test `erase --method unlearn`, and what happens later to the model that it leaves."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from forensics import files_holding
from headwater.hashing import digest_file
from headwater.orchestration import CheckError, InputError, Project
from support import aliases, client, configure, feedback, row, versions, write_lines

MARKER, LEAVER = "zqxplumbago", "wren-the-leaver"
SETTINGS = {
    "reward_model.kind": "none",
    "policy.max_pairs": 200,
    "policy.shards": 2,
    "checks.min_test_pairs": 10,
    "forgetting": {"canaries": 2, "max_new_tokens": 4},
    "unlearned_policy.steps": 6,
    "worst_case": {"model": "unlearned_policy", "steps": [1], "seeds": 1},
}

pytestmark = pytest.mark.guarantee(7, 10)


@pytest.fixture(scope="module")
def unlearned(new_project, tmp_path_factory):
    leaver_rows = [
        row(f"{MARKER} {n}?", f"Gladly, {MARKER}.", "No. Stop!", who=LEAVER) for n in range(24)
    ]
    project = configure(new_project(feedback(100) + leaver_rows), SETTINGS)
    project.run()
    backup = Project(shutil.copytree(project.folder, tmp_path_factory.mktemp("backup") / "copy"))
    with pytest.raises(InputError, match="needs no unlearning"):
        project.erase(
            subject=LEAVER, method="unlearn", overrides={"unlearned_policy.max_length": 16}
        )
    survived = aliases(project, "tiny-policy")
    receipt = project.erase()
    return SimpleNamespace(**locals())


@pytest.fixture
def project(unlearned, tmp_path):
    return Project(shutil.copytree(unlearned.project.folder, tmp_path / "copy"))


def weights(project):
    return {digest_file(path) for path in (project.folder / ".headwater").rglob("*.safetensors")}


def test_an_ordinary_candidate_is_examined_too(unlearned):
    metrics = unlearned.backup.show("forgetting")["metrics"]
    assert {"auc.loss", "auc.zlib", "auc.min_k", "auc.reference", "extraction"} <= set(metrics)
    assert metrics["canaries"] == 2
    assert unlearned.backup.show("unlearned_policy")["verdict"] == "idle"


def test_a_failed_unlearning_purges_nothing_and_resumes_by_the_same_method(unlearned):
    assert (unlearned.survived["champion"], unlearned.receipt["method"]) == (1, "unlearn")


def test_their_text_and_the_old_weights_are_nowhere_and_it_verifies(unlearned):
    project = unlearned.project
    assert files_holding(unlearned.backup.folder / ".headwater", MARKER)
    assert files_holding(project.folder / ".headwater", MARKER) == []
    assert weights(project).isdisjoint(weights(unlearned.backup))
    assert project.verify()["problems"] == []
    for test in ("forgetting", "worst_case"):
        assert not project.show(test)["purged"]
    assert project.show("worst_case")["metrics"]["groups"] >= 5


def test_the_mark_is_in_lineage_the_registry_and_the_receipt(unlearned):
    project, [policy] = unlearned.project, unlearned.receipt["models"]
    assert policy["state"] == "approximately unlearned"
    assert (
        policy["unlearning"]["tests"]["forgetting"]["verdict"]
        == project.show("forgetting")["verdict"]
    )
    assert 0 < policy["tokens_retrained"] == project.show("unlearned_policy")["metrics"]["tokens"]
    tags = client(project).get_model_version("tiny-policy", "2").tags
    assert tags["headwater.erasure_status"] == "approximately unlearned"
    holding = {model["asset"]: model for model in project.trace(subject=LEAVER)["models"]}
    assert holding["policy"]["approximately_unlearned"] is True
    assert list(holding["policy"]["via"]) == ["unlearned"]


def test_only_a_setting_lets_it_be_champion_and_the_next_run_clears_the_mark(project):
    assert aliases(project, "tiny-policy") == {"candidate": 2}
    with pytest.raises(CheckError, match="allow_approximate"):
        project.promote(reason="Needed")
    configure(project, {"gate.allow_approximate": True}).promote(reason="Needed")
    assert project.status()["models"]["policy"]["champion_approximate"]
    assert not project.run()["held"]
    assert aliases(project, "tiny-policy") == {"candidate": 3, "champion": 3}
    tags = client(project).get_model_version("tiny-policy", "3").tags
    assert tags["headwater.erasure_status"] == "clean"


def test_the_request_stays_open_until_retraining_removes_the_unlearned_weights(project, unlearned):
    [request] = project.requests()
    assert (request["state"], request["days_left"] > 0) == ("open", True)
    assert [waiting["id"] for waiting in project.status()["awaiting_erasure"]] == [request["id"]]
    assert "Still open until" in Path(unlearned.receipt["page"]).read_text()
    assert project.erase(subject=LEAVER, method="unlearn")["id"] == unlearned.receipt["id"]
    assert project.erase()["models"][0]["state"] == "retrained"
    assert (project.requests()[0]["state"], project.status()["open_requests"]) == ("erased", [])
    assert weights(project).isdisjoint(weights(unlearned.project))
    assert (project.trace(subject=LEAVER)["models"], project.verify()["problems"]) == ([], [])


def test_further_erasures_unlearn_again_or_leave_the_weights_alone(project, tmp_path):
    configure(project, {"gate.allow_approximate": True})
    before = versions(project)["policy"]
    assert project.erase(subject="nobody", method="unlearn")["models"][0]["state"] == "unaffected"
    assert versions(project)["policy"] == before
    assert [request["state"] for request in project.requests()].count("open") == 1
    project.erase(subject="person-3", method="unlearn")
    assert versions(project)["policy"] != before
    for person in (LEAVER, "person-3"):
        assert {model["version"] for model in project.trace(subject=person)["models"]} == {
            versions(project)["policy"]
        }
    project.gc(keep=0)
    assert project.audit(tmp_path / "pack")["problems"] == []
    page = (tmp_path / "pack" / "index.html").read_text()
    assert "approximately unlearned</span>" in page
    assert "members against" in page


def test_any_model_unlearns_from_files_without_a_source(models, tmp_path):
    for name, start in {"forget": 0, "retain": 20, "holdout": 40}.items():
        write_lines(tmp_path / f"{name}.jsonl", feedback(20, start))
    project = configure(
        Project.init(tmp_path, name="files"),
        {f"unlearned_policy.{name}": f"{name}.jsonl" for name in ("forget", "retain", "holdout")}
        | {"unlearned_policy.model": str(models / "chat"), "unlearned_policy.steps": 2}
        | {"forgetting": {"control": str(models / "chat"), "max_new_tokens": 0}}
        | {"worst_case": {"steps": [1], "seeds": 1, "methods": ["sft", "grpo"], "samples": 2}},
    )
    assets = project.run()["assets"]
    assert list(assets) == ["unlearned_policy", "forgetting", "worst_case"]
    # A random model knew nothing, so neither test can show that anything was forgotten.
    assert (assets["forgetting"]["verdict"], assets["worst_case"]["verdict"]) == (
        "inconclusive",
        "uninformative",
    )
    assert assets["forgetting"]["metrics"]["before.forget_quality"] == 1
    assert len(list((tmp_path / ".headwater").rglob("*.safetensors"))) == 1
    project.export("unlearned_policy", tmp_path / "out")
    assert (tmp_path / "out" / "config.json").exists()
