"""Other people's objects in the bucket, and what may stand between Headwater and PostgreSQL."""

import hashlib
import os
import shutil
import socket
import time
from contextlib import contextmanager

import pytest
from cluster.conftest import HOST, PROGRAMS, serving, short_folder

from headwater.orchestration import InputError
from headwater.workspace.shared.database import Database
from support import configure, eventually, feedback, free_port, headwater

pytestmark = pytest.mark.cluster

FOREIGN_KEYS = [
    f"team/files/{hashlib.sha256(b'theirs').hexdigest()}",
    "team/files/notes.txt",
    f"team/objects/rows/{'f' * 64}",
    "team/objects/index.json",
    f"team/artifacts/{'a' * 32}/artifacts/model/weights",
    "team/receipts/2024/taxi.pdf",
]


def add_foreign_objects(s3, bucket):
    for key in FOREIGN_KEYS:
        for body in (b"an older version", b"theirs"):
            s3.put_object(Bucket=bucket, Key=key, Body=body)
        s3.create_multipart_upload(Bucket=bucket, Key=key)


def versions_in(s3, bucket):
    """Return the key and the bytes of every version of every object."""
    pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket)
    listed = [(v["Key"], v["VersionId"]) for page in pages for v in page.get("Versions", [])]
    return [
        (key, s3.get_object(Bucket=bucket, Key=key, VersionId=version)["Body"].read())
        for key, version in listed
    ]


@pytest.mark.parametrize("is_older", [False, True], ids=["recorded", "adopted"])
def test_erasure_and_gc_destroy_headwaters_objects_alone(
    project, new_storage, postgres, s3, is_older
):
    name, storage = new_storage()
    add_foreign_objects(s3, name)
    configure(project, {"storage": storage}).run(overrides={"policy.max_pairs": 24})
    store = project._context().workspace.store
    weights = store.open("weights", project.show("policy")["version"]) / "adapter_model.safetensors"
    erased = [weights, store.open("rows", project.show("raw")["version"]) / "table.parquet"]
    erased = [path.read_bytes() for path in erased]
    stored = [content for _, content in versions_in(s3, name)]
    assert [stored.count(content) for content in erased] == [2, 1]  # MLflow has the weights too
    if is_older:  # as a release that kept no record of its uploads left it
        postgres.query(name, "drop table headwater.uploads")
        postgres.query(
            name, "update headwater.project set marker = marker::jsonb - 'records_uploads'"
        )
        assert "Recording which objects" in headwater("-C", project.folder, "status").stderr

    project.erase(subject="person-1")
    project.gc()
    assert project.verify()["problems"] == []
    remaining = versions_in(s3, name)
    assert [key for key, content in remaining if content in erased] == []
    assert sorted(key for key, _ in remaining if key in FOREIGN_KEYS) == sorted(FOREIGN_KEYS * 2)
    uploads = s3.list_multipart_uploads(Bucket=name)["Uploads"]
    assert sorted(upload["Key"] for upload in uploads) == sorted(FOREIGN_KEYS)
    assert not (project.folder / ".headwater" / "receipts" / "2024").exists()


def test_a_second_project_cannot_start_in_the_same_prefix(new_project, new_storage):
    storage = new_storage()[1]
    configure(new_project(feedback(5)), {"storage": storage}).run("raw")
    second = {"storage": storage | {"database": new_storage()[1]["database"]}}
    with pytest.raises(InputError, match="a prefix and a database of its own"):
        configure(new_project(feedback(5)), second).run("raw")


@contextmanager
def pgbouncer(postgres):
    """Run PgBouncer in transaction mode, and yield its URL."""
    search_path = os.pathsep.join([str(PROGRAMS), os.environ["PATH"], "/usr/sbin"])
    if not (program := shutil.which("pgbouncer", path=search_path)):
        pytest.skip("PgBouncer is not installed")
    with short_folder() as folder:
        folder.chmod(0o755)
        (folder / "users").write_text('"tester" ""\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host={HOST} port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = {HOST}\nlisten_port = {(port := free_port())}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {folder / 'users'}\npool_mode = transaction\n"
        )
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to be root
        with (
            serving([program, folder / "ini"], folder / "log", user=user),
            socket.socket() as probe,
        ):
            eventually(lambda: probe.connect_ex((HOST, port)) == 0, 30)
            yield f"postgresql://tester@{HOST}:{port}"


def test_a_pooler_is_refused_by_name(new_project, new_storage, postgres):
    (name, storage), project = new_storage(), new_project(feedback(5))
    with pgbouncer(postgres) as url:
        for query in ("", "?options=-c%20work_mem%3D8MB"):
            configure(project, {"storage": storage | {"database": f"{url}/{name}{query}"}})
            with pytest.raises(InputError, match="pooler, such as PgBouncer"):
                project.run("raw")


def test_the_lock_outlasts_the_servers_limit_on_idle_sessions(new_storage, postgres):
    name, storage = new_storage()
    postgres.query(name, f"alter database {name} set idle_session_timeout = 300")
    database = Database(storage["database"])
    with database.locked(), database.registry_locked():
        time.sleep(1)
        assert postgres.query(
            name, "select count(*) from pg_locks where locktype = 'advisory'"
        ) == [(2,)]


def test_the_databases_url_may_have_options(new_project, new_storage):
    storage, project = new_storage()[1], new_project(feedback(5))
    url = f"{storage['database']}?options=-c%20work_mem%3D8MB"
    configure(project, {"storage": storage | {"database": url}})
    assert project.run("raw")["assets"]["raw"]["rows"] == 5
    configure(project, {"storage.database": url.replace("work_mem", "no_such")})
    with pytest.raises(InputError, match=r"refuses the options .*no_such"):
        project.status()
