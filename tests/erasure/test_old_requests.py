"""Before format 3, a request had one pseudonym, of the id as it was spelt, and no scopes."""

import pytest

from forensics import stored
from headwater.ledger.entries import Request
from support import row, write_lines


def erased_long_ago(project, person):
    workspace = project._context().workspace
    fields = {"action": "erase", "target": "subject", "keys": [workspace.key.pseudonym(person)]}
    workspace.ledger.append(Request(id="r-0", state="erased", receipt="e-0", **fields))
    return project


@pytest.mark.parametrize(
    ("before", "after"),
    [("7002", "7002.0"), ("00417", 417), ("Ann.Lee@Example.com", "ann.lee@example.com")],
)
def test_a_new_row_under_another_spelling_stays_out(read, before, after):
    project = erased_long_ago(read([row("Bison?", who="bo")]), before)
    write_lines(project.folder / "data" / "week2.jsonl", [row("Aardvarks?", who=after)])
    project.run("raw")
    assert stored(project, "Aardvarks", "Bison") == ["Bison"]


def test_somebody_with_the_same_number_and_no_zeros_stays_in(read):
    project = erased_long_ago(read([row("Bison?", who=7)]), "007")
    write_lines(project.folder / "data" / "week2.jsonl", [row("Capybaras?", who=7)])
    assert project.run("raw")["assets"]["raw"]["rows"] == 2


def test_it_still_reaches_every_source_and_role(read):
    project = erased_long_ago(read([row("Bison?", who="bo")]), "17")
    write_lines(project.folder / "shop.jsonl", [row("Aardvarks?", who=1, judge=17), row(who=17)])
    project.add(project.folder / "shop.jsonl", name="shop", subject_field="who")
    assert project.run("raw")["assets"]["raw"]["dropped"] == {"suppressed": 2}
