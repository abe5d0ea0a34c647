"""Projects that earlier releases wrote. Never rewrite one: add the next."""

import json
import tarfile
from pathlib import Path

import pytest

from forensics import stored
from headwater.orchestration import Project
from headwater.workspace.local import FORMAT
from stored.write import describe
from support import DATA_ASSETS, configure, feedback, versions, write_lines

pytestmark = pytest.mark.guarantee(7)

ERASED = ["Stop asking 10!", "Stop asking 170!"]  # by person-0, in each week


@pytest.fixture(params=range(1, FORMAT + 1))
def old(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path / "project")
    return project, json.loads((project.folder / "expected.json").read_text())


def test_it_opens_whole(old):
    project, expected = old
    assert json.loads(json.dumps(describe(project))) == expected
    assert (project.verify()["problems"], project.verify()["receipts"]) == ([], 1)
    assert "".join(project.chat("candidate", max_tokens=4)([{"role": "user", "content": "Hi"}]))


def test_it_runs_on_and_erases_from_a_file_that_is_long_gone(old):
    project, expected = old
    project.run()
    assert all(versions(project)[name] == expected["versions"][name] for name in DATA_ASSETS)
    assert stored(project, *ERASED, "Stop asking 12!") == ["Stop asking 12!"]
    assert project.erase(subject="person-2")["rows"] == len(expected["traced"]) == 22
    project.gc()
    assert stored(project, *ERASED, "Stop asking 12!") == []
    assert project.verify()["problems"] == []


def renamed_field(row):
    return {"account" if name == "who" else name: value for name, value in row.items()}


@pytest.mark.parametrize(
    ("change", "settings"),
    [
        (lambda row: row | {"who": None} if row["who"] == "person-0" else row, {}),
        (lambda row: row | {"who": row["who"].replace("person-0", "deleted-user")}, {}),
        (dict, {"sources.generated.namespace": "crm"}),
        (renamed_field, {"sources.generated.subject_field": "account"}),
    ],
)
@pytest.mark.parametrize("old", [2], indirect=True)
def test_somebody_whom_it_erased_stays_out(old, change, settings):
    project, _ = old
    write_lines(project.folder / "data" / "week1.jsonl", map(change, feedback(160)))
    write_lines(project.folder / "data" / "week2.jsonl", map(change, feedback(60, 160)))
    result = configure(project, settings).run("raw")["assets"]["raw"]
    assert (result["rows"], stored(project, *ERASED)) == (198, [])
