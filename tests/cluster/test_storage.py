"""A project in PostgreSQL and a bucket, used from two folders as if from two machines."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import requests

from forensics import files_holding
from headwater.orchestration import HeadwaterError, InputError, Project
from support import (
    aliases,
    configure,
    feedback,
    free_port,
    headwater,
    row,
    running_ui,
    served,
    versions,
    write_lines,
)

pytestmark = pytest.mark.cluster

MARKER, LEAVER = "zqxplumbago", "wren-the-leaver"
LEAVER_ROWS = [
    row(f"{MARKER} {n}?", f"Gladly, {MARKER}.", "No. Stop!", who=LEAVER) for n in range(30)
]
SCHEMAS = {"headwater", "mlflow", "dagster", "public"}
STAGES = ["raw", "filtered", "minimized", "unlearned", "relabelled", "reward_model", "policy"]


def built(project):
    return {name: versions(project)[name] for name in STAGES}


def colleague_of(project, folder):
    """Copy a project's settings, sources and key, and nothing else, to another folder."""
    shutil.copytree(project.folder, folder, ignore=shutil.ignore_patterns(".headwater"))
    (folder / ".headwater").mkdir()
    shutil.copy(project.folder / ".headwater" / "key", folder / ".headwater")
    return Project(folder)


def download(s3, bucket, folder):
    """Download every version of every key into a folder."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket)
    for number, version in enumerate(
        version for page in pages for version in page.get("Versions", [])
    ):
        body = s3.get_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])[
            "Body"
        ]
        (folder / f"{number}-{version['Key'].replace('/', '_')}"[:200]).write_bytes(body.read())
    return folder


def dump(postgres, database):
    query = "select schemaname, tablename from pg_tables where tableowner = 'tester'"
    tables = [table for table in postgres.query(database, query) if table[0] in SCHEMAS]
    return {
        table: postgres.query(database, 'select * from {}."{}"'.format(*table)) for table in tables
    }


def test_a_team_shares_one_project_and_an_erasure_reaches_all_of_it(
    new_project, new_storage, postgres, s3, tmp_path
):
    name, storage = new_storage()
    project = new_project(feedback(120) + LEAVER_ROWS)
    (project.folder / ".headwater" / "mlflow.db").unlink()  # the fixture's empty one
    configure(project, {"storage": storage, "compute": {"piece_rows": 40, "workers": 1}})
    assert not project.run()["held"]
    tables = dump(postgres, name)
    assert all(
        tables[table]
        for table in [("headwater", "ledger"), ("mlflow", "runs"), ("dagster", "runs")]
    )
    assert not {"ledger.jsonl", "mlflow.db", "artifacts"} & {
        p.name for p in project.folder.glob(".*/*")
    }
    assert (
        len(served(project, "tiny-reward").predict({"prompt": ["Hi"], "response": ["Gladly"]})) == 1
    )

    colleague = colleague_of(project, tmp_path / "colleague")
    assert colleague.run()["recomputed"] == []
    assert files_holding(colleague.folder / ".headwater", MARKER)
    # As if a file had been written twice, which leaves an old version.
    key = next(
        entry["Key"] for entry in s3.list_objects_v2(Bucket=name, Prefix="team/files/")["Contents"]
    )
    content = s3.get_object(Bucket=name, Key=key)["Body"].read()
    for body in (MARKER.encode(), content):
        s3.put_object(Bucket=name, Key=key, Body=body)
    before = download(s3, name, tmp_path / "bucket")
    assert files_holding(before, MARKER)
    weights = (Path(project.show("policy")["path"]) / "adapter_model.safetensors").read_bytes()
    assert sum(path.read_bytes() == weights for path in before.iterdir()) == 2  # and in MLflow

    receipt = project.erase(subject=LEAVER)
    assert len(receipt["beyond_reach"]["working_copies"]) == 1
    after = download(s3, name, tmp_path / "bucket")
    assert (
        files_holding(after, MARKER) == files_holding(project.folder / ".headwater", MARKER) == []
    )
    assert not any(path.read_bytes() == weights for path in after.iterdir())
    assert MARKER not in repr(dump(postgres, name))
    colleague.status()
    assert files_holding(colleague.folder / ".headwater", MARKER) == []
    assert (colleague.verify()["ok"], colleague.verify()["receipts"]) == (True, 1)

    (never := new_project(feedback(120), key_of=project)).run("policy", "reward_model")
    assert built(colleague) == built(never)
    colleague.gc()
    assert (project.verify()["problems"], project.run()["assets"]["raw"]["rows"]) == ([], 120)


def test_a_project_moves_to_the_servers_and_cannot_be_opened_without_them(project, new_storage):
    before, settings = versions(project), (project.folder / "headwater.toml").read_text()
    configure(project, {"storage": new_storage()[1]})
    assert versions(project) == before
    shutil.rmtree(project.folder / ".headwater" / "store")
    assert (project.run()["recomputed"], project.verify()["problems"]) == ([], [])
    assert len(served(project, "tiny-reward").predict({"prompt": ["Hi"], "response": ["No"]})) == 1
    project.run(overrides={"policy.max_pairs": 24})
    assert aliases(project, "tiny-policy")["candidate"] == 2

    with pytest.raises(InputError, match="holds no project"):
        configure(project, {"storage": new_storage()[1]}).status()
    (project.folder / "headwater.toml").write_text(settings)
    with pytest.raises(InputError, match=r"Put the table \[storage\] back"):
        project.status()


def test_a_file_that_rots_in_the_bucket_is_found_and_made_again(project, new_storage, s3):
    name, storage = new_storage()
    before = versions(configure(project, {"storage": storage}))
    path = Path(project.show("filtered")["path"]) / "table.parquet"
    key = f"team/files/{project._context().workspace.store.checksum(path)}"
    s3.put_object(Bucket=name, Key=key, Body=b"rot")
    assert all(
        f"s3://{name}/team/objects/rows/" in problem
        for problem in project.verify()["problems"] or [""]
    )
    shutil.rmtree(project.folder / ".headwater" / "store")
    with pytest.raises(HeadwaterError, match="missing or damaged"):
        project.export("filtered", project.folder / "out.jsonl")
    project.run()
    assert (versions(project), project.verify()["problems"]) == (before, [])


def test_the_database_stops_in_the_middle_of_a_run(project, new_storage, postgres, tmp_path):
    write_lines(project.folder / "data" / "week2.jsonl", feedback(20, 200))
    (undisturbed := Project(shutil.copytree(project.folder, tmp_path / "undisturbed"))).run()
    before = versions(configure(project, {"storage": new_storage()[1]}))
    command = [Path(sys.executable).with_name("headwater"), "-C", project.folder, "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert any("minimized: started" in line for line in run.stderr)
        postgres.stop()
        try:
            stderr, meanwhile = run.stderr.read(), headwater("-C", project.folder, "status")
        finally:
            postgres.start()
    for status, output in ((run.returncode, stderr), (meanwhile.returncode, meanwhile.stderr)):
        assert (status, "Traceback" in output) == (1, False), output[:3000]
        assert "PostgreSQL database does not answer" in output.splitlines()[-1]
    assert versions(project)["policy"] == before["policy"]
    assert project.export("relabelled", tmp_path / "last.jsonl")
    project.run()
    assert (built(project), project.verify()["problems"]) == (built(undisturbed), [])


def test_two_machines_take_turns_at_the_registry(new_project, new_storage, tmp_path):
    project = configure(new_project(feedback(40)), {"storage": new_storage()[1]})
    project.run("raw")
    colleague, entered = colleague_of(project, tmp_path / "colleague"), threading.Event()
    here, there = (clone._context().workspace for clone in (project, colleague))

    def enter():
        with there.registry_locked():
            entered.set()

    with here.registry_locked():
        threading.Thread(target=enter).start()
        assert not entered.wait(2)
    assert entered.wait(30)


def test_two_machines_that_run_at_once_take_turns(new_project, new_storage, tmp_path):
    project = configure(new_project(feedback(40)), {"storage": new_storage()[1]})
    project.run("raw")
    program = Path(sys.executable).with_name("headwater")
    commands = [
        [program, "-C", clone.folder, "run", "relabelled"]
        for clone in (project, colleague_of(project, tmp_path / "colleague"))
    ]
    runs = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for command in commands]
    stderr = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0], stderr
    assert (stderr.count("Waiting for it"), stderr.count("filtered: built")) == (1, 1)
    assert project.verify()["problems"] == []


def test_a_bucket_that_is_down_or_absent_is_named(new_project, new_storage):
    project, storage = new_project(feedback(5)), new_storage()[1]
    for change, message in [
        ({"endpoint": f"http://127.0.0.1:{free_port()}"}, "bucket's server does not answer"),
        ({"bucket": "s3://no-such-bucket"}, "said NoSuchBucket"),
    ]:
        with pytest.raises(HeadwaterError, match=message):
            configure(project, {"storage": storage | change}).status()


def test_both_interfaces_show_what_is_in_the_database(new_project, new_storage):
    project = configure(new_project(feedback(5)), {"storage": new_storage()[1]})
    run_id = project.run("raw")["assets"]["raw"]["mlflow_run_id"]
    with running_ui(project) as ui, requests.Session() as browser:
        browser.get(ui.link, timeout=60)
        query = {"query": "{ runsOrError { ... on Runs { results { status } } } }"}
        runs = browser.post(f"{ui.dagster}/graphql", json=query, timeout=60).json()
        assert runs["data"]["runsOrError"]["results"] == [{"status": "SUCCESS"}]
        run = browser.get(f"{ui.mlflow}/api/2.0/mlflow/runs/get", {"run_id": run_id}, timeout=60)
        assert run.json()["run"]["info"]["artifact_uri"].startswith("s3://")
