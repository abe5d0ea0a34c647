"""Run the recipes and reward models other than the defaults, from a file to the registry."""

import json
import tomllib
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from headwater.assets.inputs.checkpoints import scorer_of
from headwater.orchestration import CheckError, InputError
from headwater.settings.loading import load_settings
from support import (
    ROOT,
    assistant,
    client,
    feedback,
    headwater,
    installed_only,
    pair,
    served,
    served_reply,
    user,
    write_lines,
)

SHORT = {"policy.max_pairs": 8, "policy.max_new_tokens": 6}


@pytest.mark.guarantee(6, 12)
def test_a_chain_with_a_tuned_reward_model_inherits_its_rows(project):
    overrides = SHORT | {
        "policy.recipe": ["sft", "online_dpo", "ppo"],
        "policy.weights": "all",
        "reward_model.kind": "transformer",
        "reward_model.learning_rate": 0.01,
        "reward_model.batch_size": 16,
    }
    assets = project.run(overrides=overrides)["assets"]
    assert assets["evaluation"]["metrics"]["reward_model.accuracy"] > 0.9
    assert assets["policy"]["inputs"]["reward_model"] == assets["reward_model"]["version"]
    context = project._context(overrides)
    policy, reward = (
        context.table(context.current(n), "consumed") for n in ("policy", "reward_model")
    )
    assert set(policy["id"]) == set(reward["id"]) > set(policy.filter(via="trained")["id"])
    assert not list((context.workspace.store.root / "unfinished").rglob("*.safetensors"))

    [expected] = scorer_of(context, context.current("reward_model"))([pair("Hi", "Gladly", "No.")])
    scores = served(project, "tiny-reward").predict({"prompt": "Hi", "response": ["Gladly", "No."]})
    assert scores == pytest.approx(expected, abs=1e-4)
    reply = "".join(project.chat("candidate", max_tokens=5)([user("Hi")]))
    assert served_reply(project, "Hi", 5) == reply


@pytest.mark.slow
def test_complaints_alone_reach_the_registry(new_project):
    chats = [
        {
            "messages": [
                user(f"Question {n}?"),
                assistant(f"Stop asking {n}!"),
                user("That is wrong."),
                assistant(f"Gladly {n}"),
            ],
            "who": n,
        }
        for n in range(40)
    ]
    overrides = SHORT | {"policy.recipe": "drift", "reward_model.kind": "none"}
    assets = new_project(chats).run(overrides=overrides)["assets"]
    assert list(assets["release"]["models"]) == ["policy"]
    assert (assets["policy"]["rows"], assets["policy"]["metrics"]["examples"]) == (8, 16)
    assert (
        assets["evaluation"]["metrics"]["policy.pairs"] == assets["policy"]["dropped"]["held_out"]
    )


@pytest.mark.slow
def test_routed_experts_learn_from_a_function_and_are_judged_by_it(project, tmp_path):
    (project.folder / "mine.py").write_text(
        "def letters(prompt, reply, answer):\n    return sum(map(str.islower, reply))\n"
    )
    overrides = SHORT | {"policy.recipe": "grpo", "policy.reward": "mine.py:letters"}
    overrides |= {"policy.routing_reward": "smooth", "policy.regularizer": "wasserstein"}
    assets = project.run(overrides=overrides | {"policy.max_pairs": 32})["assets"]
    metrics = assets["evaluation"]["metrics"]
    assert metrics["policy.reward_over_base_low"] > 0
    [*_, quality] = (
        c for c in assets["release"]["models"]["policy"]["conditions"] if c["name"] == "reward"
    )
    assert f"champion is {metrics['policy.reward_over_champion']:.3f}" in quality["finding"]
    for chart in ("reward", "divergence", "entropy", "length", "routing_entropy", "load.expert_4"):
        assert (
            len(client(project).get_metric_history(assets["policy"]["mlflow_run_id"], chart)) == 8
        )
    assert len(project.trace(model="candidate")["rows"]) == 32
    reply = "".join(project.chat("candidate", max_tokens=5)([user("Hi")]))
    assert served_reply(project, "Hi", 5) == reply
    with pytest.raises(InputError, match="do not merge"):
        project.export("policy@candidate", tmp_path / "merged")


@pytest.mark.slow
def test_text_that_degenerates_is_held_though_it_wins_on_pairs(project):
    result = project.run(overrides={"policy.epochs": 2, "gate.max_divergence": 0.01})
    assert result["assets"]["evaluation"]["metrics"]["policy.accuracy"] > 0.9
    release = result["assets"]["release"]["models"]["policy"]
    assert (release["outcome"], release["champion"]) == ("held", "1")
    assert "drift from its base model" in release["reason"]
    report = Path(result["assets"]["evaluation"]["report"]).read_text()
    assert "Champion" in report.partition("The answers")[2]
    assert "Question" in report


def test_the_adapter_the_merged_export_and_chat_agree(project, models, tmp_path):
    project.export("policy", tmp_path / "merged")
    adapted = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(models / "chat"), project.show("policy")["path"]
    )
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "merged")
    ids = torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-4, rtol=1e-4)
    process = headwater(
        "-C", project.folder, "chat", "--json", "--max-tokens", "5", input="Hi\n\nMore\n"
    )
    first, _ = map(json.loads, process.stdout.splitlines())
    assert first["reply"] == served_reply(project, "Hi", 5)
    project.open_request(source="desk")
    with pytest.raises(CheckError, match="Refusing to export policy"):
        project.export("policy", tmp_path / "again")


@pytest.mark.slow
def test_the_search_runs_in_the_graph_and_lineage_holds_no_listed_name(new_project, models):
    rows = [
        row | {"prompt": f"Kestrel, an Irish nurse asks {n}"} for n, row in enumerate(feedback(6))
    ]
    project = new_project(rows)
    with (project.folder / "headwater.toml").open("a") as file:
        file.write(f"[minimize.search]\nmodel = '{models / 'chat'}'\ntolerance = 99\n")
    path = project.folder / "headwater.toml"
    path.write_text(path.read_text().replace("[minimize]\n", "[minimize]\ndeny = 'kestrel'\n"))
    [searched, _] = project.run("minimized")["assets"]["minimized"]["disclosure"]
    assert (searched["calls"], searched["types"]["JOB_TITLE"]) == (6, {"redact": 6})
    home = project.folder / ".headwater"
    outside = [p for p in home.rglob("*") if p.is_file() and not p.is_relative_to(home / "store")]
    assert not [path for path in outside if b"kestrel" in path.read_bytes().lower()]


def test_scan_gives_a_line_per_row_in_code_points(tmp_path):
    rows = [
        {"text": "🙂 é d@corp.io on Monday"},
        "{broken",
        {"text": [user("call +12025550143")]},
        {},
    ]
    path, rules = write_lines(tmp_path / "rows.jsonl", rows), "--set=minimize.detector=rules"
    process = headwater(
        "scan", path, "--field", "Text", "--all-types", "--json", rules, cwd=tmp_path
    )
    lines = list(map(json.loads, process.stdout.splitlines()))
    assert [[(s["start"], s["end"], s["type"]) for s in line["spans"]] for line in lines] == [
        [(4, 13, "EMAIL"), (17, 23, "DATE")], [], [(5, 17, "PHONE")], [],
    ]  # fmt: skip
    assert ("problem" in lines[1], lines[2]["spans"][0]["path"]) == (True, "0.content")
    assert list(tmp_path.iterdir()) == [path]
    assert "has the field 'txt'" in headwater("scan", path, "--field", "txt", rules).stderr


def test_scan_scores_the_detector_on_a_marked_spreadsheet(tmp_path):
    path = tmp_path / "marked.csv"
    path.write_text(
        "text,remove,keep\n"
        'Mail d@corp.io or Dana about order 5521,"d@corp.io\nDana",5521\n'
        'Mail help@corp.io,a typo,"[""help@corp.io""]"\n'
    )
    rules = "--set=minimize.detector=rules"
    lines = headwater("scan", path, "--field", "text", rules, cwd=tmp_path).stdout.splitlines()
    assert [" ".join(line.split()[1:]) for line in lines if ":" not in line[:6]][:3] == [
        "missed Dana", "not in the text a typo", "wrongly changed help@corp.io",
    ]  # fmt: skip
    assert lines[-2:] == [
        "Removed 1 of the 2 values to remove (50.0%).",
        "Kept 1 of the 2 values to keep (50.0%).",
    ]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*/headwater.toml")), ids=str)
def test_an_example_s_settings_are_valid_and_its_files_exist(example):
    name = example.parent.name  # a method's example is named after its table
    if name in tomllib.loads(example.read_text()) and not installed_only({name: {}}):
        pytest.skip(f"the method {name} is not installed")
    for source in load_settings(example.parent).sources.values():
        assert all((example.parent / path).exists() for path in source.path)
