"""Run one file with every kind of bad row through the real data steps."""

import hashlib

import pytest

from headwater.assets.sql.dbt import invoke
from headwater.assets.sql.rules import prepare_project
from headwater.orchestration import InputError
from headwater.records.schema import to_frame
from headwater.settings.schema import FilterSettings
from support import DATA_ASSETS, assistant, feedback, read_lines, row, user, write_lines

PLANTED = [
    "{broken",
    row("Empty?", rejected=" \u200b"),
    row("Same?", "Yes  indeed", "Yes indeed"),
    row("Long?", "x" * 8001),
    row("Just fits?", "x" * 8000),
    *[row("Twice?", who="a")] * 2,
    row("Twice?", who="b"),
    row("Twice?", "Bad.", "Good.", who="c"),
    row("Mail dana@example.com", "Sent to dana@example.com"),
    row([user("QUESTION  3"), assistant("?"), user("Go on")]),
    {"prompt": "Thumbs?", "completion": "Up", "label": True},
]


@pytest.fixture(scope="module")
def planted(new_project):
    project = new_project(feedback(30) + PLANTED)
    project.run("relabelled")
    return project


def export(project, asset):
    project.export(asset, project.folder / "out.jsonl", force=True)
    return read_lines(project.folder / "out.jsonl")


@pytest.mark.guarantee(1)
def test_every_row_is_accounted_for(planted):
    shown = [planted.show(asset) for asset in DATA_ASSETS]
    assert [asset["dropped"] for asset in shown] == [
        {"invalid_json": 1},
        {"empty_reply": 1, "identical_replies": 1, "overlong_reply": 1, "exact_duplicate": 1},
        {},
        {},
        {"vote_combined": 2},
    ]
    assert [asset["rows_in"] for asset in shown] == [42, 41, 37, 37, 37]
    assert [len(export(planted, asset)) for asset in DATA_ASSETS] == [41, 37, 37, 37, 35]
    reasons = [(d["line"], d["reason"]) for d in planted.decisions("filtered")]
    assert reasons[:3] == [(32, "empty_reply"), (33, "identical_replies"), (34, "overlong_reply")]


def test_the_split_is_a_hash_of_the_seed_and_the_opening_prompt(planted):
    splits = {r["prompt"][0]["content"]: r["split"] for r in export(planted, "filtered")}
    for n in range(30):
        position = int(hashlib.sha256(f"0:question {n}".encode()).hexdigest()[:8], 16) / 2**32
        assert splits[f"Question {n}?"] == ("test" if position < 0.2 else "train")
    assert splits["QUESTION  3"] == splits["Question 3?"]


def test_personal_data_stops_at_minimized(planted):
    assert "dana@" in str(export(planted, "filtered"))
    assert "dana@" not in str(export(planted, "relabelled"))


def test_the_dbt_unit_tests_pass(tmp_path):
    outline = to_frame([]).select("id", "source", "time", "copy_key", opening="id", reason="id")
    project = prepare_project(tmp_path, [], outline, FilterSettings(), rules=[])
    results = [r for r in invoke(project, "build") if r["unique_id"].startswith("unit_test")]
    assert {result["status"] for result in results} == {"pass"}


@pytest.mark.slow
def test_settings_and_a_project_s_sql_files_add_rules(new_project):
    question = "A train leaves the station at noon and travels north at sixty miles an hour."
    lines = [
        row("Wo ist das Paket, das ich letzte Woche bestellt habe?", "Es kommt morgen."),
        row("About {{ Project'X }}"),
        row(f"Solve this. {question}"),
        row("Help", "As an AI, no."),
        row("Question 1?", "GLADLY here is 1", "No, stop asking 1.", who="person-1"),
    ]
    project = new_project(feedback(20) + lines)
    write_lines(project.folder / "eval.jsonl", [{"question": question}])
    rule = write_lines(
        project.folder / "rules" / "apologies.sql",
        ["select id from {{ ref('stg_feedback') }}", "where chosen ilike 'as an ai%';"],
    )
    settings = {
        "filter": {
            "languages": "en",
            "block_list": ["{{ project'x }}"],
            "decontaminate": "eval.jsonl",
        }
    }
    dropped = project.run("filtered", overrides=settings)["assets"]["filtered"]["dropped"]
    assert dropped == dict.fromkeys(
        ["other_language", "blocked_term", "in_evaluation_set", "rule_apologies", "near_duplicate"],
        1,
    )

    rule.write_text("select id from {{ ref('stg_feedback') }} where chosn = ''")
    with pytest.raises(InputError, match=r"rules/apologies\.sql does not run .*chosn"):
        project.run("filtered")


def test_an_edited_file_replaces_its_rows_and_a_rotated_one_keeps_them(new_project):
    project = new_project(feedback(10))
    data = project.folder / "data"

    def rows():
        return project.run("raw")["assets"]["raw"]["rows"]

    assert rows() == 10
    write_lines(data / "week1.jsonl", feedback(8))
    assert rows() == 8
    version = project.show("raw")["version"]
    (data / "week1.jsonl").rename(data / "renamed.jsonl")
    assert (rows(), project.show("raw")["version"]) == (8, version)
    (data / "renamed.jsonl").unlink()
    assert rows() == 8
    write_lines(data / "week2.jsonl", feedback(3, start=50))
    assert rows() == 11
    assert project.run("raw")["recomputed"] == []

    write_lines(data / "week3.jsonl", ["oops"] * 5)
    with pytest.raises(InputError, match=r"5 of 16 lines .*week3\.jsonl, line 1: invalid_json"):
        rows()
    assert project.show("raw")["rows_in"] == 11
    tolerant = project.run("raw", overrides={"checks.max_unreadable_share": 0.5})
    assert tolerant["assets"]["raw"]["rows_in"] == 16
