"""Traces and erasures reach the people in a table that the method reads for itself."""

import shutil

import polars as pl
import pytest

from forensics import stored
from headwater.orchestration import InputError, Project
from support import ROOT, configure

QUICK = {"fair_reward.sweeps": 20, "fair_reward.penalties": [0], "fair_reward.max_rows": 300}


@pytest.fixture
def project(tmp_path):
    ignore = shutil.ignore_patterns(".*", "*.lock")
    folder = shutil.copytree(ROOT / "examples" / "fair_reward", tmp_path / "p", ignore=ignore)
    return configure(Project(folder), QUICK)


def edit(project, change):
    path = project.folder / "generated.csv"
    change(pl.read_csv(path, infer_schema=False)).write_csv(path)


def test_a_column_of_emails_is_no_feature_and_is_traced(project):
    emails = pl.format("zqx{}@example.com", pl.int_range(pl.len()) % 3)
    edit(project, lambda rows: rows.head(600).with_columns(reply_to=emails))
    with pytest.raises(InputError, match="reply_to looks like a person"):
        project.run("fair_reward")
    configure(project, {"fair_reward.ignore": "reply_to"}).run("fair_reward")
    assert len(project.trace(subject="zqx1@example.com")["rows"]) == 200
    assert stored(project, "zqx1") == []


def test_a_table_s_rows_that_name_nobody_are_counted_on_the_receipt(project):
    known = pl.when(pl.int_range(pl.len()) >= 7).then("applicant")
    edit(project, lambda rows: rows.with_columns(applicant=known))
    project.run("fair_reward")
    person = pl.read_csv(project.folder / "generated.csv")["applicant"][-1]
    assert project.erase(subject=person)["beyond_reach"]["rows_without_people"] == 7
