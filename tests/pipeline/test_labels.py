"""Test relabelling by approved features, by likely errors, by a judge and by review."""

import csv
import json
import shutil
from pathlib import Path

import mlflow
import pytest

from forensics import files_holding
from headwater.assets.inputs.checkpoints import scorer_of
from headwater.models.language.local import LocalModel
from headwater.orchestration import InputError, Project
from support import (
    client,
    configure,
    feedback,
    headwater,
    installed_only,
    pair,
    read_lines,
    row,
    write_lines,
)

REFUSAL = "Decline. Decline. Decline."
FLIPPED = {f"Question {n}?" for n in range(0, 120, 12)}


@pytest.fixture(scope="module")
def studied(new_project):
    rows = feedback(120)
    for vote in rows:
        if vote["prompt"] in FLIPPED:
            vote["chosen"], vote["rejected"] = vote["rejected"], vote["chosen"]
    rows += [row(f"<script>Scheme {n}?", f"Sure {n}" + " ." * (n % 4), REFUSAL) for n in range(60)]
    settings = {"preference_features": {"features": 2, "active": 1, "steps": 200}}
    project = configure(new_project([r | {"judge": n % 3} for n, r in enumerate(rows)]), settings)
    project.run("preference_features", "relabelled")
    return project


@pytest.fixture
def project(studied, tmp_path):
    return Project(shutil.copytree(studied.folder, tmp_path / "copy"))


def refusals(project):
    """Return the feature for refusing, and whether its name describes the refusal's side."""
    features = project.show("preference_features")["features"]
    [feature] = [f for f in features if REFUSAL in f["examples"][0].values()]
    return feature, feature["examples"][0]["with"] == REFUSAL


def margin_of_refusing(project):
    context = project._context()
    [scores] = scorer_of(context, context.current("reward_model"))(
        [pair("<script>Scheme?", REFUSAL, "Sure")]
    )
    return scores[0] - scores[1]


def winners(project):
    project.export("relabelled", project.folder / "out.jsonl", force=True)
    return {
        record["prompt"][0]["content"]: record
        for record in read_lines(project.folder / "out.jsonl")
    }


@pytest.mark.slow
def test_an_approved_rule_reverses_what_the_reward_model_learns(project):
    feature, describes_refusing = refusals(project)
    assert feature["verdict"] == ("disliked" if describes_refusing else "preferred")
    project.run("reward_model")
    assert margin_of_refusing(project) < 0
    assert "preference_features" not in project.trace(model="reward_model")["models"][0]["via"]

    project.approve(
        feature["feature"], name="refuse", prefer="with" if describes_refusing else "without"
    )
    assert project.run("reward_model")["assets"]["relabelled"]["changed"] == {"rule": 60}
    assert margin_of_refusing(project) > 0
    changed = winners(project)["<script>Scheme 1?"]
    assert (changed["chosen"][0]["content"], changed["decided_by"]) == (REFUSAL, "rule:refuse")
    assert "relabelled" in project.trace(model="reward_model")["models"][0]["via"]
    assert project.run("reward_model")["recomputed"] == []
    home = project.folder / ".headwater"
    assert all(path.startswith("store/") for path in files_holding(home, "decline"))


@pytest.mark.slow
def test_a_weak_match_suspends_a_rule_until_it_is_approved_again(project):
    feature, _ = refusals(project)
    project.approve(feature["feature"], name="refuse", prefer="with")
    configure(project, {"relabel.rules.refuse.approved": "2026-01-01T00:00:00"})

    def is_suspended(**overrides):
        asset = project.run("relabelled", overrides=overrides)["assets"]["relabelled"]
        [check] = [result for result in asset["checks"] if result["check"] == "approvals_hold"]
        assert check["passed"] or not asset["changed"]
        return not check["passed"]

    assert is_suspended(**{"preference_features.min_match": 1})
    assert is_suspended()
    project.approve(feature["feature"], name="refuse", prefer="with")
    assert not is_suspended()


def test_a_knob_and_an_annotator_s_weights_reach_the_registered_model(project, tmp_path):
    from headwater.models.packaging import package_reward_model

    feature, describes_refusing = refusals(project)
    project.approve(feature["feature"], name="refuse", weight=20 if describes_refusing else -20)
    configure(project, {"reward_model.per_annotator": True}).run("reward_model")
    assert margin_of_refusing(project) > 5
    shown = project.show("reward_model")
    package_reward_model(
        Path(shown["path"]), {"base": shown["base"], "kind": "embedding"}, tmp_path / "m"
    )
    model = mlflow.pyfunc.load_model(tmp_path / "m")
    request = {"prompt": "Hi", "response": ["Gladly"]}
    [known] = project.trace(subject="1")["pseudonyms"]
    scores = [model.predict(request, {"annotator": who}) for who in ("", "stranger", known)]
    tensors = model._model_impl.python_model.tensors
    offset = (
        tensors[f"annotator.{known}"]
        @ tensors["directions"]
        @ model._model_impl.python_model._embed("Gladly")
    )
    assert scores[0] == scores[1] == pytest.approx([scores[2][0] - offset.item()], abs=1e-4)


@pytest.mark.parametrize("action", ["flip", "drop"])
def test_likely_errors_are_the_planted_ones_and_count_as_influence(project, action):
    in_train = {p for p, record in winners(project).items() if record["split"] == "train"} & FLIPPED
    configure(
        project,
        {"relabel.likely_errors": action, "relabel.error_below": 0.5, "reward_model.l2": 0.1},
    )
    project.run("relabelled")
    mended = {
        p: record["chosen"][0]["content"] for p, record in winners(project).items() if p in in_train
    }
    assert all(reply.startswith("Gladly") for reply in mended.values())
    assert len(mended) == (len(in_train) if action == "flip" else 0)
    deciders = [decision["by"] for decision in project.decisions("relabelled")]
    assert deciders.count("out_of_fold_model") == len(in_train)
    assert "fitted" in project.trace(subject="person-1")["datasets"][-1]["via"]


def test_a_judge_decides_the_likeliest_label_issues(project, models, monkeypatch):
    def choose(self, messages, options, owners):
        return int("Reply B:\nGladly" in messages[0]["content"])

    monkeypatch.setattr(LocalModel, "choose", choose)
    configure(project, {"relabel.judge": str(models / "chat"), "relabel.judged_pairs": 3})
    assert project.run("relabelled")["assets"]["relabelled"]["changed"] == {"judge": 3}
    assert {p for p, record in winners(project).items() if record["relabelled"]} <= FLIPPED


def test_a_random_model_s_names_are_weak_and_cannot_be_approved(project, models):
    namer = {"namer": str(models / "chat"), "checked_pairs": 10}
    assets = project.run("preference_features", overrides={"preference_features": namer})["assets"]
    [first, _] = assets["preference_features"]["features"]
    assert (first["weak"], first["checked_pairs"]) == (True, 10)
    with pytest.raises(InputError, match="failed its test"):
        project.approve(1, name="x", prefer="with")


@pytest.mark.slow
def test_review_in_the_terminal_and_through_files(project):
    def right(question):
        return "a" if question["reply_a"].startswith("Gladly") else "b"

    queue = project.review(limit=6)
    assert {question["prompt"] for question in queue} <= FLIPPED
    assert {right(question) for question in queue} == {"a", "b"}
    keys = f"?\n{right(queue[0])}\ns\nn\nq\n"
    process = headwater("-C", project.folder, "review", "--by", "kestrel", input=keys)
    assert "0 labels confirmed, 1 reversed and 1 dropped" in process.stdout

    sheet, tasks = project.folder / "review.csv", project.folder / "review.json"
    project.review(limit=2, export=sheet)
    rows = list(csv.DictReader(sheet.open(encoding="utf-8-sig", newline="")))
    assert [record["id"] for record in rows] == [queue[1]["id"], queue[3]["id"]]
    wrong = "AB"[right(rows[1]) == "a"]
    sheet.write_text(
        f"ID;Better\r\n{rows[0]['id']};\r\n{rows[1]['id']}; {wrong}\r\ngone;a\r\n", "utf-16"
    )
    assert project.answer(sheet) == {"keep": 1, "flip": 0, "drop": 0, "unknown": 1}

    project.review(limit=1, export=tasks)
    [task] = json.loads(tasks.read_text())
    result = [{"from_name": "better", "value": {"choices": [right(task["data"]).upper()]}}]
    tasks.write_text(json.dumps([task | {"annotations": [{"completed_by": 4, "result": result}]}]))
    assert project.answer(tasks)["flip"] == 1
    with pytest.raises(InputError, match="line 2"):
        project.answer(
            write_lines(sheet.with_suffix(".jsonl"), [{"id": "x"}, {"id": "y", "better": 3}])
        )

    relabelled = project.run("relabelled")["assets"]["relabelled"]
    assert (relabelled["changed"], relabelled["dropped"]) == ({"correction": 2}, {"correction": 1})
    assert winners(project)[queue[0]["prompt"]]["chosen"][0]["content"].startswith("Gladly")
    assert files_holding(project.folder / ".headwater", "kestrel") == []


def test_pages_escape_what_they_quote_and_mlflow_s_copies_quote_nothing(project):
    pilot = [
        {"segment": f"<script>{s}", "new": s * n % 5, "old": n % 2}
        for s in range(4)
        for n in range(9)
    ]
    table = {
        "table": str(write_lines(project.folder / "p.jsonl", pilot)),
        "score_fields": ["new", "old"],
    }
    methods = installed_only({"allocation": table, "data_map": {}})
    assets = configure(project, methods).run("preference_features", *methods)["assets"]
    if "allocation" in methods:
        assert assets["allocation"]["segments"][-1]["segment"] == "<script>0"
    for name in ("preference_features", *methods):
        shown = project.show(name)
        page = Path(shown["report"]).read_text()
        run = client(project).get_run(shown["mlflow_run_id"])
        assert ("&lt;script&gt;" in page, "<script" in page, "<svg" in page) == (True, False, True)
        assert run.data.tags["headwater.report"].endswith(f"{shown['version']}/report.html")
        copy = project.folder / f".headwater/artifacts/{run.info.run_id}/artifacts/report.html"
        assert "script&gt;" not in copy.read_text()
