"""Each kind of request, and what `verify` notices. Most need no more of the graph than `raw`."""

import json
import shutil
from datetime import date
from pathlib import Path

import dagster as dg
import pytest

from forensics import files_holding
from headwater.orchestration import InputError, Project
from support import (
    aliases,
    client,
    configure,
    feedback,
    headwater_here,
    row,
    versions,
    write_lines,
)

ROWS = [
    row("Ask Dana Whitfield about aardvarks", who="ann", time="2026-01-01"),
    row("Bison?", "Write to dana.whitfield@example.com", who="bo", time="2026-02-01"),
    row("Capybaras?", who="007", time="2026-03-01"),
    row("Capybaras?", who="007", time="2026-03-20"),
    row("Dingoes?", who="7", time="2026-04-01"),
]
ANIMALS = ["aardvarks", "Bison", "Capybaras", "Dingoes"]


@pytest.fixture(scope="module")
def read_once(new_project):
    project = new_project(ROWS)
    project.run("raw")
    return project


@pytest.fixture
def read(read_once, tmp_path):
    return Project(shutil.copytree(read_once.folder, tmp_path / "read"))


def animals_stored(project):
    return [name for name in ANIMALS if files_holding(project.folder / ".headwater", name)]


def test_a_mention_is_erased_and_kept_out_without_being_stored(read):
    assert read.erase(mention="Dana Whitfield")["rows"] == 2
    later = [row("Emus, says DANA WHITFIELD", who="cy"), row("Foxes, says Dana", who="cy")]
    write_lines(read.folder / "data" / "week2.jsonl", later)
    assert read.run("raw")["assets"]["raw"]["dropped"] == {"suppressed": 3}
    assert animals_stored(read) == ["Capybaras", "Dingoes"]
    assert files_holding(read.folder / ".headwater", "whitfield") == []


@pytest.mark.slow
def test_a_restricted_mention_is_found_in_later_rows_though_minimizing_hides_it(read):
    read.open_request(mention="Dana Whitfield", restrict=True)
    write_lines(read.folder / "data" / "week2.jsonl", [row("dana_whitfield@example.org", who="cy")])
    assert read.run("unlearned")["assets"]["unlearned"]["dropped"] == {"restriction": 3}
    with pytest.raises(InputError, match="No erasure request is open"):
        read.erase()
    assert animals_stored(read) == ANIMALS


@pytest.mark.slow
def test_names_in_overrides_take_effect_and_are_not_kept(read):
    overrides = {"filter.block_list": ["dingoes", "kestrel"], "minimize.deny": "kestrel"}
    filtered = read.run("filtered", overrides=overrides)["assets"]["filtered"]
    assert filtered["dropped"]["blocked_term"] == 1
    assert files_holding(read.folder / ".headwater", "kestrel") == []


def test_a_row_goes_with_its_copies(read):
    [first, _] = read.trace(subject="007")["rows"]
    assert read.erase(row=first)["rows"] == 2
    assert animals_stored(read) == ["aardvarks", "Bison", "Dingoes"]


def test_an_erased_source_needs_its_files_no_longer(read):
    write_lines(read.folder / "other.jsonl", feedback(3))
    read.add(read.folder / "other.jsonl", name="other")
    read.run("raw")
    shutil.rmtree(read.folder / "data")
    read.erase(source="desk")
    assert (animals_stored(read), read.run("raw")["assets"]["raw"]["rows"]) == ([], 3)


def test_rows_that_were_edited_out_of_a_file_are_reached_in_old_versions(read):
    write_lines(read.folder / "data" / "week1.jsonl", ROWS[1:])
    read.run("raw")
    assert [dataset["current"] for dataset in read.trace(subject="ann")["datasets"]] == [False]
    read.erase(subject="ann")
    assert animals_stored(read) == ANIMALS[1:]


def test_a_damaged_version_does_not_stand_in_the_way(read):
    path = Path(read.show("raw")["path"], "table.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    assert len(read.erase(subject="ann", dry_run=True)["rows"]) == 1
    read.erase(subject="ann")
    assert (animals_stored(read), read.verify()["ok"]) == (ANIMALS[1:], True)


def test_rows_that_were_read_before_people_were_declared_are_reached(new_project):
    project = configure(new_project(ROWS), {"sources.desk.subject_field": []})
    project.run("raw")
    with pytest.raises(InputError, match="No row says whose it is"):
        project.erase(subject="ann")
    configure(project, {"sources.desk.subject_field": "who"})
    with pytest.raises(InputError, match="Read it again first"):
        project.erase(subject="ann")
    project.run("raw")
    project.erase(subject="ann")
    assert animals_stored(project) == ANIMALS[1:]


def test_a_file_of_requests_gets_one_receipt_and_each_its_deadline(read):
    path = read.folder / "requests.csv"
    path.write_text(
        "Subject;Mention;Received\r\n007;;2026-01-31\r\n;aardvarks;\r\n007;;\r\n", "utf-16"
    )
    receipt = read.erase(file=path, received=date(2026, 3, 1))
    assert [(r["rows"], r["deadline"]) for r in receipt["requests"]] == [
        (2, "2026-03-02"),
        (1, "2026-03-31"),
    ]
    assert animals_stored(read) == ["Bison", "Dingoes"]


@pytest.mark.parametrize(
    "bad",
    [{"subject": "bo", "mention": "x"}, {}, {"row": "bo"}, {"subject": "bo", "received": 3}, "{bo"],
)
def test_one_bad_request_refuses_the_file(read, bad):
    path = write_lines(read.folder / "requests.jsonl", [{"subject": "ann"}, bad])
    with pytest.raises(InputError, match=r"requests\.jsonl, line 2") as refusal:
        read.erase(file=path)
    assert ("bo" not in str(refusal.value), read.requests()) == (True, [])


def test_expiry_launches_the_job_in_batches(read, monkeypatch):
    def tick(day):
        for module in ("audit.requests", "orchestration.triggers", "lineage.restrictions"):
            monkeypatch.setattr(f"headwater.{module}.today", lambda: date.fromisoformat(day))
        definitions = read.definitions()
        result = definitions.resolve_sensor_def("retention")(dg.build_sensor_context())
        if isinstance(result, dg.RunRequest):
            definitions.resolve_job_def("erase").execute_in_process(result.run_config)
        return read.show("raw")["rows"]

    configure(read, {"sources.desk.time_field": "time", "sources.desk.retention_days": 90})
    configure(read, {"schedule.erase": True}).run("raw")
    assert tick("2026-04-01") == 5  # the first row is 90 days old
    assert tick("2026-04-30") == 4
    assert (tick("2026-05-05"), read.status()["expired_rows"]) == (4, 1)
    # The older of two identical rows goes, and the other takes its id.
    assert (tick("2026-06-01"), animals_stored(read)) == (2, ["Capybaras", "Dingoes"])
    assert [request["rows"] for request in read.requests()] == [1, 2]
    assert read.verify()["ok"]


def test_the_command_shows_its_plan_and_asks(read):
    def erase(*flags, **options):
        return headwater_here("-C", read.folder, "erase", "--subject", "007", *flags, **options)

    declined, unasked = erase(input="n\n"), erase(input="")
    assert "2 stored rows: 2 as author" in declined.stderr
    assert (declined.returncode, unasked.returncode) == (1, 2)
    assert json.loads(erase("--dry-run", "--json").stdout)["receipt"] is None
    assert (read.requests(), animals_stored(read)) == ([], ANIMALS)
    done = erase("--json", input="y\n")
    assert (done.returncode, Path(json.loads(done.stdout)["receipt"]).exists()) == (0, True)
    with pytest.raises(InputError, match="cannot be cancelled"):
        read.cancel_request(read.requests()[0]["id"])


def test_erasing_everyone_leaves_no_model_and_says_so(project):
    receipt = project.erase(source="desk")
    assert (receipt["held"], list(receipt["not_rebuilt"])) == (True, ["raw"])
    assert [model["state"] for model in receipt["models"]] == ["deleted"] * 2
    assert aliases(project, "tiny-policy") == {}
    assert list(client(project).search_model_versions()) == []
    assert files_holding(project.folder / ".headwater", "Gladly") == []
    assert project.status()["models"]["policy"]["champion"] is None
    assert (project.show("evaluation")["purged"], project.verify()["ok"]) == (True, True)


@pytest.mark.slow
def test_with_eight_shards_one_person_costs_an_eighth(new_project):
    project = configure(new_project(feedback()), {"policy.shards": 8})
    before = project.run("policy")["assets"]["policy"]["version"]
    plan = project.erase(subject="person-3", dry_run=True)
    receipt = project.erase(subject="person-3")
    assert [len(model["shards"]) for model in plan["models"]] == [1]
    assert versions(project)["policy"] != before
    assert 0 < receipt["tokens_retrained"] <= 0.2 * receipt["tokens_total"]


def change_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def change_with_its_checksum(path):
    from headwater.hashing import digest_file

    change_a_byte(path)
    path.with_name(".checksums.json").write_text(json.dumps({path.name: digest_file(path)}))


def cut_short(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:2]))


@pytest.fixture(scope="module")
def erased_once(read_once, tmp_path_factory):
    project = Project(shutil.copytree(read_once.folder, tmp_path_factory.mktemp("erased") / "copy"))
    project.erase(subject="ann")
    return project


@pytest.mark.parametrize(
    ("pattern", "damage", "message"),
    [
        ("ledger.jsonl", change_a_byte, "not as it was written"),
        ("ledger.jsonl", cut_short, "The ledger is older than"),
        ("ledger.jsonl", Path.unlink, "is missing, and without it"),
        ("store/rows/*/table.parquet", change_a_byte, "not as it was written"),
        ("store/rows/*/table.parquet", change_with_its_checksum, "not as it was written"),
        ("store/snapshots/*", shutil.rmtree, "is missing"),
        ("receipts/*/receipt.html", change_a_byte, "was changed"),
        ("receipts/*", shutil.rmtree, "is missing"),
    ],
)
def test_verify_notices(erased_once, tmp_path, pattern, damage, message):
    project = Project(shutil.copytree(erased_once.folder, tmp_path / "copy"))
    assert project.verify()["ok"]
    damage(next((project.folder / ".headwater").glob(pattern)))
    result = project.verify()
    assert (result["ok"], message in " ".join(result["problems"])) == (False, True)
