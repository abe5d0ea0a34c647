"""Damaged databases, full and read-only disks, temporary files, and odd names and paths."""

import json
import os
import shutil
import subprocess
import tarfile
from contextlib import contextmanager, suppress
from threading import Event, Thread

import pytest

from forensics import files_holding
from headwater.assets.sql import marts
from headwater.errors import HeadwaterError, InputError
from headwater.ledger.entries import Request
from headwater.orchestration import Project
from headwater.orchestration.execution import open_instance
from headwater.storage.cache import Cache
from headwater.storage.store import Store
from headwater.workspace.local import Workspace
from support import ROOT, client, configure, feedback, headwater, served, write_lines

ODD_NAME = '100% #1, it\'s "new" [2]* :year=2025'


@contextmanager
def mounted(folder, *arguments):
    if subprocess.call(["mount", *arguments, folder]):
        pytest.skip("mounting a file system needs the right to")
    try:
        yield
    finally:
        subprocess.call(["umount", "--lazy", folder])


@contextmanager
def read_only(folder):
    if os.geteuid() == 0:  # for whom permissions do not count
        with mounted(folder, "--bind", "-o", "ro", folder):
            yield
        return
    subprocess.check_call(["chmod", "-R", "a-w", folder])
    try:
        yield
    finally:
        subprocess.check_call(["chmod", "-R", "u+w", folder])


def fill_disk(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(2**16))
    assert shutil.disk_usage(folder).free == 0


def overwrite(path, start):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * (path.stat().st_size - start))


@pytest.mark.parametrize("start", [0, 4096, 400_000])
def test_a_damaged_mlflow_database_is_named(project, start):
    project.status()
    overwrite(path := project.folder / ".headwater" / "mlflow.db", start)
    with pytest.raises(HeadwaterError, match="Restore it from a backup, or delete it") as raised:
        project.gc()
    assert f"{path} is damaged" in str(raised.value)


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_cache_is_named_and_can_be_deleted(project, start):
    overwrite(path := project.folder / ".headwater" / "store" / "cache.db", start)
    with pytest.raises(HeadwaterError, match="Delete it") as raised:
        project.run("raw")
    assert f"{path} is damaged" in str(raised.value)
    path.unlink()
    assert project.status()["assets"]["policy"]["state"] == "fresh"


def test_a_damaged_list_of_dagsters_runs_is_named_and_can_be_deleted(project):
    overwrite((history := project.folder / ".headwater" / "dagster" / "history") / "runs.db", 0)
    configure(project, {"checks.min_test_pairs": 7})  # so that the run has something to do
    with pytest.raises(HeadwaterError, match=r"Delete the folders history .* \.headwater/dagster"):
        project.run("raw")
    shutil.rmtree(history)
    assert project.run("raw")["recomputed"] == []


def test_a_run_in_an_odd_folder_checks_a_build_that_mlflow_has_forgotten(
    project, tmp_path, monkeypatch
):
    project = Project(project.folder.rename(tmp_path / ODD_NAME))
    monkeypatch.chdir(project.folder)
    (project.folder / ".headwater" / "mlflow.db").unlink()
    assert configure(project, {"checks.min_test_pairs": 7}).run("raw")["recomputed"] == []
    assert client(project).get_experiment("0").name == "Default"
    with open_instance(Workspace(project.folder)) as dagster:
        assert not dagster.telemetry_enabled  # so it has found its settings
    assert [path.name for path in tmp_path.iterdir()] == [ODD_NAME]


@pytest.mark.slow
def test_a_project_in_an_odd_folder_runs_moves_and_erases(new_project, tmp_path, monkeypatch):
    project = Project(shutil.move(new_project(feedback(120)).folder, tmp_path / ODD_NAME))
    monkeypatch.chdir(project.folder)
    project.run()
    project = Project(project.folder.rename(tmp_path / f"{ODD_NAME} moved"))
    assert files_holding(project.folder / ".headwater", "Stop asking 11!")
    assert project.erase(subject="person-1")["rows"] == 12
    assert files_holding(project.folder / ".headwater", "Stop asking 11!") == []
    assert (project.verify()["problems"], len(project.sql("from erasures"))) == ([], 1)
    assert len(served(project, "tiny-reward").predict({"prompt": ["Hi"], "response": ["No"]})) == 1
    assert list(tmp_path.iterdir()) == [project.folder]


@pytest.mark.parametrize("name", ["why?", "my%20proj", "back\\slash"])
def test_a_folder_that_a_dependency_would_misread_is_refused(new_project, tmp_path, name):
    project = Project(shutil.move(new_project(feedback(5)).folder, tmp_path / name))
    before = sorted(tmp_path.rglob("*"))
    for command in (project.run, project.status, project.gc, lambda: project.erase(subject="a")):
        with pytest.raises(InputError, match="Rename or move the folder"):
            command()
    for start in (Project.init, Project.demo):
        with pytest.raises(InputError, match="Rename or move the folder"):
            start(project.folder / "new")
    assert sorted(tmp_path.rglob("*")) == before


def test_any_name_reaches_mlflow_and_stays_apart_from_the_others(project):
    names = ["C++", "C##", "C__", "a/../b", "a//b", "/a", "..", ".", "", "50% (EU)", "a\nb", "\0"]
    names += ["x" * 600 + ending for ending in "ab"] + ["日本語/eu:1"]
    context = project._context()
    tracker, fingerprint = context.tracker, context.current("raw").fingerprint
    fingerprint = fingerprint.model_copy(update={"parameters": dict.fromkeys(names, 1)})
    [result, *_] = context.workspace.ledger.check_run_of(context.current("raw")).results
    with tracker.run("raw", fingerprint, []) as run_id:
        tracker.log_metrics(run_id, {name: index for index, name in enumerate(names)})
        tracker.log_check_results(run_id, [result.model_copy(update={"check": n}) for n in names])
        for name in names:
            tracker.log_inputs(run_id, [(name, "0" * 64)])
    run = client(project).get_run(run_id)
    assert sorted(run.data.metrics.values()) == list(range(15))
    assert (run.data.metrics["C__"], run.data.metrics["日本語/eu:1"]) == (2, 14)
    checks = [tag for tag in run.data.tags if tag.startswith("check.")]
    assert len(checks) == len(run.data.params) == len(run.inputs.dataset_inputs) == 15


def test_an_auditor_reads_a_read_only_copy_at_another_path(tmp_path):
    with tarfile.open(ROOT / "tests" / "stored" / "format-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path / "project")
    expected = json.loads((project.folder / "expected.json").read_text())
    with read_only(project.folder):
        assert Workspace(project.folder).is_read_only
        assert (project.verify()["problems"], project.verify()["receipts"]) == ([], 1)
        assert project.status()["assets"]["raw"]["version"] == expected["versions"]["raw"]
        assert len(project.trace(subject="person-2")["rows"]) == 22
        assert "erased" in [request["state"] for request in project.requests()]
        for command in (
            project.run,
            project.gc,
            lambda: project.export("relabelled", tmp_path / "rows.jsonl"),
            lambda: project.open_request(subject="person-2"),
            lambda: project.erase(subject="person-2"),
            lambda: project.sql("from models"),
        ):
            with pytest.raises(InputError, match="is read-only, and this command writes"):
                command()
    assert list(tmp_path.iterdir()) == [project.folder]


def test_a_read_only_cache_is_still_searched(tmp_path):
    def shout(texts):
        return [(text, text.upper().encode()) for text in texts]

    Cache(tmp_path / "cache.db").fetch("recipe", ["a"], shout, [["row"]])
    with read_only(tmp_path):
        cache = Cache(tmp_path / "cache.db", read_only=True)
        assert cache.fetch("recipe", ["a", "b"], shout, [["row"], ["row"]]) == [b"A", b"B"]
        assert cache.count_from(["row"]) == 1


def test_a_full_disk_has_room_for_deleting(tmp_path):
    def padded(texts):
        return [(text, f"<{text}>".encode() * 2**17) for text in texts]

    with mounted(tmp_path, "-t", "tmpfs", "-o", "size=32m", "tmpfs"):
        workspace, texts = Workspace(tmp_path), list("abcdefghijklmnopqrst")
        with workspace.locked():
            workspace.cache.fetch("recipe", texts, padded, [[text] for text in texts])
        fill_disk(tmp_path)
        with workspace.freeing_space():
            workspace.ledger.append(Request(id="r", action="erase", target="row", keys=[]))
            assert workspace.cache.forget(["a"])  # which has no room to rewrite the 7 MB left
        assert files_holding(workspace.home, "<a><a>") == []


@pytest.mark.slow
def test_gc_frees_a_disk_that_a_run_found_full(released, tmp_path):
    with mounted(tmp_path, "-t", "tmpfs", "-o", "size=64m", "tmpfs"):
        project = Project(shutil.copytree(released.folder, tmp_path / "copy"))
        for week in (2, 3):
            write_lines(project.folder / "data" / f"week{week}.jsonl", feedback(20, 200 * week))
            project.run("filtered")
        fill_disk(tmp_path)
        assert "the disk is full" in headwater("-C", project.folder, "run").stderr
        done = headwater("-C", project.folder, "gc", "--json")
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["objects"]
        assert project.verify()["problems"] == []


def test_gc_leaves_other_peoples_folders_and_takes_every_temporary_file(project):
    home = project.folder / ".headwater"
    foreign = ["store/rows/notes/a", f"store/rows/{'e' * 64}/a", "store/rows/plan.next/a"]
    foreign += ["store/weights/backup/.checksums.json", "marts-20240101/mine.csv", "a.part"]
    temporary = ["marts-k2_x9qaz/dbt/scratch.duckdb", ".format.json.71.part"]
    temporary += ["dagster/.dagster.yaml.71.part", "receipts/r/.receipt.json.71.part"]
    temporary += ["store/unfinished/policy/a/b/.state.safetensors.71.part", "store/scratch/a/b"]
    for name in foreign + temporary:
        write_lines(home / name, ["{}"])
    project.gc()
    assert [name for name in foreign + temporary if (home / name).exists()] == foreign
    assert project.verify()["problems"] == []


def test_an_object_that_lost_its_checksums_is_still_headwaters(project):
    workspace, version = Workspace(project.folder), project.show("raw")["version"]
    (workspace.store.path("rows", version) / ".checksums.json").unlink()
    assert version in workspace.store.names("rows")


def test_the_marts_are_built_where_a_sweep_reaches_once_they_are_done_with(project, monkeypatch):
    store, swept = Store(project.folder / ".headwater" / "store"), Event()

    def stop_in_dbt(folder, *_):
        assert (store.root / "scratch") in folder.parents
        Thread(target=lambda: (store.sweep(), swept.set())).start()
        assert not swept.wait(0.3)
        raise KeyboardInterrupt

    monkeypatch.setattr(marts, "invoke", stop_in_dbt)
    with pytest.raises(KeyboardInterrupt):
        project.sql("from models")
    assert swept.wait(30)
