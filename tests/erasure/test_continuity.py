"""A ledger that is missing, cut short or restored from an older backup."""

import shutil
import subprocess

import pytest

from forensics import stored
from headwater.orchestration import InputError, Project
from support import configure, headwater_here, row

ROWS = [row("Aardvarks?", who="ann"), row("Bison?", who="bo")]


@pytest.fixture
def erased(read, tmp_path):
    """A project from which somebody was erased, and a backup from before."""
    project = read(ROWS)
    backup = shutil.copytree(project.folder, tmp_path / "backup")
    project.erase(subject="ann")
    return project, backup


def test_a_clone_stops_until_it_is_started_afresh_on_purpose(erased, tmp_path):
    project, clone = erased[0], tmp_path / "clone"
    git = ["git", "-C", project.folder, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"], ["clone", ".", clone]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    for _ in range(2):  # a refusal starts no ledger
        with pytest.raises(InputError, match=r"ledger.*is missing.*Restore.*afresh"):
            Project(clone).run("raw")
    (clone / "headwater.lock").unlink()
    shutil.rmtree(clone / ".headwater", ignore_errors=True)
    assert Project(clone).run("raw")["assets"]["raw"]["rows"] == 2


@pytest.mark.parametrize("loses_everything_newer", [False, True])
def test_an_older_backup_is_refused_until_the_erasure_is_repeated(
    erased, tmp_path, loses_everything_newer
):
    project, backup = erased
    if loses_everything_newer:  # but for the lock file, which is in git
        shutil.rmtree(project.folder / ".headwater")
        (backup / "headwater.lock").unlink()
    shutil.copytree(backup, project.folder, dirs_exist_ok=True)
    for command in (project.status, project.run, lambda: project.export("raw", tmp_path / "o.csv")):
        with pytest.raises(InputError, match="The ledger is older than"):
            command()
    assert not project.verify()["ok"]
    project.erase(subject="ann")
    project.run("raw")
    assert (stored(project, "Aardvarks", "Bison"), project.verify()["problems"]) == (["Bison"], [])


def test_a_request_whose_line_is_cut_short_is_put_back_and_that_is_said(read):
    project = read(ROWS)
    request = project.open_request(subject="ann")
    ledger = project.folder / ".headwater" / "ledger.jsonl"
    ledger.write_bytes(ledger.read_bytes()[:-40])
    stderr = headwater_here("-C", project.folder, "requests").stderr
    assert "cut short" in stderr
    assert request["id"] in stderr
    assert [(r["id"], r["state"]) for r in project.requests()] == [(request["id"], "open")]
    assert project.verify()["ok"]


def test_a_reading_under_a_name_that_the_restored_ledger_never_knew_is_erased(read, tmp_path):
    project = read(ROWS)
    backup = shutil.copytree(project.folder, tmp_path / "backup")
    configure(project, {"sources": {"renamed": {"path": "data/*.jsonl", "subject_field": "who"}}})
    project.run("raw")
    shutil.copytree(backup, project.folder, dirs_exist_ok=True)
    project.erase(subject="ann")
    assert stored(project, "Aardvarks", "Bison") == ["Bison"]
