"""One erasure in a project with every asset switched on, and all that must hold after it."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from mlflow.exceptions import MlflowException

from forensics import files_holding
from headwater.assets.graph import graph_for
from headwater.hashing import digest_file
from headwater.orchestration import HeadwaterError, InputError, Project
from headwater.settings.loading import load_settings, table_of
from headwater.settings.methods import installed_methods
from headwater.settings.schema import Settings
from headwater.storage.store import Store
from support import (
    DATA_ASSETS,
    EVALUATIONS,
    aliases,
    client,
    configure,
    feedback,
    headwater,
    installed_only,
    read_lines,
    row,
    versions,
    write_lines,
)

MARKER, LEAVER = "zqxplumbago", "wren-the-leaver"
EVERYWHERE = f"*:{LEAVER}"  # they are an author and an annotator, and are in two sources
AUXILIARY_MODELS = ["agent_policy", "control_policy", "fair_reward", "federated_reward"]
MODELS = ["reward_model", "policy", *(m for m in AUXILIARY_MODELS if m in installed_methods())]
# This method keeps no copy of its groups, so it needs the source files to be rebuilt.
READS_FILES = ["fair_reward"] if "fair_reward" in installed_methods() else []
REPRODUCED = [*DATA_ASSETS, *MODELS]
EVERYTHING = {
    "sources.desk.annotator_field": "judge",
    "policy.shards": 2,
    "policy.layers": 1,
    "policy.max_pairs": 24,
    "policy.max_new_tokens": 6,
    "reward_model.shards": 2,
    "evaluation.prompts": 40,
    "recipe_comparison.prompts": 4,
    "checks.min_test_pairs": 10,
    "preference_features": {"features": 4, "active": 1, "steps": 50, "min_match": 0},
    "relabel": {"votes": "weighted", "likely_errors": "flip"},
    "relabel.rules.kind": {"description": 'says "gladly"', "prefer": "with"},
    "reward_model.per_annotator": True,
    "allocation": {"budget": 1},
    "data_map": {"points": 40},
    **{name: table | {"models": "candidate"} for name, table in EVALUATIONS.items()},
    "unlearned_policy": {"steps": 2},
    "forgetting": {"max_items": 99},
    "worst_case": {"model": "unlearned_policy"},
    "agent_policy": {
        "environment": "world.py:World",
        "max_new_tokens": 2,
        "explored": 2,
        "rollouts": 1,
    },
    "control_policy": {"environment": "Pendulum-v1", "sources": "robot", "steps": 40, "warm_up": 20}
    | {"test_episodes": 1, "width": 8},
    "fair_reward": {"sensitive": "group", "penalties": [1], "sweeps": 20},
    "federated_reward": {"sites": {"desk": {"source": "desk"}}, "min_sites": 1, "rounds": 2},
    "elicitation": {},
    "deployment": {},
    "sources.robot": {"path": "data/robot.ndjson", "subject_field": "who"},
}


def history():
    """Return other people's rows, and the leaver's."""
    others = [
        pair | {"judge": None, "time": "2026-02-01", "segment": "xy"[n % 2]}
        for n, pair in enumerate(feedback(100))
    ]
    leaver_rows = [
        row(f"{MARKER} {n}?", f"Gladly, {MARKER}.", f"No. Stop asking {n}!", who=LEAVER)
        for n in range(16)
    ]
    for pair in others[:8]:
        leaver_rows.append(
            pair | {"who": LEAVER, "time": "2026-01-01"}
        )  # older, so it is the survivor
    for pair in others[8:16]:
        leaver_rows.append(
            pair | {"judge": LEAVER, "chosen": pair["rejected"], "rejected": pair["chosen"]}
        )
    for n, pair in enumerate([*others[50:], *leaver_rows[:16]]):  # votes between named systems
        pair |= {
            "response_a": pair.pop("chosen"),
            "response_b": pair.pop("rejected"),
            "winner": "a",
        }
        pair |= {"model_a": "one", "model_b": f"other-{n % 2}"}
    for n, pair in enumerate(others):
        pair["group"] = n % 3 == 0
    steps = [{"action": "Gladly", "observation": MARKER}, {"action": MARKER, "observation": "Fine"}]
    leaver_rows += [{"task": f"Do {MARKER} {n}", "steps": steps, "who": LEAVER} for n in range(2)]
    others += [{"task": f"Do job {n}", "steps": [{"action": f"Gladly {n}"}]} for n in range(4)]
    return others, leaver_rows


def with_everything(project, people):
    """Switch every asset on, and log a short episode of Pendulum for each of `people`."""
    steps = [{"action": [1], "observation": [1, 0, 0], "reward": -1}]
    logs = [
        {"initial_observation": [0, 1, n], "steps": steps, "who": who} for n, who in people.items()
    ]
    write_lines(project.folder / "data" / "robot.ndjson", logs)
    (project.folder / "world.py").write_text(
        "class World:\n    def step(self, task, actions):\n        return task, 0, True\n"
    )
    tiny = load_settings(project.folder).policy.model
    return configure(project, installed_only(EVERYTHING | {"agent_policy.model": tiny}))


@pytest.fixture(scope="module")
def erased(new_project, tmp_path_factory):
    others, leaver_rows = history()
    project = with_everything(new_project(others + leaver_rows), {1: "person-1", 2: LEAVER})
    project.run()
    project.export("relabelled", project.folder / "earlier.jsonl")
    project.export("policy", project.folder / "earlier")
    backup = Project(shutil.copytree(project.folder, tmp_path_factory.mktemp("backup") / "copy"))
    trace = project.trace(subject=EVERYWHERE, export=project.folder / "access.jsonl")
    shutil.move(project.folder / "data", project.folder / "elsewhere")

    def fail_after_a_few(store, *key, deleted=[], delete=Store.delete):  # noqa: B006
        deleted.append(delete(store, *key))
        if len(deleted) == 3:
            raise OSError(5, "Input/output error")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "delete", fail_after_a_few)
        with pytest.raises(HeadwaterError, match="takes it up again"):
            project.erase(subject=EVERYWHERE)
    midway = project.verify()
    receipt = project.erase()
    shutil.move(project.folder / "elsewhere", project.folder / "data")
    project.run()  # rebuilds `READS_FILES`
    return SimpleNamespace(**locals())


@pytest.mark.guarantee(7)
def test_every_optional_asset_is_on_here(erased):
    """An asset that is added later must be switched on above, to be searched with the rest."""
    settings = load_settings(erased.project.folder)
    switches = [n for n, f in Settings.model_fields.items() if table_of(f) and f.default is None]
    assert switches
    assert all(getattr(settings, name) for name in set(switches) - {"storage", "tracking"})
    assert settings.methods.keys() == installed_methods().keys()
    assert all(versions(erased.backup)[name] for name in graph_for(settings))


@pytest.mark.guarantee(6)
def test_the_trace_leads_from_a_person_to_the_aliases(erased):
    trace, before = erased.trace, versions(erased.backup)
    assert (len(trace["rows"]), trace["roles"]) == (35, {"annotator": 8, "author": 27})
    reached = [*trace["datasets"], *trace["models"], *trace["reports"]]
    for name in (
        "release",
        "deployment",
        "allocation",
        "unlearned_policy",
        "worst_case",
        "elicitation",
    ):
        before.pop(name, None)  # these hold only sums, or are idle
    assert {held["asset"]: held["version"] for held in reached} == before
    assert {held["asset"]: held for held in reached}["reward_model"]["registered"] == [
        {"name": "tiny-reward", "version": "1", "aliases": ["candidate", "champion"]}
    ]
    assert [file["lines"] for file in trace["files"]] == ["105-138", "2"]
    exported = read_lines(erased.project.folder / "access.jsonl")
    written = [r.get("prompt") or r["task"] for r in erased.leaver_rows if r["who"] == LEAVER]
    conversations = [r.get("prompt") or r.get("messages") for r in exported]
    assert sorted(turns[0]["content"] for turns in conversations if turns) == sorted(
        ["[0, 1, 2]", *written]
    )
    assert conversations.count(None) == 8  # of what they judged, they get their label alone


@pytest.mark.guarantee(6)
def test_the_trace_leads_from_a_model_to_its_people(erased):
    before, after = (p.trace(model="tiny-reward@champion") for p in (erased.backup, erased.project))
    assert (len(before["people"]), len(after["people"])) == (11, 10)
    assert before["models"][0]["via"]["relabelled_by"] > 0
    assert [(s["name"], s["licence"]) for s in after["sources"]] == [("desk", None)]
    assert erased.project.trace(model=before["models"][0]["version"])["models"][0]["tainted"]


@pytest.mark.guarantee(2, 7)
def test_the_project_is_as_if_they_had_never_been_there(erased, new_project):
    fresh = with_everything(
        new_project(erased.others[::-1], key_of=erased.project), {1: "person-1"}
    )
    fresh.run(*REPRODUCED)
    before, after, expected = map(versions, (erased.backup, erased.project, fresh))
    for name in REPRODUCED:
        assert before[name] != after[name] == expected[name]


@pytest.mark.guarantee(7)
def test_their_text_and_their_name_are_nowhere(erased):
    before = files_holding(erased.backup.folder / ".headwater", MARKER)
    assert {path.split("/")[1] for path in before} == {"documents", "rows", "snapshots"}
    for text in (MARKER, LEAVER):
        assert files_holding(erased.project.folder / ".headwater", text) == []
    trace = erased.project.trace(subject=EVERYWHERE)
    assert (trace["rows"], trace["datasets"], trace["models"]) == ([], [], [])


@pytest.mark.guarantee(7)
def test_the_old_weights_are_in_neither_the_store_nor_mlflow(erased):
    def weights(project):
        files = (project.folder / ".headwater").rglob("*.safetensors")
        return [sha256 for sha256 in map(digest_file, files) if sha256 not in untouched]

    untouched = set()
    if "elicitation" in installed_methods():  # its scorer learns from no rows
        scorer = Path(erased.backup.show("elicitation")["path"], "scorer.safetensors")
        untouched.add(digest_file(scorer))
    # Each model is in the store and in the registry, and some have shards too.
    assert len(weights(erased.backup)) > 2 * len(MODELS)
    assert set(weights(erased.backup)).isdisjoint(weights(erased.project))
    with pytest.raises(MlflowException):
        client(erased.project).get_model_version("tiny-policy", "1")
    assert aliases(erased.project, "tiny-reward") == {"candidate": 2, "champion": 2}
    before = erased.backup.show("policy")
    run = client(erased.project).get_run(before["mlflow_run_id"])
    assert run.data.tags["headwater.purged"] == "true"
    assert run.data.metrics["examples"] == before["metrics"]["examples"] > 24
    with pytest.raises(InputError, match="deleted by an erasure"):
        erased.project.chat("1")


@pytest.mark.guarantee(10)
def test_the_receipt_covers_both_halves_and_verifies_elsewhere(erased, tmp_path):
    assert not erased.midway["ok"]
    receipt = json.loads(Path(erased.receipt["receipt"]).read_text())
    for section in ("datasets", "models", "reports"):
        assert {build["version"] for build in receipt["removed"][section]} >= {
            build["version"] for build in erased.trace[section]
        }
    assert list(receipt["not_rebuilt"]) == READS_FILES
    beyond = receipt["beyond_reach"]
    assert [Path(e["path"]).name for e in beyond["exports"]] == [
        "access.jsonl",
        "earlier",
        "earlier.jsonl",
    ]
    assert [file["path"] for file in beyond["source_files"]] == [
        "data/week1.jsonl",
        "data/robot.ndjson",
    ]

    # Check the signature as the manual describes, without Headwater.
    signature = receipt.pop("signature")
    Ed25519PublicKey.from_public_bytes(bytes.fromhex(signature["public_key"])).verify(
        bytes.fromhex(signature["value"]),
        json.dumps(receipt, sort_keys=True, separators=(",", ":")).encode(),
    )
    ledger = read_lines(erased.project.folder / ".headwater" / "ledger.jsonl")
    assert ledger[receipt["ledger"]["entries"] - 1]["hash"] == receipt["ledger"]["head"]
    for rows, status in [(35, 0), (36, 1)]:
        copy = write_lines(tmp_path / "r.json", [receipt | {"rows": rows, "signature": signature}])
        assert headwater("verify", "--receipt", copy, cwd=tmp_path).returncode == status
    assert not Project().verify(receipt=erased.receipt["receipt"], public_key="00" * 32)["ok"]


@pytest.mark.guarantee(7)
def test_yesterday_s_file_does_not_bring_them_back(erased, tmp_path):
    project = Project(shutil.copytree(erased.project.folder, tmp_path / "copy", symlinks=True))
    assert project.run()["recomputed"] == []
    write_lines(project.folder / "data" / "week1.jsonl", erased.leaver_rows + erased.others)
    result = project.run()
    assert result["recomputed"] == (["raw", *READS_FILES, "evaluation"] if READS_FILES else ["raw"])
    assert result["assets"]["raw"]["dropped"] == {"suppressed": 35}
    assert files_holding(project.folder / ".headwater", MARKER) == []
    assert project.erase(subject=EVERYWHERE)["receipt"].endswith(
        f"{erased.receipt['id']}/receipt.json"
    )


@pytest.mark.guarantee(10)
def test_verify_finds_what_comes_back_from_a_backup_and_erase_removes_it(erased, tmp_path):
    project = Project(shutil.copytree(erased.project.folder, tmp_path / "copy"))
    assert project.verify()["ok"]
    for folder in ("store/rows", "store/snapshots", "artifacts"):
        old, new = (copy.folder / ".headwater" / folder for copy in (erased.backup, project))
        shutil.copytree(old, new, dirs_exist_ok=True)
    problems = " ".join(project.verify()["problems"])
    assert all(path in problems for path in ("/rows/", "/snapshots/", "/tiny-policy "))
    project.erase(subject=EVERYWHERE)
    assert project.verify()["ok"]
    assert files_holding(project.folder / ".headwater", MARKER) == []


@pytest.mark.guarantee(6)
def test_a_model_tuned_from_an_export_inherits_its_rows(erased, tmp_path):
    project = Project(shutil.copytree(erased.backup.folder, tmp_path / "copy"))
    overrides = {"policy.model": "./earlier", "policy.max_pairs": 2}
    project.run("policy", overrides=overrides)
    [*_, child] = project.trace(subject=EVERYWHERE)["models"]
    assert (child["current"], child["via"]["parent"] > 0) == (True, True)
    project.open_request(subject=EVERYWHERE)
    with pytest.raises(InputError, match="is an export of policy"):
        project.run("policy", overrides=overrides)
