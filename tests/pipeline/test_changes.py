"""What changed in a week's feedback, and when that holds the release."""

import random

import pytest

from headwater.assets.measures.shifts import NewRows, previous_delivery
from headwater.checks.shifts import Shift, steady
from headwater.settings.schema import Checks
from support import configure, feedback, headwater_here, read_lines, write_lines

THINGS = ["parcel", "invoice", "password", "warranty", "address", "coupon", "ladder", "kettle"]


def thumbs(
    start, up=0.8, ask="Could you please tell me about the {} in order {}?", reply="Yes, {}."
):
    draw = random.Random(start)
    return [
        {
            "prompt": ask.format(draw.choice(THINGS), n),
            "completion": reply.format(n),
            "label": draw.random() < up,
            "who": f"person-{n % 40}",
            "key": n,
        }
        for n in range(start, start + 100)
    ]


def test_each_kind_of_shift_is_found_in_its_own_source_alone(new_project):
    second_weeks = {
        "steady": thumbs(100),
        "ratings": thumbs(100, up=0.2),
        "length": thumbs(100, reply="Yes, that is the one which you ordered, number {}."),
        "language": thumbs(100, ask="Könnten Sie mir bitte etwas über {} in Bestellung {} sagen?"),
        "topics": thumbs(100, ask="Could you please tell me about the {} in outage {}?"),
        "drops": thumbs(100)[:50] + thumbs(200, reply=" ")[:50],
    }
    project, sources = new_project([]), {}
    for name in second_weeks:
        first = [row | {"prompt": f"{row['prompt']} {name[:3]}"} for row in thumbs(0)]
        write_lines(project.folder / name / "1.jsonl", first)
        sources[name] = {"path": name, "subject_field": "who", "key_field": "key"}
    settings = {"sources": sources, "filter.near_duplicate_similarity": 1, "filter.test_share": 0}
    configure(project, settings).run("unlearned")
    assert project.changes()["since"] is None
    for name, rows in second_weeks.items():
        rows = [row | {"prompt": f"{row['prompt']} {name[:3]}"} for row in rows]
        write_lines(project.folder / name / "2.jsonl", rows)
    first, second, _, *rest = read_lines(path := project.folder / "steady" / "1.jsonl")
    write_lines(path, [first | {"completion": "No."}, second, *rest])
    project.run("unlearned")

    changes = project.changes()
    counts = {"source": "steady", "rows": 199, "added": 100, "edited": 1, "gone": 1}
    assert counts in changes["sources"]
    assert {(s["source"], s["measure"]) for s in changes["shifts"] if s["holds_release"]} == {
        ("ratings", "ratings"),
        ("length", "length"),
        ("language", "language"),
        ("language", "topics"),
        ("topics", "topics"),
        ("drops", "drop reasons"),
    }
    assert not changes["top_contributor"]["holds_release"]
    context = project._context()
    shifts = NewRows(context, previous_delivery(context)).shifts()
    finding = steady([s for s in shifts if s.source == "topics"], Checks()).finding
    assert "topics" in finding
    assert "outage" not in finding


@pytest.mark.guarantee(13)
def test_one_person_s_week_is_held_until_somebody_accepts_it(project, tmp_path):
    def release(name, rows):
        write_lines(project.folder / "data" / f"{name}.jsonl", rows)
        return project.run()["assets"]["release"]["models"]["reward_model"]

    configure(project, {"policy.recipe": "none"})
    held = release("week2", [row | {"who": "mallory"} for row in feedback(60, 200)])
    assert held["outcome"] == "held"
    assert "One person supplied 100% of the 60 new rows" in held["reason"]
    output = headwater_here(
        "-C", project.folder, "changes", "--page", tmp_path / "page.html"
    ).stdout
    assert "held" in output
    assert "reward_model.accuracy" in output
    assert "holds the release" in (tmp_path / "page.html").read_text()
    assert "One person supplied 75%" in release("week3", feedback(20, 260))["reason"]
    project.promote("reward_model", reason="They are our new reviewer")
    assert "One person" not in release("week4", feedback(20, 280))["reason"]


@pytest.mark.parametrize(
    ("measure", "counts", "holds"),
    [
        ("people", (40, 100, 30, 90), False),  # one of three annotators, as ever
        ("people", (10, 10, 1, 500), False),
        ("people", (40, 100, 10, 500), True),
        ("ratings", (6, 20, 60, 100), False),  # z = 2.5
        ("ratings", (300, 1000, 400, 1000), False),  # certain, and small
        ("ratings", (30, 100, 60, 100), True),  # z = 4.3
    ],
)
def test_a_shift_must_be_both_large_and_beyond_chance(measure, counts, holds):
    assert Shift("desk", measure, "", *counts).holds_release(Checks()) == holds
