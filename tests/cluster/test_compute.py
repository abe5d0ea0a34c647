"""Ray and torchrun give the versions that one process gives."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from operator import add
from pathlib import Path

import psutil
import pytest

from forensics import files_holding
from headwater.compute.cluster import node_folder, on_ray
from headwater.orchestration import HeadwaterError, Project
from headwater.settings.deployment import Compute
from support import configure, eventually, feedback, free_port, row, versions

pytestmark = pytest.mark.cluster

MARKER = "zqxplumbago"
TRAINED = ["reward_model", "policy"]


@pytest.fixture(scope="module")
def alone(new_project, models):
    """A project that ran on one machine, with every kind of work that Ray can take."""
    rows = feedback(200) + [row(f"{MARKER} {n}?", "Gladly.", "No!", who="leaver") for n in range(9)]
    settings = {
        "minimize": {"detector": "full", "tagger": str(models / "tagger")},
        "minimize.labels": {"PER": "IGNORE"},
        "policy.recipe": ["dpo", "online_dpo"],
        "policy.max_new_tokens": 4,
        "policy.shards": 2,
        "policy.batch_size": 16,
    }
    (project := configure(new_project(rows), settings)).run(*TRAINED)
    return project


def twin_of(project, folder, **settings):
    shutil.copytree(project.folder, folder, ignore=shutil.ignore_patterns(".headwater", "*.lock"))
    (folder / ".headwater").mkdir()
    shutil.copy(project.folder / ".headwater" / "key", folder / ".headwater")
    return configure(Project(folder), settings)


def start(project, *arguments):
    command = [Path(sys.executable).with_name("headwater"), "-C", project.folder, *arguments]
    return psutil.Popen(command, stderr=subprocess.PIPE, text=True)


def busy_workers(cluster):
    processes = cluster.process.children(recursive=True)
    with suppress(psutil.NoSuchProcess):
        return [process for process in processes if "ray::_run_job" in " ".join(process.cmdline())]


def listens_on(process):
    return {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}


def listening_replicas(run):
    children = run.children(recursive=True)
    with suppress(psutil.NoSuchProcess):
        return [child for child in children if "-u" in child.cmdline() and listens_on(child)]
    return []


def test_ray_gives_the_same_versions_though_a_worker_is_killed(
    alone, ray_cluster, new_storage, tmp_path
):
    compute = {"ray": ray_cluster.address, "piece_rows": 100}
    project = twin_of(alone, tmp_path / "twin", compute=compute, storage=new_storage()[1])
    leftovers = ray_cluster.folder / node_folder(project._context().workspace.key).name
    with start(project, "run", *TRAINED) as run:
        assert "policy: started\n" in run.stderr
        assert "Training on Ray\n" in run.stderr
        eventually(lambda: len(list(leftovers.glob("*/store"))) == 2 and busy_workers(ray_cluster))
        workers = busy_workers(ray_cluster)
        assert len({worker.ppid() for worker in workers}) == 2  # one on each node
        workers[0].kill()
        stderr = run.stderr.read()
    assert run.returncode == 0, stderr
    assert versions(project) == versions(alone)
    assert project.show("policy")["metrics"] == alone.show("policy")["metrics"]

    assert list(leftovers.iterdir())  # what the killed worker was writing
    receipt = project.erase(subject="leaver")
    assert (leftovers.exists(), files_holding(ray_cluster.folder, MARKER)) == (False, [])
    assert (receipt["rows"], project.verify()["problems"]) == (9, [])


def test_ray_tunes_a_reward_model_in_a_folder_that_its_nodes_share(project, ray_cluster, tmp_path):
    configure(project, {"reward_model.kind": "transformer", "reward_model.shards": 2})
    other = Project(shutil.copytree(project.folder, tmp_path / "other"))
    project.run("reward_model")
    other.run("reward_model", overrides={"compute.ray": ray_cluster.address})
    assert versions(other) == versions(project)


def test_what_ray_spills_to_disk_cannot_be_read_and_goes(ray_cluster):
    def spilled():
        return [
            path for path in ray_cluster.folder.glob("**/ray_spilled_objects*/*") if path.is_file()
        ]

    text = MARKER.encode() * 3_000_000
    results = on_ray(Compute(ray=ray_cluster.address), "Adding", add, [(text, b"!")] * 6)
    assert next(results) == text + b"!"
    for path in eventually(spilled, 30):
        with suppress(FileNotFoundError):
            assert MARKER.encode() not in path.read_bytes()
    assert len(list(results)) == 5
    eventually(lambda: not spilled(), 60)


def test_a_cluster_that_is_down_or_too_small_is_named(ray_cluster):
    with pytest.raises(HeadwaterError, match="Ray does not answer"):
        next(on_ray(Compute(ray=f"127.0.0.1:{free_port()}"), "Adding", add, [(1, 2)]))
    with pytest.raises(HeadwaterError, match="No node of Ray has"):
        next(on_ray(Compute(ray=ray_cluster.address, model_gpus=99), "Adding", add, [(1, 2)], True))
    with pytest.raises(HeadwaterError, match=r"Ray lost the work \(WorkerCrashedError"):
        next(on_ray(Compute(ray=ray_cluster.address), "Dying", os._exit, [(1,)]))


def test_replicas_give_the_same_weights_and_end_with_a_killed_run(alone, tmp_path):
    project = twin_of(alone, tmp_path / "twin", compute={"replicas": 2})
    with start(project, "run", *TRAINED) as run:
        assert "policy: started\n" in run.stderr
        eventually(lambda: len(listening_replicas(run)) == 2)
        children = run.children(recursive=True)
        assert set().union(*map(listens_on, children)) == {"127.0.0.1"}
        run.kill()
    time.sleep(1)
    leftovers = psutil.wait_procs(children, timeout=30)[1]
    assert [child for child in leftovers if child.status() != psutil.STATUS_ZOMBIE] == []
    project.run(*TRAINED)
    assert versions(project) == versions(alone)
    assert project.show("policy")["metrics"] == alone.show("policy")["metrics"]
