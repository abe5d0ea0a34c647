"""Erase somebody, change one thing upstream, and run. They stay out, and nobody else is lost."""

import pytest

from forensics import stored
from headwater.orchestration import InputError
from support import configure, row, write_lines

pytestmark = pytest.mark.guarantee(7)

ANIMALS = ["Aardvarks", "Bison", "Capybaras"]


def rows(person, field="who", **more):
    return [
        row("Aardvarks?", **{field: person}, **more),
        row("Bison?", **{field: "bo"}, **more),
    ]


def run_on(project, later, file="week1.jsonl"):
    """Write rows to a source file, build `raw`, and list the animals that are stored."""
    write_lines(project.folder / "data" / file, later)
    project.run("raw")
    assert project.verify()["ok"]
    return stored(project, *ANIMALS)


@pytest.mark.parametrize("replacement", [None, "", "deleted-user", "5f1d0c"])
def test_the_id_is_blanked_or_replaced(read, replacement):
    project = read(rows("ann"))
    project.erase(subject="ann")
    assert run_on(project, rows(replacement)) == ["Bison"]


@pytest.mark.parametrize("replacement", [None, "deleted-user"])
def test_the_id_is_blanked_in_another_file_and_order(read, replacement):
    project = read(rows("ann"))
    project.erase(subject="ann")
    assert run_on(project, rows(replacement)[::-1], "week2.jsonl") == ["Bison"]


def test_a_long_conversation_is_known_under_any_id_in_any_place(read):
    long_row = row("Aardvarks ate the parcel that you left behind the shed on Tuesday. What now?")
    project = read([long_row | {"who": "ann"}, row("Bison?", who="bo")])
    project.erase(subject="ann")
    assert run_on(project, [row(who="cy"), long_row | {"who": "5f1d0c"}], "week2.jsonl") == [
        "Bison"
    ]


def test_others_who_say_the_same_short_thing_stay(read):
    project = read([row("Hi", who="ann"), row("Hi", who="bo")])
    project.erase(subject="ann")
    run_on(project, [row("Bison?", who="cy"), row("Hi", who="cy")], "week2.jsonl")
    assert [len(project.trace(subject=name)["rows"]) for name in ("ann", "bo", "cy")] == [0, 1, 2]


def test_a_row_that_was_suppressed_on_arrival_is_known_when_its_id_goes(read):
    project = read(rows("ann"))
    project.erase(subject="ann")
    for person in ("ann", None):
        later = [row("Capybaras?", who=person), row(who="cy")]
        assert run_on(project, later, "week2.jsonl") == ["Bison"]


def test_the_guessed_field_is_renamed(read):
    project = read(rows("ann", "user_id"), {"sources.desk.subject_field": []})
    project.erase(subject="ann")
    assert run_on(project, [*rows("ann", "user"), row("Capybaras?", user="ann")]) == ["Bison"]


@pytest.mark.parametrize(
    "change",
    [
        {"sources.desk.namespace": "crm"},
        {"sources.desk.subject_field": "ticket"},
        {"sources": {"renamed": {"path": "data/*.jsonl", "subject_field": "who"}}},
    ],
)
def test_the_source_is_declared_anew(read, change):
    project = read(first := rows("ann", ticket="t1"))
    project.erase(subject="ann")
    later = [*first, row("Capybaras?", who="ann", ticket="t2")]
    assert run_on(configure(project, change), later) == ["Bison"]


def test_a_source_that_may_be_the_old_one_moved_stops_the_run(read):
    project = read(rows("ann"))
    project.erase(subject="ann")
    write_lines(project.folder / "new" / "a.jsonl", [row("Capybaras?", who="ann"), row(who="cy")])
    configure(project, {"sources": {"moved": {"path": "new/*.jsonl", "subject_field": "who"}}})
    with pytest.raises(InputError, match='namespace = "desk"'):
        project.run("raw")
    configure(project, {"sources.moved.namespace": "desk"}).run("raw")
    assert stored(project, *ANIMALS) == ["Bison"]


def test_an_erased_source_is_renamed(read):
    project = read(rows("ann"))
    write_lines(project.folder / "shop.jsonl", [row("Capybaras?", who="cy")])
    shop = {"path": "shop.jsonl", "subject_field": "who"}
    configure(project, {"sources.shop": shop}).run("raw")
    project.erase(source="desk")
    configure(project, {"sources": {"shop": shop, "renamed": {"path": "data/*.jsonl"}}})
    with pytest.raises(InputError, match="renamed has the path or the files of desk"):
        project.run("raw")
    assert stored(project, *ANIMALS) == ["Capybaras"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (-1001234, "-1001234.0"),
        (7002, "7002.0"),
        (7002, 7002.0),
        ("00417", 417),
        ("Ann.Lee@Example.com", "ann.lee@example.com"),
        ("6f9619ff-8b86-d011-b42d-00c04fc964ff", "6F9619FF-8B86-D011-B42D-00C04FC964FF"),
    ],
)
def test_the_id_is_spelt_another_way_on_new_rows(read, before, after):
    project = read(rows(before))
    project.erase(subject=str(before))
    assert run_on(project, [row("Capybaras?", who=after), row(who="cy")], "w.jsonl") == ["Bison"]


def test_a_rounded_id_stops_the_run(read):
    project = read(rows(123456789012))
    project.erase(subject="123456789012")
    with pytest.raises(InputError, match=r"line 1 has an id in who that was rounded"):
        run_on(project, rows("1.23457E+11"))
    assert stored(project, *ANIMALS) == ["Bison"]


def test_an_erased_row_gains_an_annotator_or_has_its_label_flipped(read):
    project = read(first := rows("ann", checked_by="j1"))
    project.erase(row=project.trace(subject="ann")["rows"][0])
    flipped = [record | {"chosen": "Bad.", "rejected": "Good."} for record in first]
    assert run_on(project, flipped) == ["Bison"]
    configure(project, {"sources.desk.annotator_field": "checked_by"})
    assert run_on(project, first) == ["Bison"]
