"""Whatever cuts an operation short, the last good versions open and the next try ends the same."""

import os
import shutil
import subprocess
from contextlib import suppress
from threading import Thread
from types import SimpleNamespace

import pytest

from forensics import files_holding
from headwater.assets.steps import policy as policy_step
from headwater.orchestration import CheckError, InputError, Project
from support import (
    DATA_ASSETS,
    aliases,
    client,
    configure,
    eventually,
    feedback,
    headwater,
    row,
    versions,
    write_lines,
)
from victims import attempt

MARKER = "zqxplumbago"
BUILT = [*DATA_ASSETS, "reward_model", "policy"]
SHARES = [(n + 0.5) / 12 for n in range(12)]  # of the way through


def state_of(project):
    """The current versions, and the weights behind each alias."""
    registry, current = client(project), versions(project)
    return {name: current[name] for name in BUILT} | {
        (name, alias): registry.get_model_version(name, number).tags["headwater.version"]
        for name in ("tiny-policy", "tiny-reward")
        for alias, number in aliases(project, name).items()
    }


def assert_usable(project):
    context = project._context()
    for name in versions(project):
        context.folder(context.current(name))
    assert [
        problem for problem in project.verify()["problems"] if "`headwater erase`" not in problem
    ] == []


def rehearsed(project, folder, method, **options):
    """Run the operation undisturbed on a copy, to learn its writes and its final state."""
    twin = Project(shutil.copytree(project.folder, folder / "twin"))
    writes = attempt(twin, method, **options)
    assert isinstance(writes, int), writes
    return SimpleNamespace(before=project, writes=writes, state=state_of(twin))


def copy_of(rehearsal, tmp_path):
    return Project(shutil.copytree(rehearsal.before.folder, tmp_path / "copy"))


@pytest.fixture(scope="module")
def new_week(released, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new-week")
    project = Project(shutil.copytree(released.folder, folder / "before"))
    leaver_rows = [row(f"{MARKER} {n}?", "Gladly.", "No. Stop!", who="leaver") for n in range(40)]
    write_lines(project.folder / "data" / "week2.jsonl", feedback(20, 200) + leaver_rows)
    configure(project, {"compute": {"piece_rows": 100, "workers": 1}, "policy.shards": 2})
    configure(project, {"checks.max_drift": 1, "checks.max_person_share": 1})
    return rehearsed(configure(project, {"policy.checkpoint_seconds": 0.01}), folder, "run")


@pytest.fixture(scope="module")
def erasure(new_week, tmp_path_factory):
    project = Project(new_week.before.folder.with_name("twin"))
    return rehearsed(project, tmp_path_factory.mktemp("erasure"), "erase", subject="leaver")


@pytest.mark.slow
@pytest.mark.parametrize("share", SHARES)
def test_a_run_is_killed(new_week, share, tmp_path):
    project = copy_of(new_week, tmp_path)
    assert attempt(project, "run", at=int(share * new_week.writes)) is None
    assert_usable(project)
    project.run()
    assert (state_of(project), project.verify()["problems"]) == (new_week.state, [])


@pytest.mark.slow
@pytest.mark.parametrize("share", [*SHARES, 0.985, 0.995])
def test_an_erasure_is_killed(erasure, share, tmp_path):
    project = copy_of(erasure, tmp_path)
    assert attempt(project, "erase", subject="leaver", at=int(share * erasure.writes)) is None
    assert_usable(project)
    assert project.erase(subject="leaver")["rows"] == 40
    assert (state_of(project), project.verify()["problems"]) == (erasure.state, [])
    assert files_holding(project.folder / ".headwater", MARKER) == []


@pytest.mark.guarantee(8)
def test_a_promotion_is_killed_again_and_again(project, tmp_path):
    """The gate promotes in the step `release`. Each try gets a little further than the last."""
    configure(project, {"policy.epochs": 2}).run("evaluation")
    undisturbed = Project(shutil.copytree(project.folder, tmp_path / "twin"))
    undisturbed.run()
    assert aliases(undisturbed, "tiny-policy") == {"candidate": 2, "champion": 2}
    kill_at = 1
    while attempt(project, "run", at=(kill_at := kill_at + 40)) is None:
        assert_usable(project)
        assert set(aliases(project, "tiny-policy").values()) <= {1, 2}
    assert kill_at > 41
    assert (state_of(project), project.verify()["problems"]) == (state_of(undisturbed), [])


@pytest.mark.slow
def test_a_promotion_by_hand_is_killed_at_each_of_its_writes(project, tmp_path):
    configure(project, {"policy.epochs": 2}).run()
    rehearsal = rehearsed(project, tmp_path, "promote", model="tiny-policy/1", reason="Better")
    for kill_at in range(1, rehearsal.writes + 1):
        copy = copy_of(rehearsal, tmp_path / str(kill_at))
        assert attempt(copy, "promote", "tiny-policy/1", reason="Better", at=kill_at) is None
        with suppress(InputError):  # it may be the champion already
            copy.promote("tiny-policy/1", reason="Better")
        assert state_of(copy) == rehearsal.state


@pytest.mark.slow
@pytest.mark.parametrize("share", SHARES[::3])
def test_the_disk_fills_during_a_run(new_week, share, tmp_path):
    project = copy_of(new_week, tmp_path)
    output = attempt(project, "run", at=int(share * new_week.writes / 3), fault="full")
    assert "the disk is full" in output
    assert_usable(project)
    project.run()
    assert (state_of(project), project.verify()["problems"]) == (new_week.state, [])


@pytest.mark.slow
def test_a_real_disk_fills_again_and_again(new_week, tmp_path):
    """Each library meets a full disk in its own way: SQLite, Polars, DuckDB and safetensors."""
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path]):
        pytest.skip("mounting a small file system needs the right to")
    try:
        project, failures = copy_of(new_week, tmp_path), 0
        for free_bytes in (0, 2**16, 2**18, 2**20, 2**21):
            filler = tmp_path / "filler"
            filler.write_bytes(bytes(shutil.disk_usage(tmp_path).free - free_bytes))
            done = headwater("-C", project.folder, "run")
            filler.unlink()
            failures += done.returncode == 1
            assert done.returncode == 0 or "the disk is full" in done.stderr, done.stderr
            assert "Traceback" not in done.stderr, done.stderr
            assert_usable(project)
        project.run()
        assert (failures > 2, state_of(project)) == (True, new_week.state)
    finally:
        subprocess.call(["umount", "--lazy", tmp_path])


@pytest.mark.guarantee(8)
def test_two_runs_at_once_do_the_work_once(new_week, tmp_path):
    project, runs = copy_of(new_week, tmp_path), []
    threads = [
        Thread(target=lambda: runs.append(headwater("-C", project.folder, "run"))) for _ in "ab"
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    output = "".join(run.stderr for run in runs)
    assert [run.returncode for run in runs] == [0, 0], output
    assert "Warning:" not in output  # from a library
    assert (output.count("Waiting for it"), output.count("policy: built")) == (1, 1)
    assert (state_of(project), project.verify()["problems"]) == (new_week.state, [])


@pytest.mark.slow
def test_an_erasure_arrives_during_training(new_week, erasure, tmp_path, monkeypatch):
    project, done, load = copy_of(new_week, tmp_path), [], policy_step.shard_recipe_context
    command = "-C", project.folder, "erase", "--subject", "leaver", "--yes"
    eraser = Thread(target=lambda: done.append(headwater(*command)))

    def interrupt(*arguments):
        if not eraser.ident:
            eraser.start()
            eventually(lambda: project.status()["open_requests"])
        return load(*arguments)

    monkeypatch.setattr(policy_step, "shard_recipe_context", interrupt)
    with pytest.raises(CheckError, match="unlearned is out of date"):
        project.run()
    eraser.join()
    assert done[0].returncode in (0, 3), done[0].stderr
    assert [state_of(project)[name] for name in BUILT] == [erasure.state[name] for name in BUILT]
    assert (project.verify()["problems"], files_holding(project.folder / ".headwater", MARKER)) == (
        [],
        [],
    )


@pytest.mark.parametrize(
    "asset",
    [pytest.param(name, marks=[] if name == "policy" else pytest.mark.slow) for name in BUILT],
)
def test_a_stored_object_is_corrupted(project, asset):
    before, folder = state_of(project), project.show(asset)["path"]
    largest = max(os.scandir(folder), key=lambda entry: entry.stat().st_size)
    os.truncate(largest, largest.stat().st_size - 1)
    assert [folder in problem for problem in project.verify()["problems"]] == [True]
    project.run()
    assert (state_of(project), project.verify()["problems"]) == (before, [])
