"""Policies from another trainer: through `policy.trainer`, and through `export` and `import`."""

import json
import shutil
import sys
from types import SimpleNamespace

import dagster as dg
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from forensics import weights_in
from headwater.models.hub import ModelFiles
from headwater.models.importing import copy_checkpoint, loaded_weights
from headwater.models.tuning import load_checkpoint
from headwater.models.weights import version_of_weights
from headwater.orchestration import CheckError, InputError, Project
from support import (
    client,
    configure,
    feedback,
    headwater_here,
    read_lines,
    tiny_model,
    tiny_tokenizer,
    write_lines,
)

CPU = torch.device("cpu")
# It shrinks a good adapter by an amount that depends on its rows, and notes what it was given.
TRAINER = """
import json, os, shutil, sys
from pathlib import Path
from safetensors.numpy import load_file, save_file

pairs = Path("input/pairs.jsonl").read_text().splitlines()
print(pairs[0])
Path("cache.txt").write_text(pairs[0])
with Path("notes/given.jsonl").open("a") as notes:
    given = {"ids": [json.loads(pair)["id"] for pair in pairs], "arguments": sys.argv[1:]}
    print(json.dumps(given | {"environment": list(os.environ)}), file=notes)
assert Path("input/base/config.json").exists() and not Path("fail").exists()
shutil.copy("good/adapter_config.json", "output")
tensors = load_file("good/adapter_model.safetensors")
scale = 1 - len(pairs) / 1e4
save_file({k: v * scale for k, v in tensors.items()}, "output/adapter_model.safetensors")
"""


def copy_of(project, folder):
    return Project(shutil.copytree(project.folder, folder))


def adapter_like(project, folder, scale):
    """Stand in for an outside trainer, by scaling the adapter that the project trained."""
    shutil.copytree(project.show("policy")["path"], folder)
    weights = folder / "adapter_model.safetensors"
    save_file({name: tensor * scale for name, tensor in load_file(weights).items()}, weights)
    return folder


def with_trainer(project):
    adapter_like(project, project.folder / "good", 1)
    (project.folder / "notes").mkdir()
    (project.folder / "train.py").write_text(TRAINER)
    return configure(project, {"policy.trainer": [sys.executable, "train.py", "$HOME; *"]})


def train_ids(project, path):
    project.export("relabelled", path, force=True)
    return {row["id"] for row in read_lines(path) if row["split"] == "train"}


@pytest.mark.guarantee(6, 7, 10)
def test_a_command_s_model_is_promoted_traced_and_retrained(project, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWATER_CONSOLE_TOKEN", "secret")
    configure(with_trainer(project), {"reward_model.kind": "none"})
    planned, result = project.plan()["policy"], project.run()
    [given], policy = (
        read_lines(project.folder / "notes" / "given.jsonl"),
        result["assets"]["policy"],
    )
    assert not result["held"]
    assert set(given["ids"]) == train_ids(project, tmp_path / "all.jsonl")
    assert set(given["ids"]) == set(project.trace(model="policy@champion")["rows"])
    assert planned == {name: policy["metrics"][name] for name in ("examples", "tokens")}
    assert given["arguments"] == ["$HOME; *"]
    assert "HEADWATER_CONSOLE_TOKEN" not in given["environment"]
    assert not list(project.folder.rglob("cache.txt")) + list(project.folder.rglob("trainer.log"))
    assert project.run()["recomputed"] == []

    theirs, tainted = (
        project.trace(subject="person-3")["rows"],
        weights_in(project.folder / ".headwater"),
    )
    receipt = project.erase(subject="person-3")
    _, again = read_lines(project.folder / "notes" / "given.jsonl")
    assert set(again["ids"]) == set(given["ids"]) - set(theirs) != set(given["ids"])
    [model] = (model for model in receipt["models"] if model["asset"] == "policy")
    assert (model["state"], model["guarantee"]) == ("retrained", "same rows")
    assert model["release"]["champion"] == model["release"]["candidate"]
    assert receipt["beyond_reach"]["trainers"] == [f"{sys.executable} train.py $HOME; *"]
    assert not tainted & weights_in(project.folder / ".headwater")

    (project.folder / "train.py").write_text(f"{TRAINER}# edited")
    assert project.status()["assets"]["policy"]["reason"] == "changed: trainer_files"


def test_a_failing_trainer_s_output_stays_in_the_store(project):
    (with_trainer(project).folder / "fail").touch()
    with pytest.raises(InputError, match="ended with status 1") as failure:
        project.run("policy")
    [printed] = (project.folder / ".headwater" / "store").rglob("trainer.log")
    assert str(printed) in str(failure.value)
    assert "Gladly" in printed.read_text()
    assert "Gladly" not in str(failure.value)
    with pytest.raises(InputError, match="write each argument apart"):
        project.run("policy", overrides={"policy.trainer": ["python train.py"]})
    with pytest.raises(InputError, match="own training"):
        project.sweep({"policy.epochs": [1, 2]})


@pytest.fixture(scope="module")
def erased(released, tmp_path_factory):
    """A project whose imported, deployed champion an erasure has reached."""
    outside = tmp_path_factory.mktemp("outside")
    project = configure(copy_of(released, outside / "project"), {"deployment": {}})
    project.export("relabelled", export := outside / "train.jsonl", split="train")
    model = adapter_like(released, outside / "model", 0.99)
    # The rows that it learned from are gone from the files before it is imported.
    rows = [row for row in feedback() if row["who"] != "person-3"]
    write_lines(project.folder / "data" / "week1.jsonl", rows)
    done = headwater_here("-C", project.folder, "import", model, "--trained-on", export, "--json")
    version, run = json.loads(done.stdout)["version"], project.run()
    trace, receipt = project.trace(subject="person-3"), project.erase(subject="person-3")
    return SimpleNamespace(**locals())


@pytest.mark.guarantee(6, 10)
def test_an_erasure_deletes_an_import_and_names_its_original(erased):
    project, receipt = erased.project, erased.receipt
    assert (erased.run["assets"]["policy"]["version"], erased.run["held"]) == (
        erased.version,
        False,
    )
    assert erased.version in [model["version"] for model in erased.trace["models"]]
    assert not weights_in(erased.model) & weights_in(project.folder)
    assert [m["path"] for m in receipt["beyond_reach"]["imported_models"]] == [str(erased.model)]
    clean, before = (
        {r["id"] for r in read_lines(project.folder / path)}
        for path in (receipt["clean_export"], erased.export)
    )
    assert clean == before - set(erased.trace["rows"]) != before
    status = project.status()
    champions = {name: bool(model["champion"]) for name, model in status["models"].items()}
    assert champions == {"policy": False, "reward_model": True}
    assert [path.name for path in (project.folder / "deployment").iterdir()] == [".gitignore"]
    assert status["assets"]["policy"]["state"] == "blocked"
    [request] = project.requests()
    assert (request["state"], status["open_requests"]) == ("open", [request["id"]])
    assert project.verify()["ok"]


@pytest.mark.guarantee(7)
def test_only_a_clean_import_or_the_user_s_word_closes_the_request(erased, released, tmp_path):
    project, clean = copy_of(erased.project, tmp_path / "copy"), erased.receipt["clean_export"]
    model = adapter_like(released, tmp_path / "model", 0.98)
    with pytest.raises(InputError, match="holds rows that may no longer be used"):
        project.import_policy(model, trained_on=erased.export)
    with pytest.raises(InputError, match="the very weights"):
        project.import_policy(erased.model, trained_on=clean)
    [request] = project.requests()
    attested = copy_of(project, tmp_path / "attested").attest(request["id"], reason="deleted")
    assert (request["state"], attested["state"]) == ("open", "erased")
    assert attested["attested"]["note"] == "deleted"
    project.import_policy(model, trained_on=clean)
    assert project.requests()[0]["state"] == "erased"
    with pytest.raises(InputError, match="nothing to attest"):
        project.attest(request["id"])


def test_a_restriction_takes_an_import_down_while_the_others_are_retrained(project, tmp_path):
    project.export("relabelled", export := tmp_path / "train.jsonl", split="train")
    project.import_policy(adapter_like(project, tmp_path / "model", 0.99), trained_on=export)
    project.open_request(subject="person-3", restrict=True)
    with pytest.raises(InputError, match="import --stop"):
        project.run("policy")
    definitions = project.definitions()
    launch = definitions.resolve_sensor_def("requests")(dg.build_sensor_context())
    job = definitions.resolve_job_def(launch.job_name)
    configure(project, {"schedule.settle_seconds": 0})
    assert job.execute_in_process(launch.run_config, asset_selection=launch.asset_selection).success
    models = project.status()["models"]
    assert (models["policy"]["champion"], models["reward_model"]["champion"]) == (None, "2")
    result = project.run()
    assert (result["held"], result["recomputed"]) == (True, [])


def test_a_model_is_not_judged_on_rows_that_its_export_held(project, tmp_path):
    trained = project.show("policy")["version"]
    project.export("relabelled", export := tmp_path / "all.jsonl")
    model = adapter_like(project, tmp_path / "model", 0.99)
    edited = write_lines(tmp_path / "edited.jsonl", read_lines(export)[1:])
    with pytest.raises(InputError, match="its rows are not known"):
        project.import_policy(model, trained_on=edited)
    config = (model / "adapter_config.json").read_text()
    other = json.loads(config) | {"base_model_name_or_path": "someone/other-model"}
    (model / "adapter_config.json").write_text(json.dumps(other))
    with pytest.raises(InputError, match="trained from someone/other-model"):
        project.import_policy(model, trained_on=export)
    (model / "adapter_config.json").write_text(config)

    export.unlink()  # the ledger knows what was written there
    project.import_policy(model, trained_on=export)
    result = project.run()
    assert result["held"]
    assert result["assets"]["evaluation"]["metrics"]["policy.pairs"] == 0
    project.stop_importing()
    assert project.run("policy")["assets"]["policy"]["version"] == trained


def test_any_clean_registered_model_is_exported(project, tmp_path):
    import mlflow

    client(project).set_registered_model_alias("tiny-reward", "production", "1")
    done = headwater_here(
        "-C", project.folder, "export", "tiny-reward@production", tmp_path / "reward", "--json"
    )
    assert json.loads(done.stdout)["version"] == project.show("reward_model")["version"]
    replies = {"prompt": "Question 1?", "response": ["Gladly, here is 1.", "No. Stop asking 1!"]}
    good, bad = mlflow.pyfunc.load_model(str(tmp_path / "reward")).predict(replies)
    assert good > bad
    project.open_request(subject="person-3")
    with pytest.raises(CheckError, match="may no longer be used"):
        project.export("reward_model@champion", tmp_path / "tainted")


@pytest.fixture
def take_in(models, tmp_path):
    """Copy the checkpoint in tmp_path/theirs as an import does."""
    base = ModelFiles("policy.model", str(models / "chat"), None, models / "chat")

    def copy(name="ours"):
        (target := tmp_path / name).mkdir()
        copy_checkpoint(ModelFiles("It", "it", None, tmp_path / "theirs"), base, target)
        return base, target

    return copy


@pytest.mark.parametrize(
    "options",
    [
        {"use_dora": True},
        {"use_rslora": True, "lora_dropout": 0.5},
        {"modules_to_save": ["lm_head"]},
        None,
    ],
    ids=["DoRA", "rsLoRA", "a whole head", "a whole model"],
)
def test_a_checkpoint_computes_what_it_did_for_its_trainer(take_in, tmp_path, options):
    model = tiny_model()
    if options:
        model = get_peft_model(model, LoraConfig(target_modules="all-linear", **options)).eval()
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight) * weight.requires_grad
    model.save_pretrained(tmp_path / "theirs")
    (tmp_path / "theirs" / "training_args.bin").write_text("a pickle")
    base, target = take_in()
    tokens, loaded = (
        torch.arange(9)[None],
        load_checkpoint(base, target, "AutoModelForCausalLM", CPU),
    )
    assert isinstance(loaded, PeftModel) == bool(options)
    torch.testing.assert_close(loaded(tokens).logits, model(tokens).logits, atol=1e-4, rtol=1e-4)
    assert {path.suffix for path in target.iterdir()} == {".json", ".safetensors"}


def test_an_adapter_s_scale_is_part_of_its_version(take_in, tmp_path):
    versions = set()
    for alpha in (8, 16):
        config = LoraConfig(target_modules="all-linear", lora_alpha=alpha)
        get_peft_model(tiny_model(), config).save_pretrained(tmp_path / "theirs")
        versions.add(version_of_weights(loaded_weights(*take_in(str(alpha)), CPU)))
    assert len(versions) == 2


@pytest.mark.parametrize("fault", ["pickled", "hidden_size", "chat template", "does not load"])
def test_a_checkpoint_that_would_be_misjudged_is_refused(take_in, tmp_path, fault):
    folder, tokenizer = tmp_path / "theirs", tiny_tokenizer()
    model = tiny_model(hidden_size=16 if fault in ("hidden_size", "does not load") else 32)
    if fault == "does not load":
        model = get_peft_model(model, LoraConfig(target_modules="all-linear"))
    model.save_pretrained(folder)
    if fault == "pickled":
        (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    if fault == "chat template":
        tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    tokenizer.save_pretrained(folder)
    with pytest.raises(InputError, match=fault):
        loaded_weights(*take_in(), CPU)
