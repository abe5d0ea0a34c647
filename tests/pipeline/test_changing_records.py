"""Records that change between exports: keys, consent, and the fields that rules can use."""

import pytest

from forensics import files_holding
from headwater.orchestration import InputError
from support import assistant, configure, feedback, pasted, read_lines, row, user, write_lines


def ticket(number, chosen="Yes.", rejected="No.", **more):
    return row(f"Is order {number} on its way?", chosen, rejected, id=number, who="ann") | more


def chosen_in(project, asset="raw"):
    project.export(asset, path := project.folder / "out" / "rows.jsonl", force=True)
    return sorted(line["chosen"][0]["content"] for line in read_lines(path))


def test_a_later_export_replaces_a_record_once_its_key_is_declared(new_project):
    project = new_project([ticket(1), ticket(2, "Soon.")])
    (project.folder / "out").mkdir()
    write_lines(project.folder / "data" / "week10.jsonl", [ticket(1, "Tomorrow.")])
    write_lines(project.folder / "data" / "week9.jsonl", [ticket(1, "No.", "Yes.")])
    with pytest.raises(InputError, match="same id as one in") as question:
        project.run("raw")
    assert pasted(question.value, -1) == {"ignore": ["id"]}
    assert pasted(question.value) == {"key_field": "id"}
    configure(project, {"sources.desk.key_field": "id"})
    assert project.run("raw")["assets"]["raw"]["dropped"] == {"replaced": 2}
    assert chosen_in(project) == ["Soon.", "Tomorrow."]
    # A file that arrives later is later, whatever its name.
    write_lines(project.folder / "data" / "fixes.jsonl", [ticket(2, "Today.")])
    project.run("raw")
    assert chosen_in(project) == ["Today.", "Tomorrow."]
    assert len(project.trace(subject="ann")["files"]) == 4  # a replaced record is still theirs


@pytest.mark.guarantee(6)
def test_a_withdrawn_consent_taints_the_model_and_leaves_the_next(new_project):
    rows = [line | {"id": n, "consent": n != 0} for n, line in enumerate(feedback())]
    project = new_project(rows)
    configure(project, {"sources.desk.key_field": "id", "sources.desk.consent_field": "consent"})
    assert project.run()["assets"]["raw"]["dropped"] == {"no_consent": 1}
    assert files_holding(project.folder / ".headwater", "Question 0?") == []

    def tainted():
        models = project.trace(subject="person-3")["models"]
        return [model["tainted"] for model in models if model["asset"] == "reward_model"]

    assert tainted() == [False]
    # The export that withdraws has lost the text, and is overwritten the week after.
    withdrawals = [{"id": n, "who": "person-3", "consent": "no"} for n in range(3, 200, 10)]
    write_lines(project.folder / "data" / "week2.jsonl", withdrawals)
    project.run("raw")
    assert tainted() == [True]
    built = project.run()["assets"]
    assert built["raw"]["dropped"] == {"no_consent": 21, "replaced": 20}
    assert tainted() == [True]  # the new one holds none of their rows
    assert project.status()["models"]["reward_model"]["champion"] == "2"
    write_lines(project.folder / "data" / "week1.jsonl", [r for r in rows if r["id"] % 10 != 3])
    (project.folder / "data" / "week2.jsonl").write_text("")
    project.run("raw")
    assert tainted() == [True]


def test_without_a_key_a_withdrawal_reaches_the_same_row_in_an_earlier_file(new_project):
    rows = [line | {"consent": True} for line in feedback(3)]
    project = configure(new_project(rows), {"sources.desk.consent_field": "consent"})
    write_lines(project.folder / "data" / "week2.jsonl", [rows[0] | {"consent": False}])
    assert project.run("unlearned")["assets"]["unlearned"]["dropped"] == {"consent_withdrawn": 1}


def test_a_rule_uses_a_kept_field_and_one_poor_reply_does_not_cost_its_chat(new_project):
    draft = " ".join(f"word{n}" for n in range(40))
    revised = [turn for n in range(6) for turn in (user(f"Again {n}"), assistant(f"{draft} {n}"))]
    looping = [user("Go on"), assistant("on and " * 40), user("Stop"), assistant("Sorry.")]
    plans = [line | {"meta": {"plan": plan}} for line, plan in zip(feedback(2), "AB", strict=True)]
    project = new_project(
        [*plans, *({"messages": turns, "who": "bo"} for turns in (revised, looping))]
    )
    (project.folder / "rules").mkdir()
    (project.folder / "rules" / "free.sql").write_text(
        "select id from {{ ref('stg_feedback') }} where kept.meta_plan = 'A'"
    )
    filtered = configure(project, {"sources.desk.keep": "meta.plan"}).run("filtered")["assets"][
        "filtered"
    ]
    assert (filtered["dropped"], filtered["changed"]) == (
        {"rule_free": 1},
        {"repetitive_reply_masked": 1},
    )
    rows = project._context().rows("filtered")
    assert rows["kept"].null_count() == 3
    weights = [
        [turn["weight"] for turn in turns] for turns in rows["a"].to_list() if len(turns) == 4
    ]
    assert weights == [[None, 0, None, None]]
