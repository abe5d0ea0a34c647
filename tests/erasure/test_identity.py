"""Which person a row belongs to: across sources and roles, and after the id fields change."""

import pytest

from forensics import stored
from headwater.orchestration import InputError
from support import configure, row, write_lines

pytestmark = pytest.mark.guarantee(11, 13)

UNDECLARED = {"sources.desk.subject_field": []}


def with_a_shop(project, rows, **settings):
    write_lines(project.folder / "shop.jsonl", rows)
    project.add(project.folder / "shop.jsonl", name="shop", subject_field="who", **settings)
    project.run("raw")
    return project


def test_one_id_in_two_sources_is_two_people(read):
    project = with_a_shop(read([row("Aardvarks?", who=17)]), [row("Bison?", who=17)])
    for command in (project.erase, project.trace, project.open_request):
        with pytest.raises(InputError, match=r"(?s)desk:author:ID.*shop:author:ID"):
            command(subject="17")
    receipt = project.erase(subject="shop:17")
    assert (receipt["rows"], receipt["beyond_reach"]["rows_under_similar_ids"]) == (1, 1)
    assert project.run("raw")["assets"]["raw"]["rows"] == 1
    assert stored(project, "Aardvarks", "Bison") == ["Aardvarks"]


def test_a_customer_and_an_annotator_with_one_id_are_two_people(read):
    rows = [row("Aardvarks?", who=17, judge=1), row("Bison?", who=2, judge=17)]
    project = read(rows, {"sources.desk.annotator_field": "judge"})
    with pytest.raises(InputError, match=r"(?s)desk:annotator:ID.*desk:author:ID"):
        project.erase(subject="17")
    project.erase(subject="desk:author:17")
    assert stored(project, "Aardvarks", "Bison") == ["Bison"]


@pytest.mark.parametrize(
    ("settings", "person", "subject"),
    [
        ({}, "17", "*:17"),
        ({"namespace": "desk"}, "17", "desk:17"),
        ({}, "ann@example.com", "Ann@Example.com"),
    ],
)
def test_two_sources_can_name_one_person(read, settings, person, subject):
    project = read([row("Aardvarks?", who=person), row("Capybaras?", who="cy")])
    with_a_shop(project, [row("Bison?", who=person)], **settings)
    assert project.erase(subject=subject)["rows"] == 2
    assert stored(project, "Aardvarks", "Bison", "Capybaras") == ["Capybaras"]


def test_a_newcomer_in_another_source_may_have_an_erased_person_s_id(read):
    project = read([row("Aardvarks?", who=17), row("Capybaras?", who=18)])
    project.erase(subject="17")
    with_a_shop(project, [row("Bison?", who=17)])
    assert stored(project, "Aardvarks", "Bison") == ["Bison"]


@pytest.mark.parametrize(
    "person",
    [
        lambda name: {"user": name},
        lambda name: {"username": name},
        lambda name: {"email": name},
        lambda name: {"account_id": name},
        lambda name: {"metadata": {"user_id": name}},
        lambda name: {"user": {"id": name}},
    ],
)
def test_a_field_that_looks_like_a_person_is_used(read, person):
    project = read([row("Aardvarks?", **person("ann")), row("Bison?", **person("bo"))], UNDECLARED)
    assert project.erase(subject="ann")["rows"] == 1
    assert stored(project, "Aardvarks", "Bison") == ["Bison"]


def test_two_fields_of_numbers_stop_the_run(read):
    with pytest.raises(InputError, match=r"line 1 has numbers in both uid and account.*subject_f"):
        read([row(uid=5, account=17)], UNDECLARED)


def test_a_rotated_file_is_not_kept_under_a_field_that_was_wrong(read):
    project = read([row("Aardvarks?", uid="v1", acct="ann")], UNDECLARED)
    (project.folder / "data" / "week1.jsonl").unlink()
    later = [row("Bison?", uid="v2", acct="ann"), row("Capybaras?", uid="v3", acct="cy")]
    write_lines(project.folder / "data" / "week2.jsonl", later)
    configure(project, {"sources.desk.subject_field": "acct"})
    with pytest.raises(InputError, match=r"week1\.jsonl is gone.*keep_rotated"):
        project.run("raw")
    project.run("raw", overrides={"sources.desk.keep_rotated": False})
    project.erase(subject="ann")
    assert stored(project, "Aardvarks", "Bison", "Capybaras") == ["Capybaras"]


@pytest.mark.parametrize("name", ["desk", "renamed"])
def test_a_file_that_was_overwritten_before_its_people_were_declared_is_reached(read, name):
    project = read([row("Aardvarks?", uid="v1", acct="ann")], UNDECLARED)
    later = [row("Bison?", uid="v2", acct="ann"), row("Capybaras?", uid="v3", acct="cy")]
    write_lines(project.folder / "data" / "week1.jsonl", later)
    configure(project, {"sources": {name: {"path": "data/*.jsonl", "subject_field": "acct"}}})
    project.run("raw")
    receipt = project.erase(subject="ann")
    assert {r["target"]: r["rows"] for r in receipt["requests"]} == {
        "subject": 1,
        "unattributed": 1,
    }
    assert stored(project, "Aardvarks", "Bison", "Capybaras") == ["Capybaras"]
    assert project.verify()["ok"]


def test_a_file_of_requests_with_near_matches_erases_nobody(read):
    project = read([row("Aardvarks?", who="Ann"), row("Capybaras?", who="cy")])
    with_a_shop(project, [row("Bison?", who="bo")], namespace="web")
    path = project.folder / "requests.csv"
    path.write_text("subject\ncy\nann\nbo\n")
    with pytest.raises(InputError) as refusal:
        project.erase(file=path)
    case, namespace, _ = str(refusal.value).splitlines()
    assert all(part in case for part in ("requests.csv, line 3", "week1.jsonl, line 1", "case"))
    assert all(part in namespace for part in ("requests.csv, line 4", "web:ID"))
    assert project.requests() == []
