"""Feedback in SQLite, in MLflow's traces and at an fsspec address."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import dagster as dg
import pytest

from forensics import files_holding
from headwater.orchestration import InputError
from support import aliases, configure, feedback, headwater_here, with_source, write_lines

# It runs apart, since tracing is global state. Half of the replies are good, and get a thumbs-up.
APPLICATION = """
import sys, mlflow
from mlflow.entities import AssessmentSource

mlflow.set_tracking_uri(sys.argv[1])
mlflow.set_experiment("desk")
votes = []
for n in range(60):
    who, is_good = f"person-{n % 10}", n % 4 < 2
    with mlflow.start_span("answer") as span:
        span.set_inputs({"messages": [{"role": "user", "content": f"Question {n}?"}]})
        span.set_outputs(f"Gladly, here is {n}." if is_good else f"No. Stop asking {n}!")
        mlflow.update_current_trace(metadata={"mlflow.trace.user": who})
    votes.append((span.trace_id, is_good, AssessmentSource("HUMAN", who)))
mlflow.flush_trace_async_logging()
for trace_id, is_good, source in votes:
    mlflow.log_feedback(trace_id=trace_id, name="helpful", value=is_good, source=source)
"""


def insert(path, rows, start=0):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("create table if not exists votes (id, changed, prompt, chosen, rejected, who)")
        numbered = [(n, n, *row.values()) for n, row in enumerate(rows, start)]
        db.executemany("insert into votes values (?, ?, ?, ?, ?, ?)", numbered)


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def sees_news(project):
    sensor = project.definitions().resolve_sensor_def("new_files")
    return isinstance(sensor(dg.build_sensor_context()), dg.RunRequest)


def test_a_query_fetches_only_what_is_new_and_a_receipt_names_the_keys(new_project):
    query = "select * from votes where prompt not like '%:x' -- every vote"
    source = {"path": "sqlite:///app.db", "query": query, "key_field": "id", "subject_field": "who"}
    project = with_source(new_project([]), source | {"cursor_field": "changed"})
    insert(database := project.folder / "app.db", feedback(20))
    assert project.run("raw")["assets"]["raw"]["rows"] == 20
    assert not sees_news(project)
    assert project.run("raw")["recomputed"] == []
    insert(database, feedback(2, start=20), start=20)
    execute(database, "update votes set chosen = 'Corrected.', changed = 30 where id = 3")
    assert sees_news(project)
    raw = project.run("raw")["assets"]["raw"]
    # The row at the cursor comes again, with the two new ones and the changed one.
    assert ([file["rows"] for file in raw["files"]], raw["rows"]) == ([20, 4], 22)
    [table] = project.erase(subject="person-3")["beyond_reach"]["source_files"]
    assert (table["table"], table["key_field"], table["keys"]) == ("votes", "id", ["13", "3"])
    execute(database, "update votes set changed = 40")
    assert project.run("raw")["assets"]["raw"]["rows"] == 20
    assert files_holding(project.folder / ".headwater", "Corrected.") == []
    database.unlink()
    assert project.status()["assets"]["raw"]["state"] == "fresh"
    with pytest.raises(InputError, match="unable to open"):
        project.run("raw")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["postgresql://ann:s3cret@127.0.0.1:1/app", "--query", "select 1"], "credential"),
        (["s3://bucket/x?X-Amz-Signature=s3cret"], "credential"),
        (["sqlite:///app.db"], "needs a query"),
        (["sqlite:///app.db", "--query", "select 1"], "needs key_field"),
    ],
)
def test_a_bad_address_is_refused_and_no_password_is_kept(tmp_path, arguments, message):
    (tmp_path / "headwater.toml").write_text("name = 'x'")
    done = headwater_here("-C", tmp_path, "add", *arguments, "--name", "x")
    assert (done.returncode, message in done.stderr) == (2, True)
    assert "s3cret" not in done.stderr + (tmp_path / "headwater.toml").read_text()


def test_a_query_cannot_write(new_project):
    source = {
        "path": "sqlite:///app.db",
        "query": "delete from votes returning *",
        "key_field": "id",
    }
    project = with_source(new_project([]), source)
    insert(database := project.folder / "app.db", feedback(2))
    before = database.read_bytes()
    with pytest.raises(InputError, match="Cannot read"):
        project.run("raw")
    assert database.read_bytes() == before


def test_files_at_an_address_are_read_once_and_kept_when_rotated(new_project, tmp_path):
    project = with_source(
        new_project([]), {"path": f"file://{tmp_path}/drop", "subject_field": "who"}
    )
    first = write_lines(tmp_path / "drop" / "1.jsonl", feedback(3))
    assert project.run("raw")["assets"]["raw"]["rows"] == 3
    assert not sees_news(project)
    write_lines(tmp_path / "drop" / "2.jsonl", feedback(2, start=3))
    first.unlink()
    assert sees_news(project)
    assert project.run("raw")["assets"]["raw"]["rows"] == 5


@pytest.mark.guarantee(7)
def test_mlflow_s_traces_reach_a_registered_model_and_a_person_is_erased(
    new_project, empty_mlflow, tmp_path
):
    uri = f"sqlite:///{shutil.copy(empty_mlflow, tmp_path / 'traces.db')}"
    subprocess.run([sys.executable, "-c", APPLICATION, uri], cwd=tmp_path, check=True)
    project = with_source(new_project([]), {"path": f"mlflow+{uri}", "query": "desk"})
    assert configure(project, {"policy.recipe": "kto"}).run()["assets"]["raw"]["rows"] == 60
    assert aliases(project, "tiny-policy")["candidate"] == 1
    assert not sees_news(project)
    [table] = project.erase(subject="person-3")["beyond_reach"]["source_files"]
    assert (table["table"], table["key_field"], len(table["keys"])) == ("desk", "trace_id", 6)
    assert aliases(project, "tiny-policy")["candidate"] == 2
    assert project.run("raw")["assets"]["raw"]["rows"] == 54
    assert files_holding(project.folder / ".headwater", "Question 13?") == []
