"""Projects that earlier releases wrote. Never rewrite one: add the next."""

import json
import tarfile
from pathlib import Path

import pytest
from stored.write import describe

from forensics import files_holding
from headwater.orchestration import Project
from headwater.workspace import FORMAT
from support import DATA_ASSETS, versions


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path / "project")
    return project, json.loads((project.folder / "expected.json").read_text())


def test_it_opens_whole(stored):
    project, expected = stored
    assert json.loads(json.dumps(describe(project))) == expected
    assert (project.verify()["problems"], project.verify()["receipts"]) == ([], 1)
    assert "".join(project.chat("candidate", max_tokens=4)([{"role": "user", "content": "Hi"}]))


@pytest.mark.slow
def test_it_runs_on_and_erases_from_a_file_that_is_long_gone(stored):
    project, expected = stored
    project.run()
    assert all(versions(project)[name] == expected["versions"][name] for name in DATA_ASSETS)
    assert files_holding(project.folder / ".headwater", "Stop asking 12!")
    assert project.erase(subject="person-2")["rows"] == len(expected["traced"]) == 22
    assert files_holding(project.folder / ".headwater", "Stop asking 12!") == []
    project.gc()
    assert project.verify()["problems"] == []
