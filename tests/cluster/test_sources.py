"""Feedback in a real PostgreSQL and a real S3 server."""

import json
import secrets

import pytest

from forensics import files_holding
from headwater.orchestration import InputError
from support import aliases, configure, feedback, with_source

pytestmark = pytest.mark.cluster


def test_rows_in_postgresql_reach_a_registered_model_and_a_person_is_erased(
    new_project, postgres, monkeypatch
):
    postgres.query("postgres", f"create database {(name := f'p{secrets.token_hex(4)}')}")
    postgres.query(
        name,
        """create table votes (
            id uuid default gen_random_uuid(), updated_at timestamptz default clock_timestamp(),
            request jsonb, chosen text, rejected text, user_id text);
        insert into votes (request, chosen, rejected, user_id)
        select jsonb_build_array(
                jsonb_build_object('role', 'user', 'content', 'Question ' || n || '?')),
            'Gladly, here is ' || n || '.', 'No. Stop asking ' || n || '!', 'person-' || n % 10
        from generate_series(0, 199) as n""",
    )
    monkeypatch.setenv("APP_DATABASE", f"{postgres.url.replace('@', ':s3cret@')}/{name}")
    query = "select *, updated_at::text as created_at from public.votes where chosen like 'G%'"
    source = {"path": "$APP_DATABASE", "query": query, "key_field": "id"}
    source |= {"cursor_field": "updated_at", "fields": {"prompt": "request"}}
    project = with_source(new_project([]), source)
    assert not project.run()["held"]
    edit = "set chosen = replace(chosen, '.', '!'), updated_at = now() where user_id = 'person-1'"
    postgres.query(name, f"update votes {edit}")
    configure(project, {"checks.max_person_share": 1})  # all the edits are one person's
    raw = project.run("raw")["assets"]["raw"]
    assert ([file["rows"] for file in raw["files"]], raw["rows"]) == ([200, 21], 200)
    [table] = project.erase(subject="person-3")["beyond_reach"]["source_files"]
    ids = postgres.query(name, "select id::text from votes where user_id = 'person-3' order by 1")
    assert (table["table"], table["keys"]) == ("public.votes", sorted(id_ for [id_] in ids))
    assert aliases(project, "tiny-policy")["champion"] == 2
    assert (
        files_holding(project.folder, "Question 13?")
        == files_holding(project.folder, "s3cret")
        == []
    )
    postgres.query(name, "create sequence counter")
    with pytest.raises(InputError, match="Cannot read"):  # the connection is read-only
        with_source(project, source | {"query": "select nextval('counter') as updated_at"}).run(
            "raw"
        )
    assert postgres.query(name, "select is_called from counter") == [(False,)]


@pytest.mark.parametrize("suffix", ["", "/", "/*.jsonl"])
def test_files_in_a_bucket_are_read_as_they_arrive(new_project, s3, monkeypatch, suffix):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.meta.endpoint_url)
    s3.create_bucket(Bucket=(bucket := f"b{secrets.token_hex(4)}"))

    def put(key, rows):
        s3.put_object(Bucket=bucket, Key=key, Body="\n".join(map(json.dumps, rows)).encode())

    put("drop/1.jsonl", feedback(10))
    project = with_source(
        new_project([]), {"path": f"s3://{bucket}/drop{suffix}", "subject_field": "who"}
    )
    assert project.run("raw")["assets"]["raw"]["rows"] == 10
    assert project.run("raw")["recomputed"] == []
    put("drop/2.jsonl", feedback(10, start=10))
    s3.delete_object(Bucket=bucket, Key="drop/1.jsonl")
    assert project.run("raw")["assets"]["raw"]["rows"] == 20
    files = project.erase(subject="person-3")["beyond_reach"]["source_files"]
    assert [(f["path"], f["lines"]) for f in files] == [
        (f"s3://{bucket}/drop/{n}.jsonl", "4") for n in (1, 2)
    ]
