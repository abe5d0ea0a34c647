"""The store in a bucket that others write to as well, against an S3 server that is in memory."""

import base64
import hashlib
import io
import json
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from botocore.awsrequest import AWSResponse
from botocore.response import StreamingBody
from sqlalchemy import make_url

from headwater.errors import InputError
from headwater.ledger.chain import Ledger
from headwater.ledger.entries import Build, Fingerprint, Receipt
from headwater.settings.deployment import Storage
from headwater.storage.artifacts import Artifact
from headwater.workspace.shared.adoption import adopt
from headwater.workspace.shared.bucket import Bucket, BucketArtifacts
from headwater.workspace.shared.database import Database
from headwater.workspace.shared.s3 import S3, Version
from headwater.workspace.shared.store import BucketStore

STORAGE = Storage(
    database="postgresql://127.0.0.1/unused", bucket="s3://bucket", endpoint="http://127.0.0.1:9"
)
FIRST, SECOND = "1" * 64, "2" * 64


def file_key(content):
    return f"files/{hashlib.sha256(content).hexdigest()}"


class Server:
    """The part of boto3's client that Headwater uses, for a bucket that keeps old versions."""

    exceptions = SimpleNamespace(NoSuchKey=KeyError)

    def __init__(self):
        self.versions, self.unfinished, self._ids = {}, set(), count()

    def put(self, key, content):
        self.versions[key, str(next(self._ids))] = content

    def contents(self):
        return sorted((key, content) for (key, _), content in self.versions.items())

    def upload_file(self, file, _bucket, key):
        self.put(key, Path(file).read_bytes())

    def get_object(self, Bucket, Key, VersionId=None):
        content = self.versions[Key, VersionId or self._latest()[Key]]
        return {"Body": StreamingBody(io.BytesIO(content), len(content))}

    def delete_objects(self, Bucket, Delete):
        for version in Delete["Objects"]:
            del self.versions[version["Key"], version["VersionId"]]
        return {}

    def abort_multipart_upload(self, Bucket, Key, UploadId):
        self.unfinished.remove(Key)

    def get_paginator(self, _request):
        return self

    def paginate(self, Bucket, Prefix):
        latest = self._latest()
        versions = [
            {"Key": key, "VersionId": id_, "IsLatest": latest[key] == id_, "Size": len(content)}
            for (key, id_), content in self.versions.items()
            if key.startswith(Prefix)
        ]
        uploads = [
            {"Key": key, "UploadId": key} for key in self.unfinished if key.startswith(Prefix)
        ]
        current = [version for version in versions if version["IsLatest"]]
        return [{"Contents": current, "Versions": versions, "Uploads": uploads}]

    def _latest(self):
        return dict(self.versions.keys())


class UploadsInMemory(dict):
    key_of = dict.get

    def below(self, prefix):
        return {name: key for name, key in self.items() if name.startswith(prefix)}

    def add(self, keys):
        self.update(keys | self)

    def remove(self, names):
        for name in list(names):
            del self[name]


@pytest.fixture
def server():
    """A bucket that holds other people's objects, old versions and unfinished uploads."""
    server = Server()
    keys = [file_key(b"theirs"), "files/notes.txt", f"objects/rows/{'f' * 64}", "objects/a.json"]
    for key in [*keys, "artifacts/their-run/artifacts/model/weights", "receipts/2024/taxi.pdf"]:
        server.put(key, b"an older version")
        server.put(key, b"theirs")
        server.unfinished.add(key)
    return server


@pytest.fixture
def bucket(server):
    (s3 := S3(STORAGE)).client = server
    return Bucket(s3, UploadsInMemory())


@pytest.fixture
def store(bucket, tmp_path):
    return BucketStore(tmp_path / "store", bucket)


def put(store, name, content):
    with store.scratch() as draft:
        (draft / "text").write_bytes(content)
        store.put("rows", name, draft)


def test_deleting_everything_leaves_other_peoples_objects(server, bucket, store):
    before = server.contents(), server.unfinished.copy()
    put(store, FIRST, b"a first version")
    put(store, FIRST, b"a second version")
    assert (store.names("rows"), store.holds_another_project()) == ([FIRST], False)
    assert store.size([("rows", FIRST)]) == len(b"a first versiona second version")
    store.delete("rows", FIRST)
    store.scrub()
    for prefix in ("artifacts/", "receipts/"):
        bucket.destroy(prefix)
    assert (server.contents(), server.unfinished) == before


def test_a_key_that_someone_else_has_is_neither_overwritten_nor_deleted(server, store, tmp_path):
    server.put(file_key(b"ours"), b"something else, under our file's hash")
    before, taken = server.contents(), "f" * 64
    put(store, taken, b"ours")
    put(store, FIRST, b"theirs")
    store.drop_working_copy()
    assert (store.open("rows", taken) / "text").read_bytes() == b"ours"
    for name in (taken, FIRST):
        store.delete("rows", name)
    store.scrub()
    assert server.contents() == before


def test_what_a_killed_run_uploaded_is_destroyed(server, store, monkeypatch):
    def die_after_upload(file, _bucket, key):
        server.put(key, Path(file).read_bytes())
        server.unfinished.add(key)
        raise KeyboardInterrupt

    put(store, FIRST, b"kept")
    before = server.contents(), server.unfinished.copy()
    monkeypatch.setattr(server, "upload_file", die_after_upload)
    with pytest.raises(KeyboardInterrupt):
        put(store, SECOND, b"secret")
    assert (file_key(b"secret"), b"secret") in server.contents()
    store.scrub()
    assert (server.contents(), server.unfinished) == before


def test_a_file_that_someone_added_to_a_run_is_not_among_its_artifacts(server, bucket):
    server.put("artifacts/run/artifacts/model/notes", b"theirs")
    server.put("artifacts/run/artifacts/chart.png", b"theirs")
    before, artifacts = server.contents(), BucketArtifacts(bucket)
    bucket.record(["artifacts/run/artifacts/model/weights"])
    server.put("artifacts/run/artifacts/model/weights", b"ours")
    assert artifacts.of_run("run") == [Artifact("run", "model")]
    artifacts.delete(Artifact("run", "model"))
    assert server.contents() == before


def test_a_project_with_no_record_of_uploads_is_adopted(server, bucket, store, tmp_path):
    def manifest(content):
        return json.dumps({"text": hashlib.sha256(content).hexdigest()}).encode()

    before, ledger = server.contents(), Ledger(tmp_path / "ledger.jsonl")
    fingerprint = Fingerprint(code="", parameters={}, inputs={})
    facts = {"fingerprint": fingerprint, "ancestors": {}, "mlflow_run_id": "finished", "seconds": 0}
    ledger.append(Build(asset="filtered", namespace="rows", version=FIRST, step_version=1, **facts))
    ledger.append(Receipt(id="r", requests=[], files={"receipt.json": ""}))
    with pytest.raises(InputError, match="holds none of the objects"):
        adopt(bucket, ledger, [], store.root)

    for name, content in [(FIRST, b"replaced"), (FIRST, b"current"), (SECOND, b"of a killed step")]:
        server.put(file_key(content), content)
        server.put(f"objects/rows/{name}", manifest(content))
    server.put(file_key(b"of a killed upload"), b"of a killed upload")
    (draft := store.root / "scratch" / "tmp" / "work").mkdir(parents=True)
    (draft / ".checksums.json").write_bytes(manifest(b"of a killed upload"))
    for folder in ("artifacts/finished/artifacts", "artifacts/killed/artifacts", "receipts/r"):
        server.put(f"{folder}/receipt.json", b"ours")
    assert store.holds_another_project()
    adopt(bucket, ledger, ["killed"], store.root)
    assert store.names("rows") == [FIRST, SECOND]
    for prefix in ("objects/", "files/", "artifacts/", "receipts/"):
        bucket.destroy(prefix)
    assert server.contents() == before


def test_a_request_to_delete_carries_its_bodys_md5(monkeypatch):
    def answer(request, **_):
        sent.append(request)
        return AWSResponse(request.url, 200, {}, SimpleNamespace(stream=lambda: [b"<Result/>"]))

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "tester")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    s3, sent = S3(STORAGE), []
    s3.client.meta.events.register("before-send", answer)
    s3.delete([Version("files/a", "1", is_latest=True, is_delete_marker=False)])
    [request] = sent
    assert request.headers["Content-MD5"] == base64.b64encode(hashlib.md5(request.body).digest())


def test_options_in_the_databases_url_are_kept_beside_the_schema():
    database = Database("postgresql://me@127.0.0.1/x?options=-c%20work_mem%3D8MB&sslmode=disable")
    assert make_url(database.url_of("mlflow")).query == {
        "sslmode": "disable",
        "options": "-c work_mem=8MB -csearch_path=mlflow",
    }
    with pytest.raises(InputError, match="= as %3D"):
        Database("postgresql://me@127.0.0.1/x?options=-cwork_mem=8MB")
