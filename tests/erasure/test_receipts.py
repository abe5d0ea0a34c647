"""Every sentence of a receipt is true, and what was not checked is listed as beyond reach."""

import shutil
from pathlib import Path

import mlflow
import pytest

from forensics import files_holding, weights_in
from headwater.orchestration import Project
from support import (
    aliases,
    client,
    configure,
    feedback,
    headwater_here,
    listening,
    read_lines,
    row,
    versions,
    write_lines,
)

pytestmark = pytest.mark.guarantee(10)

LEAVER = "person-3"


@pytest.fixture(scope="module")
def erased(released, tmp_path_factory):
    """Somebody is erased after the policy was registered a second time, and after a backup."""
    folder = tmp_path_factory.mktemp("receipts")
    project = Project(shutil.copytree(released.folder, folder / "project"))
    registry = client(project)
    mlflow.set_tracking_uri(project.status()["mlflow_uri"])
    try:
        run_id = registry.get_model_version("tiny-policy", "1").run_id
        registry.create_registered_model("prod")
        registry.create_model_version("prod", f"runs:/{run_id}/tiny-policy", run_id)
        registry.copy_model_version("models:/tiny-reward/1", "staging")
        registry.create_registered_model("theirs")
        registry.create_model_version("theirs", str(folder / "elsewhere"))
    finally:
        mlflow.set_tracking_uri(None)
    backup = shutil.copytree(project.folder, folder / "backup")
    return project, project.erase(subject=LEAVER), backup


def test_a_second_registration_goes_with_the_weights_and_is_named(erased):
    project, receipt, backup = erased
    deleted = {version["name"] for version in receipt["removed"]["registry"]}
    assert deleted == {"prod", "staging", "tiny-policy", "tiny-reward"}
    assert weights_in(backup)
    assert weights_in(backup).isdisjoint(weights_in(project.folder))
    left = {(v.name, int(v.version)) for v in client(project).search_model_versions()}
    assert left == {("theirs", 1), ("tiny-policy", 2), ("tiny-reward", 2)}
    assert receipt["beyond_reach"]["registry_versions"] == [{"name": "theirs", "version": "1"}]


def test_a_base_model_in_a_folder_is_beyond_reach_until_its_origin_is_declared(erased, tmp_path):
    project, receipt, _ = erased
    bases = receipt["beyond_reach"]["base_models"]
    assert [base["asset"] for base in bases] == ["policy", "reward_model"]
    assert "Base model of unknown origin" in Path(receipt["page"]).read_text()
    project = Project(shutil.copytree(project.folder, tmp_path / "copy"))
    configure(project, {"erasure.base_origins": {base["folder"]: "Random" for base in bases}})
    assert project.erase(subject="nobody-yet")["beyond_reach"]["base_models"] == []


def test_verify_names_both_a_changed_object_and_erased_text_that_is_back(erased, tmp_path):
    project, _, backup = erased
    project = Project(shutil.copytree(project.folder, tmp_path / "copy"))
    for name in ("store", "artifacts"):
        home = Path(".headwater", name)
        shutil.copytree(backup / home, project.folder / home, dirs_exist_ok=True)
    next(Path(project.show("policy")["path"]).glob("*.safetensors")).write_bytes(b"changed")
    problems = project.verify()["problems"]
    assert any("/weights/" in p and "not as it was written" in p for p in problems)
    holders = files_holding(project.folder, "Stop asking 13!")
    folders = {str(Path(path).parent) for path in holders if path.startswith(".headwater")}
    assert folders
    for folder in folders:
        assert any(folder in p and "holds erased data" in p for p in problems)


def test_weights_that_mlflow_s_database_has_forgotten_are_deleted(project):
    before = weights_in(project.folder)
    (project.folder / ".headwater" / "mlflow.db").unlink()
    project.erase(subject=LEAVER)
    assert before.isdisjoint(weights_in(project.folder))
    assert aliases(project, "tiny-policy").keys() == {"candidate", "champion"}
    assert project.verify()["problems"] == []


def test_every_line_of_theirs_is_named_in_every_file(read, new_project):
    def chat(session, who):
        turns = [("user", "Hello?"), ("assistant", f"Hi {session}.")] * 2
        return [{"session_id": session, "role": r, "content": c, "who": who} for r, c in turns]

    project = new_project(chat("s1", "bo") + chat("s2", "ann") + chat("s3", "cy"))
    surveys = [{"session_id": session, "mood": 3} for session in ("s3", "s1", "s2")]
    write_lines(project.folder / "surveys.jsonl", surveys)
    join = {"survey": {"path": "surveys.jsonl", "on": {"session_id": "session_id"}}}
    configure(project, {"sources.desk.join": join}).run("raw")
    files = project.erase(subject="ann")["beyond_reach"]["source_files"]
    assert {f["path"]: f["lines"] for f in files} == {
        "data/week1.jsonl": "5-8",
        "surveys.jsonl": "3",
    }


def test_a_file_that_has_not_been_read_is_beyond_reach(read):
    project = read([row("Aardvarks?", who="ann"), row(who="bo")])
    write_lines(project.folder / "data" / "week2.jsonl", [row("Bison?", who="ann")])
    assert project.erase(subject="ann")["beyond_reach"]["unread_files"] == ["data/week2.jsonl"]


def test_an_endpoint_that_has_left_the_settings_is_still_listed(read):
    project = read([row("Aardvarks?", who="ann"), row(who="bo")])
    with listening() as (url, _):
        write_lines(project.folder / "data" / "week2.jsonl", [row("Bison?", who="cy")])
        project.run("raw", overrides={"language_models.judge": {"url": url, "model": "m"}})
    listed = project.erase(subject="ann")["beyond_reach"]["endpoints"]
    assert listed == [url.removeprefix("http://")]


def test_an_erased_reviewer_s_labels_stop_applying(project):
    before = versions(project)["relabelled"]
    project.export("relabelled", rows := project.folder / "rows.jsonl")
    flips = [{"id": r["id"], "action": "flip", "by": "reviewer-4"} for r in read_lines(rows)[:3]]
    write_lines(project.folder / "flips.jsonl", flips)
    configure(project, {"relabel.corrections": "flips.jsonl"}).run("relabelled")
    assert versions(project)["relabelled"] != before
    receipt = project.erase(subject="reviewer-4")
    [file] = receipt["beyond_reach"]["source_files"]
    assert (receipt["rows"], file["path"], file["lines"]) == (3, "flips.jsonl", "1-3")
    assert (versions(project)["relabelled"], project.verify()["problems"]) == (before, [])


def test_the_audit_page_gives_the_terms_that_each_model_was_trained_under(new_project, tmp_path):
    project = new_project(feedback())
    write_lines(project.folder / "shop.jsonl", feedback(20, 200))
    project.add(project.folder / "shop.jsonl", name="shop", licence="Shop-1.0")
    configure(project, {"sources.desk.licence": "Old-1.0", "policy.max_pairs": 999}).run()
    desk = {"path": "data/*.jsonl", "subject_field": "who", "licence": "New-2.0"}
    configure(project, {"sources": {"desk": desk}, "gate.require": "filtered.rows < 1"})
    assert project.run()["held"]
    project.audit(tmp_path / "pack")
    page = (tmp_path / "pack" / "index.html").read_text()
    champions = [part for part in page.split("<h3")[1:] if "champion" in part.partition("</h3>")[0]]
    assert len(champions) == 2
    for section in champions:
        terms = [
            name for name in ("Old-1.0", "Shop-1.0", "New-2.0") if name in section.split("<h2")[0]
        ]
        assert terms == ["Old-1.0", "Shop-1.0"]


@pytest.mark.parametrize("requests", [[], ["r-00000000"]])
def test_the_job_says_of_no_request_that_it_stands(read, requests):
    job = read([row(who="ann")]).definitions().resolve_job_def("erase")
    config = {"ops": {"suppress": {"config": {"requests": requests}}}}
    result = job.execute_in_process(config, raise_on_error=False)
    message = result.failure_data_for_node("suppress").error.message
    assert "request" in message
    assert "stands" not in message


def test_a_request_without_rows_is_not_passed_off_as_an_erasure(read):
    project = read([row("Aardvarks?", who="ann"), row(who="bo")])
    requests = write_lines(project.folder / "r.jsonl", [{"subject": "ann"}, {"subject": "zed"}])
    done = headwater_here("-C", project.folder, "erase", "--file", requests, "--yes")
    assert f"No stored row matched {project.requests()[1]['id']}" in done.stdout
    [page] = project.folder.glob(".headwater/receipts/*/receipt.html")
    assert page.read_text().count("No stored row matched") == 1
