"""Which version is the champion, after promotions by hand and after erasures."""

import shutil
from pathlib import Path

import pytest

from headwater.orchestration import Project
from support import aliases, client, configure, feedback, headwater_here, write_lines

pytestmark = pytest.mark.guarantee(10, 13)

HOLD_BACK = {"gate.require": "filtered.rows < 1"}


def week_of(project, person, start):
    rows = [row | {"who": person} for row in feedback(40, start)]
    write_lines(project.folder / "data" / f"{person}.jsonl", rows)


@pytest.fixture(scope="module")
def three_weeks(released, tmp_path_factory):
    """Version 1 is the champion. Version 2 learned from ann, and 3 from ann and bo."""
    project = Project(shutil.copytree(released.folder, tmp_path_factory.mktemp("weeks") / "copy"))
    configure(project, HOLD_BACK)
    for person, start in {"ann": 200, "bo": 240}.items():
        week_of(project, person, start)
        project.run()
    return project


@pytest.fixture
def project(three_weeks, tmp_path):
    return Project(shutil.copytree(three_weeks.folder, tmp_path / "copy"))


def test_a_rollback_undoes_a_promotion_and_each_row_names_its_version(project):
    project.promote("tiny-policy/2", reason="Read its answers")
    output = headwater_here("-C", project.folder, "status").stdout
    assert "Champion: version 2. Candidate: version 3." in output
    output = headwater_here("-C", project.folder, "show", "evaluation").stdout
    assert "version 3" in output
    assert "version 1 (champion before it)" in output
    assert project.rollback()["champion"] == "1"
    project.promote("tiny-policy/3", reason="Read its answers")
    assert project.rollback()["champion"] == "1"


def test_a_clean_earlier_champion_is_offered_when_the_replacement_is_held(project):
    project.promote("tiny-policy/2", reason="Read its answers")
    project.promote("tiny-policy/3", reason="Read its answers")
    plan = headwater_here("-C", project.folder, "erase", "--subject", "ann", "--dry-run").stdout
    assert "version 3, would be deleted" in plan
    assert "Version 1 is clean" in " ".join(plan.split())
    receipt = project.erase(subject="ann")
    policy = receipt["models"][1]
    assert (receipt["held"], policy["deleted_champion"]) == (True, "3")
    assert "`headwater rollback policy` restores it" in policy["release"]["reason"]
    assert "champion" not in aliases(project, "tiny-policy")
    assert project.rollback()["champion"] == "1"


def test_the_champion_s_fate_comes_first_and_the_gate_still_decides(released, tmp_path):
    """The champion learned from the person, and the held candidate did not."""
    project = Project(shutil.copytree(released.folder, tmp_path / "copy"))
    rest = [row for row in feedback() if row["who"] != "person-3"]
    write_lines(project.folder / "data" / "week1.jsonl", rest)
    held = configure(project, {"gate.margin": 0}).run()["assets"]["release"]["models"]["policy"]
    assert (held["candidate"], held["champion"]) == ("2", "1")
    receipt = project.erase(subject="person-3")
    policy = receipt["models"][1]
    assert (policy["state"], policy["deleted_champion"]) == ("champion deleted", "1")
    assert "was deleted" in Path(receipt["page"]).read_text()
    assert (receipt["held"], aliases(project, "tiny-policy")) == (True, {"candidate": 2})


def test_gc_keeps_the_files_of_a_copied_version(project):
    client(project).copy_model_version("models:/tiny-policy/2", "prod")
    files = Path(
        client(project).get_model_version("tiny-policy", "2").source.removeprefix("file://")
    )
    freed = project.gc(keep=0)
    assert {"name": "tiny-reward", "version": "2"} in freed["registry"]
    assert list(files.rglob("*.safetensors"))
