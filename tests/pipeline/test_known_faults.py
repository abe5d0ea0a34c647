"""Faults that users of Dagster, dbt and MLflow have reported, and the promise to stay offline."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import pytest

from headwater.assets.sql import rules as sql_rules
from headwater.assets.sql.dbt import parsed_project
from headwater.orchestration import CheckError, Project
from headwater.records.schema import to_frame, version_of
from support import ROOT, client, configure, feedback, headwater, user, write_lines

# Every Python process of the run loads this. It notes each address, and lets none be reached.
RECORDER = """
import os, sys

def note(line):
    with open(os.environ["CONNECTIONS"], "a") as file:
        print(line, file=file)

def hook(event, arguments):
    lookup = event in ("socket.getaddrinfo", "socket.gethostbyname")
    if lookup or event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[0] if lookup else arguments[1][0]
        if host not in (None, "localhost", "127.0.0.1", "::1"):
            note(f"reached for {host}")
            raise OSError("This test is offline.")

note(f"started {sys.orig_argv}")
sys.addaudithook(hook)
"""


def as_downloaded(model, cache, name):
    """Copy a model into the layout of Hugging Face's cache, and return its name."""
    repository, commit = cache / f"models--{name.replace('/', '--')}", "a" * 40
    shutil.copytree(model, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    return name


@pytest.fixture(scope="module")
def watched(new_project, models, tmp_path_factory):
    """Run the whole graph as on a new machine, recording every connection attempt."""
    folder = tmp_path_factory.mktemp("machine")
    (folder / "sitecustomize.py").write_text(RECORDER)
    named = {"policy.model": "chat", "reward_model.encoder": "encoder", "minimize.tagger": "tagger"}
    settings = {k: as_downloaded(models / v, folder / "hub", f"tiny/{v}") for k, v in named.items()}
    settings |= {"minimize.detector": "full", "minimize.labels": {"PER": "IGNORE"}}
    project = configure(new_project(feedback(60)), settings)
    quiet = re.compile("TELEMETRY|TRACK|ANALYTICS|USAGE|OFFLINE|PROXY", re.IGNORECASE)
    environment = {name: value for name, value in os.environ.items() if not quiet.search(name)} | {
        "PYTHONPATH": str(folder),
        "CONNECTIONS": str(folder / "python.log"),
        "HF_HUB_CACHE": str(folder / "hub"),
        "XDG_CACHE_HOME": str(folder / "cache"),
    }
    command = [Path(sys.executable).with_name("headwater"), "-C", project.folder, "run"]
    if can_trace := shutil.which("strace") and not subprocess.call(
        ["strace", "-o", os.devnull, "true"]
    ):
        calls = "trace=connect,sendto,sendmmsg"  # which native code makes too
        strace = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", folder / "native.log"]
        command = [*strace, *command]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode in (0, 3), process.stderr
    return project, folder, environment, can_trace


@pytest.mark.guarantee(9)
def test_a_whole_run_opens_no_connection_beyond_loopback(watched):
    _, folder, environment, traced = watched
    lines = (folder / "python.log").read_text().splitlines()
    for program in ("bin/headwater'", "'dbt", "'great_expectations"):
        assert any(program in line for line in lines)
    assert [line for line in lines if not line.startswith("started")] == []
    if traced:
        addresses = re.findall(
            r'inet_(?:addr|pton)\([^"]*"([^"]+)"', (folder / "native.log").read_text()
        )
        assert set(addresses) <= {"127.0.0.1", "::1"}

    # The recorder does see a child's attempt, and stops it before it is made.
    attempt = [sys.executable, "-c", "import socket; socket.getaddrinfo('example.invalid', 80)"]
    subprocess.run(attempt, env=environment, capture_output=True, check=False)
    assert (folder / "python.log").read_text().endswith("reached for example.invalid\n")


@pytest.mark.guarantee(3)
def test_with_one_percent_more_rows_only_those_are_scanned(watched, monkeypatch):
    from huggingface_hub import constants

    project, folder, *_ = watched
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    before = project.show("minimized")["computed"]
    write_lines(project.folder / "data" / "week2.jsonl", feedback(1, start=60))
    after = project.run("minimized")["assets"]["minimized"]
    # The result is scanned once more, as a check.
    assert (before, after["computed"], after["cached"]) == (60 * 3, 3, 60 * 3 + 61 * 3)


@pytest.mark.guarantee(9)
def test_the_dbt_manifest_is_made_in_a_cache_and_not_in_the_package(watched):
    _, folder, *_ = watched
    [manifest] = (folder / "cache" / "headwater").glob("*/target/manifest.json")
    assert "model.headwater.screened" in json.loads(manifest.read_bytes())["nodes"]
    assert list((ROOT / "dbt_project").rglob("target")) == []


@pytest.mark.slow
def test_two_runs_at_once_never_share_a_duckdb_file(new_project):
    project = new_project(feedback(20))

    def run(seed):
        return headwater("-C", project.folder, "run", "filtered", "--set", f"seed={seed}", "--json")

    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(run, [1, 2]))
    assert [process.returncode for process in runs] == [0, 0], [process.stderr for process in runs]
    assert all("filtered" in json.loads(process.stdout)["recomputed"] for process in runs)
    assert project.verify()["ok"]


def test_after_a_failed_dbt_test_training_refuses_even_alone(project, tmp_path, monkeypatch):
    broken = shutil.copytree(parsed_project(), tmp_path / "dbt")
    model = broken / "models" / "marts" / "screened.sql"
    model.write_text(model.read_text().replace("    opening,", "    'the same' as opening,"))
    monkeypatch.setattr(sql_rules, "parsed_project", lambda: broken)
    with pytest.raises(CheckError, match="no_prompt_on_both_sides"):
        project.run(overrides={"seed": 1})
    job = project.definitions().resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(asset_selection=[dg.AssetKey("policy")], raise_on_error=False)
    [failure] = result.get_step_failure_events()
    assert "no_prompt_on_both_sides" in failure.step_failure_data.error.message


def test_mlflow_tells_data_sets_apart_by_one_late_message(project):
    def rows(last):
        prompts = [[user("Hello")]] * 10_000 + [[user(last)]]
        return to_frame({"id": str(n), "prompt": prompt} for n, prompt in enumerate(prompts))

    tracker, run_id = project._context().tracker, project.show("raw")["mlflow_run_id"]
    versions = {version_of(rows(last)) for last in ("Hello", "Goodbye")}
    for version in versions:
        tracker.log_inputs(run_id, [("late", version)])
    inputs = client(project).get_run(run_id).inputs.dataset_inputs
    logged = {i.dataset.digest: i.tags[0].value for i in inputs if i.dataset.name == "late"}
    assert (len(logged), set(logged.values())) == (2, versions)


def imports_of(package, module):
    """The libraries that a module imports, by itself or through its relative imports."""
    source = (package / f"{module}.py").read_text()
    libraries = set(re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE))
    siblings = re.findall(r"^from \.(\w+)", source, re.MULTILINE)
    return libraries.union(*(imports_of(package, sibling) for sibling in siblings))


def test_registered_models_declare_all_and_only_what_they_import(released):
    for name in ("tiny-policy", "tiny-reward"):
        folder = Path(client(released).get_model_version(name, "1").source.removeprefix("file://"))
        pins = dict(line.split("==") for line in (folder / "requirements.txt").read_text().split())
        [package] = (folder / "code").iterdir()
        entry = re.search(r"\.(\w+) as serving", (folder / "model.py").read_text())[1]
        imported = imports_of(package, entry) - sys.stdlib_module_names
        assert imported <= set(pins) <= imported | {"accelerate", "safetensors"}  # to load weights
        assert not any("+" in version for version in pins.values())


def test_mlflow_is_sqlite_at_an_absolute_path_wherever_one_stands(project, monkeypatch):
    monkeypatch.chdir(project.folder / "data")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "./mlruns")
    here = Project("..")
    assert here.status()["mlflow_uri"] == f"sqlite:///{project.folder}/.headwater/mlflow.db"
    assert here.run("raw", overrides={"sources.desk.licence": "internal"})["recomputed"] == ["raw"]
    assert list(project.folder.rglob("mlruns")) == []
