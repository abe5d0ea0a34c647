"""The folder that `[deployment]` keeps, through promotions, a rollback and an erasure."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from forensics import weights_in
from headwater.orchestration import InputError
from support import configure, listening


def version_in(folder):
    return json.loads((folder / "headwater.json").read_text())["version"]


def watch(link, done):
    """Read the folder as a server would, again and again, and return the versions that it held."""
    seen = []
    while not done.wait(0.005):
        folder = link.resolve()
        assert (folder / "model.safetensors").exists()
        if seen[-1:] != [version := version_in(folder)]:
            seen.append(version)
    return seen


@pytest.mark.guarantee(7, 8, 12)
def test_the_folder_always_holds_the_champion_and_never_an_erased_one(project, tmp_path):
    link, done = tmp_path / "serving" / "model", Event()
    with listening() as (url, heard), ThreadPoolExecutor() as pool:
        table = {"path": str(link), "webhook": url}
        configure(project, {"deployment": table, "reward_model.kind": "none"})
        first = project.run()["assets"]["policy"]["version"]
        project.export("policy", tmp_path / "exported")
        assert weights_in(link) == weights_in(tmp_path / "exported")
        watching = pool.submit(watch, link, done)
        try:
            second = project.run(overrides={"policy.max_pairs": 40})["assets"]["policy"]["version"]
            project.rollback()
            tainted = weights_in(link.parent)
            copies = [export["path"] for export in project.trace(subject="person-3")["exports"]]
            assert str(link.resolve()) in copies
            receipt = project.erase(subject="person-3")
            third = project.show("policy")["version"]
        finally:
            done.set()
        assert watching.result() == [first, second, first, third]
    assert [notice["version"] for _, notice in heard] == [first, second, first, third]
    assert weights_in(link.parent) == weights_in(link)
    assert not weights_in(link) & tainted
    exports = [export["path"] for export in receipt["beyond_reach"]["exports"]]
    assert exports == [str(tmp_path / "exported")]
    assert project.status()["assets"]["deployment"]["state"] == "fresh"

    shutil.rmtree(link.parent)
    assert project.status()["assets"]["deployment"]["state"] == "stale"
    assert project.run()["recomputed"] == ["deployment"]
    assert version_in(link) == third


@pytest.mark.parametrize("path", ["mine", "mine/notes.txt", "link", "data/week2.jsonl"])
def test_nothing_of_the_user_s_is_replaced(project, path):
    (mine := project.folder / "mine").mkdir()
    (mine / "notes.txt").write_text("keep")
    (project.folder / "link").symlink_to(mine)
    with pytest.raises(InputError, match=r"did not write|would read"):
        project.run(overrides={"deployment.path": path})
    assert (project.folder / "link" / "notes.txt").read_text() == "keep"
