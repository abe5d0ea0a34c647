"""The gate's conditions, overruling it, and freeing space, in a project with some history."""

import json
import shutil
import threading
from pathlib import Path

import pytest
import yaml

from headwater.audit import registry
from headwater.orchestration import CheckError, InputError, Project
from support import aliases, client, configure, feedback, headwater, listening, write_lines


@pytest.fixture(scope="module")
def second_week(released, tmp_path_factory):
    """Both models have a version 2, which a threshold held back in the policy's case."""
    project = Project(shutil.copytree(released.folder, tmp_path_factory.mktemp("weeks") / "copy"))
    later = [row | {"who": "newcomer"} for row in feedback(40, start=200)]
    write_lines(project.folder / "data" / "week2.jsonl", later)
    with listening() as (url, posts):
        require = ["evaluation.policy.accuracy > 1", "filtered.rows >= 240"]
        limits = {"gate.require": require, "gate.margin": 0.2, "checks.max_person_share": 1}
        configure(project, limits)
        result = project.run(overrides={"notify.webhook": url})
    return project, result, posts


@pytest.fixture
def project(second_week, tmp_path):
    return Project(shutil.copytree(second_week[0].folder, tmp_path / "copy"))


def test_a_threshold_holds_the_model_that_it_is_about_and_the_webhook_hears(second_week):
    project, result, posts = second_week
    assert result["held"]
    assert aliases(project, "tiny-policy") == {"candidate": 2, "champion": 1}
    assert aliases(project, "tiny-reward") == {"candidate": 2, "champion": 2}
    decision = result["assets"]["release"]["models"]["policy"]
    assert {condition["name"]: condition["result"] for condition in decision["conditions"]} == {
        **dict.fromkeys(["erasure", "writing", "accuracy", "ability", "checks"], "passed"),
        "new feedback": "passed",
        "evaluation.policy.accuracy > 1": "held",
        "filtered.rows >= 240": "passed",
    }
    [(_, notice)] = posts
    assert (notice["event"], notice["name"]) == ("release_held", "tiny-policy")
    assert decision["reason"] in notice["text"]


def test_only_new_texts_are_embedded(released, second_week):
    built = second_week[1]["assets"]["reward_model"]
    new_rows = built["rows"] - released.show("reward_model")["rows"]
    assert built["computed"] == 3 * new_rows > 0  # a prompt and two replies each
    assert built["cached"] == 3 * (built["rows"] - new_rows)


@pytest.mark.parametrize("name", ["tiny-policy", "tiny-reward"])
def test_a_version_describes_itself(project, name):
    version = client(project).get_model_version(name, "2")
    for asset in ("raw", "minimized", "relabelled"):
        assert version.tags[f"headwater.data.{asset}"] == project.show(asset)["version"]
    folder = Path(version.source.removeprefix("file://"))
    model = yaml.safe_load((folder / "MLmodel").read_text())
    assert model["signature"]["params"]
    if name == "tiny-reward":  # a chat request has no fixed columns
        example = folder / model["saved_input_example_info"]["serving_input_path"]
        assert model["signature"]["inputs"]
        assert json.loads(example.read_text())
    assert version.tags["headwater.version"] in (folder / "MODEL_CARD.md").read_text()
    assert "from desk" in version.description
    assert version.run_id == version.tags["headwater.training_run"]


def test_the_erasure_tag_follows_a_request(project):
    def statuses():
        versions = (client(project).get_model_version("tiny-reward", n) for n in "12")
        return [version.tags["headwater.erasure_status"] for version in versions]

    request = project.open_request(subject="newcomer")
    assert statuses() == ["clean", "tainted"]
    project.cancel_request(request["id"])
    assert statuses() == ["clean", "clean"]


def test_a_stale_tag_is_not_written_over_a_new_request(project, monkeypatch):
    request, erasure_status = project.open_request(subject="newcomer"), registry.erasure_status
    officer = threading.Thread(target=lambda: project.open_request(subject="newcomer"))

    def overtaken(*arguments):
        status = erasure_status(*arguments)
        if not officer.ident:
            officer.start()
            officer.join(2)  # it finishes in this time unless it is made to wait
        return status

    monkeypatch.setattr(registry, "erasure_status", overtaken)
    project.cancel_request(request["id"])
    officer.join()
    versions = (
        client(project).get_model_version(name, "2") for name in ("tiny-reward", "tiny-policy")
    )
    assert [version.tags["headwater.erasure_status"] for version in versions] == [
        "tainted",
        "tainted",
    ]


def test_an_override_and_a_rollback_outlast_the_next_run(project):
    done = headwater("-C", project.folder, "promote", "--reason", "Read its answers", "--json")
    assert json.loads(done.stdout)["champion"] == "2"
    assert not project.run()["held"]
    assert aliases(project, "tiny-policy") == {"candidate": 2, "champion": 2}

    project.rollback(reason="Complaints")
    result = project.run(overrides={"gate.require": []})
    assert result["recomputed"] == ["release"]
    assert "taken down by hand" in result["assets"]["release"]["models"]["policy"]["reason"]
    assert aliases(project, "tiny-policy") == {"candidate": 2, "champion": 1}
    with pytest.raises(InputError, match="no earlier champion"):
        project.rollback()
    ledger = (project.folder / ".headwater" / "ledger.jsonl").read_text()
    assert '"outcome":"overridden","reason":"Read its answers"' in ledger


def test_neither_restores_a_tainted_model(project):
    project.open_request(subject="person-3", restrict=True)
    with pytest.raises(CheckError, match="may no longer be used"):
        project.promote("tiny-policy/2", reason="Needed")
    with pytest.raises(CheckError, match="may no longer be used"):
        project.rollback("reward_model")
    assert aliases(project, "tiny-policy")["champion"] == 1
    assert aliases(project, "tiny-reward")["champion"] == 2


def test_diff_names_what_changed(project):
    data = project.diff("raw")
    assert (len(data["added"]), data["removed"], data["unchanged"]) == (40, [], 200)
    assert set(data["added"]) == set(project.trace(subject="newcomer")["rows"])
    models = project.diff("tiny-policy@champion", "tiny-policy@candidate")
    old, new = (set(project.trace(model=number)["rows"]) for number in "12")
    assert (set(models["added"]), set(models["removed"])) == (new - old, old - new)
    assert models["removed_by_reason"] == {"over_max_pairs": len(old - new)}
    with pytest.raises(InputError, match="cannot be compared"):
        project.diff("raw", "policy")


def test_gc_frees_only_what_nothing_needs(project):
    first = project.trace(model="1")["datasets"]
    project.gc()
    assert all(data["stored"] for data in project.trace(model="1")["datasets"])

    # Both models change, so that no version 1 is a champion's baseline.
    configure(project, {"policy.shards": 2, "reward_model.l2": 7, "gate.require": []})
    project.promote(reason="Fine")
    assert not project.run()["held"]
    plan = project.gc(keep=1, dry_run=True)
    freed = project.gc(keep=1)
    assert freed == plan | {"dry_run": False}
    assert {data["version"] for data in first} <= {data["version"] for data in freed["objects"]}
    assert [model["version"] for model in freed["registry"]] == ["1", "1"]
    with pytest.raises(InputError, match="deleted by `headwater gc`"):
        project.promote("1", reason="Nostalgia")
    assert project.gc(keep=1)["bytes"] == 0
    assert project.run()["recomputed"] == []
    assert project.rollback()["champion"] == "2"
    assert project.verify()["ok"]
