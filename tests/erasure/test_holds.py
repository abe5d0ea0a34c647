"""Requests that conflict: an erasure or an expiry meets a legal hold or a restriction."""

import json
from datetime import date, timedelta
from pathlib import Path

import pytest

from forensics import stored
from headwater.lineage.restrictions import today
from headwater.orchestration import InputError
from support import configure, headwater_here, row, write_lines

ANIMALS = ["Aardvarks", "Bison", "Capybaras"]
ROWS = [
    row("Aardvarks?", who="ann", time="2020-01-01"),
    row("Bison?", who="ann", time="2020-01-02"),
    row("Capybaras?", who="cy", time=today().isoformat()),
]
RETENTION = {"sources.desk.time_field": "time", "sources.desk.retention_days": 30}


@pytest.mark.parametrize("kind", ["restrict", "legal_hold"])
def test_an_erasure_that_could_delete_nothing_stops_and_names_why(read, kind):
    project = read(ROWS)
    protection = project.open_request(subject="ann", reference="case 12", **{kind: True})
    with pytest.raises(InputError, match=rf"{protection['id']} \(case 12\)"):
        project.erase(subject="ann")
    assert stored(project, *ANIMALS) == ANIMALS
    project.cancel_request(protection["id"])
    project.erase(subject="ann")
    assert stored(project, *ANIMALS) == ["Capybaras"]


def test_an_erasure_does_the_rest_and_says_what_it_kept(read):
    project = read(ROWS)
    opening = ["requests", "open", "--mention", "bison", "--legal-hold", "case 12", "--json"]
    hold = json.loads(headwater_here("-C", project.folder, *opening).stdout)
    result = headwater_here("-C", project.folder, "erase", "--subject", "ann", "--yes", "--json")
    receipt = json.loads(result.stdout)
    assert f"Kept: 1 row, because of the legal hold {hold['id']} (case 12)" in result.stderr
    assert (receipt["rows"], [kept["rows"] for kept in receipt["kept"]]) == (1, [1])
    assert "case 12" in Path(receipt["page"]).read_text()
    assert (stored(project, *ANIMALS), project.verify()["ok"]) == (["Bison", "Capybaras"], True)

    project.cancel_request(hold["id"])
    assert project.erase()["rows"] == 1  # a request for the kept row was left open
    assert stored(project, *ANIMALS) == ["Capybaras"]


def test_held_rows_stay_in_use_and_taint_nothing(project):
    project.open_request(subject="person-3", legal_hold=True)
    assert project.run()["recomputed"] == []
    assert not any(model["tainted"] for model in project.trace(subject="person-3")["models"])


def test_gc_keeps_a_held_row_that_its_file_no_longer_has(read):
    project = read(ROWS)
    hold = project.open_request(mention="aardvarks", legal_hold=True)
    write_lines(project.folder / "data" / "week1.jsonl", ROWS[1:])
    project.run("raw")
    project.gc()
    assert stored(project, *ANIMALS) == ANIMALS
    project.cancel_request(hold["id"])
    project.gc()
    assert stored(project, *ANIMALS) == ANIMALS[1:]


@pytest.mark.parametrize("kind", ["restrict", "legal_hold"])
def test_an_expiry_keeps_protected_rows_until_they_are_released(read, kind):
    project = read(ROWS, RETENTION)
    protection = project.open_request(mention="bison", **{kind: True})
    [kept] = project.erase(expired=True)["kept"]
    assert (kept["rows"], kept["by"][0]["id"]) == (1, protection["id"])
    assert project.erase(expired=True)["receipt"] is None
    assert stored(project, *ANIMALS) == ["Bison", "Capybaras"]
    project.cancel_request(protection["id"])
    project.erase(expired=True)
    assert stored(project, *ANIMALS) == ["Capybaras"]


def test_an_expiry_shows_its_cut_off_and_refuses_a_day_in_the_future(read):
    project = read(ROWS, RETENTION)
    first_kept = (today() - timedelta(30)).isoformat()
    assert project.erase(expired=True, dry_run=True)["cutoffs"] == {"desk": first_kept}
    configure(project, {"as_of": date(today().year + 36, 1, 1)})
    with pytest.raises(InputError, match="in the future"):
        project.erase(expired=True)
    assert (project.requests(), stored(project, *ANIMALS)) == ([], ANIMALS)


def test_a_past_as_of_backdates_no_request_or_receipt(read):
    receipt = read(ROWS, {"as_of": date(2020, 6, 1)}).erase(subject="ann")
    days = {receipt["issued_at"][:10], receipt["requests"][0]["received"]}
    assert days == {today().isoformat()}


def test_rows_without_a_time_age_from_when_they_were_first_read(read):
    project = read([row("Aardvarks?", who="ann")], {"sources.desk.retention_days": 30})

    def expired_after(days):
        return configure(project, {"as_of": today() + timedelta(days)}).status()["expired_rows"]

    assert (expired_after(30), expired_after(31)) == (0, 1)
