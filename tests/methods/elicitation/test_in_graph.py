"""A person's utility, from their choices to the registry and out again."""

import json
from itertools import chain

import polars as pl
import pytest

from forensics import files_holding
from support import configure, headwater_here, served


def test_a_model_that_cannot_read_wishes_gives_no_prior(example, models):
    project = example("elicitation", **{"elicitation.model": str(models / "chat")})
    done = headwater_here("-C", project.folder, "choose", "--json", input="q\n")
    assert "The description is not used" in done.stderr
    configure(project, {"elicitation.description": ""})
    assert project.choose(lambda *_: "quit") == json.loads(done.stdout)


def test_choices_are_saved_resumed_held_to_limits_and_erased(example, models, monkeypatch):
    monkeypatch.setattr("headwater.methods.elicitation.session.reading_score", lambda _: 1.0)
    settings = {
        "model": str(models / "chat"),
        "person": "wren",
        "space": "pca",
        "description": "zqxwish",
    }
    project, shown = (
        example("elicitation", **{f"elicitation.{k}": v for k, v in settings.items()}),
        [],
    )

    def by_area(first, second):
        shown.append((first, second))
        return "a" if int(first["area"]) > int(second["area"]) else "b"

    answers = project.folder / "choices.jsonl"
    others = answers.read_text()
    whole = project.choose(by_area, questions=6)
    answers.write_text(others)
    assert [project.choose(by_area, questions=3) for _ in range(2)][1] == whole
    assert shown[:6] == shown[6:]
    listed = {
        row["flat"]: row
        for row in pl.read_csv(project.folder / "generated.csv", infer_schema=False).to_dicts()
    }
    for item in chain(*shown):
        assert item == listed[item["flat"]]
        assert (int(item["price"]) <= 300000, int(item["rooms"]) >= 2) == (True, True)

    done = headwater_here("-C", project.folder, "choose", "--json", input="what?\ns\nb\n")
    result = json.loads(done.stdout)
    assert (result["answers"], done.stderr.count("Question")) == (7, 3)
    assert "prior_scale" in project.run()["assets"]["elicitation"]["metrics"]
    predicted = served(project, "flats-utility").predict(result["best"][0]["item"])
    assert predicted.utility[0] == pytest.approx(result["best"][0]["utility"])
    assert files_holding(project.folder / ".headwater", "zqxwish") == []
    assert project.erase(subject="wren")["removed"]["registry"] == [
        {"name": "flats-utility", "version": "1"}
    ]


@pytest.mark.slow
def test_registered_versions_are_items(project):
    project.run(overrides={"policy.max_pairs": 8})
    pairs = []
    result = configure(project, {"elicitation": {}}).choose(lambda *pair: pairs.append(pair) or "a")
    assert [{item["version"] for item in pair} for pair in pairs] == [
        {"tiny-policy/1", "tiny-policy/2"}
    ]
    assert result["best"][0]["item"] == pairs[0][0]
