"""The fair scorer, from a table to the registry and out again."""

import polars as pl
import pytest

from forensics import files_holding
from headwater.methods.fair_reward.step import FairReward
from headwater.orchestration import InputError
from support import aliases, client, served

QUICK = {"fair_reward.sweeps": 20, "fair_reward.penalties": [0, 5], "fair_reward.max_rows": 300}


def edit(path, change):
    change(pl.read_csv(path, infer_schema=False)).write_csv(path)


@pytest.mark.guarantee(7)
def test_a_fair_scorer_is_served_gated_traced_and_erased_and_its_groups_stay_behind(example):
    project = example("fair_reward", **QUICK, **{"gate.require": "fair_reward.parity_gap <= 0.1"})
    table = project.folder / "generated.csv"
    edit(table, lambda rows: rows.with_columns(group="zqxgroup" + pl.col("group")))
    assert not project.run()["held"]
    applicants = {"Test": [40, 85, None], "years": 7, "field": ["sales", "unheard of", None]}
    predicted = served(project, "hiring-fair-reward").predict(applicants)
    assert predicted.score[0] < predicted.score[2] < predicted.score[1]
    assert ((predicted.low < predicted.score) & (predicted.score < predicted.high)).all()
    assert files_holding(project.folder / ".headwater", "zqxgroup") == []

    person = next(
        applicant
        for applicant in pl.read_csv(table)["applicant"]
        if any("trained" in model["via"] for model in project.trace(subject=applicant)["models"])
    )
    assert [model["asset"] for model in project.trace(subject=person)["models"]] == ["fair_reward"]
    receipt = project.erase(subject=person)
    assert receipt["removed"]["registry"] == [{"name": "hiring-fair-reward", "version": "1"}]
    assert (aliases(project, "hiring-fair-reward")["champion"], project.verify()["ok"]) == (2, True)
    edit(table, lambda rows: rows.filter(pl.col("applicant") != person).reverse())
    assert (
        project.run("fair_reward")["assets"]["fair_reward"]["version"]
        == receipt["models"][0]["version"]
    )

    unfair = project.run(overrides={"fair_reward.tolerance": 0.9})
    assert "parity_gap <= 0.1" in unfair["assets"]["release"]["models"]["fair_reward"]["reason"]
    table.unlink()
    assert list(project.erase(source="fair_reward")["not_rebuilt"]) == ["fair_reward"]
    assert (list(client(project).search_model_versions()), project.verify()["ok"]) == ([], True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: rows.drop("group"),
            "sensitive names the column group, which generated.csv lacks",
        ),
        (lambda rows: rows.with_columns(group=pl.lit("a")), "needs two groups"),
        (lambda rows: rows.with_columns(group="field"), "Name one in fair_reward.protected"),
        (
            lambda rows: rows.with_columns(hired="field"),
            "name the good one in fair_reward.positive",
        ),
        (lambda rows: rows.head(20), "needs 5 cases of each group"),
    ],
)
def test_a_table_that_cannot_be_made_fair_is_explained(example, change, message):
    project = example("fair_reward")
    edit(project.folder / "generated.csv", change)
    context = project._context()
    with pytest.raises(InputError, match=message):
        FairReward(context.settings.methods["fair_reward"]).learn(context, None)


@pytest.mark.slow
def test_a_project_with_only_a_table_can_be_audited(example, tmp_path):
    (project := example("fair_reward", **QUICK)).run()
    pack = project.audit(tmp_path / "pack")
    assert (pack["problems"], project.verify(pack=pack["path"])["ok"]) == ([], True)
    assert "| fair_reward | 3,000 |" in (tmp_path / "pack" / "data-sheet.md").read_text()
    assert project.sql("select source from model_sources") == [{"source": "fair_reward"}]
