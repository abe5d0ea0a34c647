"""An upgrade reruns only what it changes."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from forensics import stored
from headwater.orchestration import InputError
from headwater.settings.methods import installed_methods
from headwater.settings.minimize import DIRECT_TYPES
from stored.pins import PINS, every_method_project, forgotten_bumps, measure
from support import DATA_ASSETS, ROOT, client, configure, versions

# Their indexes of people gained a column, they drop more rows, or they depend on such a step.
CHANGED_SINCE = {"raw", "unlearned", "elicitation", "federated_reward", "evaluation", "release"}
CHANGED_SINCE |= {"filtered", "minimized", "allocation"}
# They render chats, ask a language model, or depend on a step that does.
CHANGED_SINCE |= {"policy", "agent_policy", "unlearned_policy", "forgetting", "worst_case"}
CHANGED_SINCE |= {"color_naming", "concept_structure", "incoherence", "leaderboard"}
CHANGED_SINCE |= {"recipe_comparison", "self_report"}
# It learns from ratings too, and has more features.
CHANGED_SINCE |= {"reward_model"}
# It learns from episodes too.
CHANGED_SINCE |= {"fair_reward"}


@pytest.mark.guarantee(2, 3)
def test_no_output_changes_without_its_step_s_version(tmp_path):
    pinned, measured = json.loads(PINS.read_text()), measure(tmp_path)
    steps = measured["steps"]
    if measured["arithmetic"] != pinned["arithmetic"]:  # weights cannot match on this machine
        steps = {name: steps[name] for name in DATA_ASSETS}
    assert list(forgotten_bumps(pinned["steps"], steps)) == []
    unpinned = [
        name
        for name, pin in steps.items()
        if pin["version"] != pinned["steps"].get(name, {}).get("version")
    ]
    assert installed_methods().keys() <= measured["steps"].keys(), "Add it to ADDED_TABLES."
    assert unpinned == [], "Run `make pins`."


def test_a_changed_output_or_check_needs_a_new_version():
    then = {"version": 1, "inputs": "i", "output": "o", "checks": {"enough": [1, True]}}

    def faults(**now):
        return len(list(forgotten_bumps({"step": then}, {"step": then | now})))

    assert (faults(), faults(output="p"), faults(output="p", version=2)) == (0, 1, 0)
    assert (faults(checks={"enough": [1, False]}), faults(checks={"enough": [2, False]})) == (1, 0)


@pytest.mark.guarantee(3)
def test_what_an_earlier_release_built_is_adopted(tmp_path):
    placeholders = {"minimize.policy": dict.fromkeys(DIRECT_TYPES, "redact")}  # its default
    project = configure(every_method_project(tmp_path), placeholders)
    before = versions(project)
    rerun = set(project.run()["recomputed"])
    assert {"raw", "unlearned"} <= rerun <= CHANGED_SINCE
    after = versions(project)
    assert all(after[name] == before[name] for name in before.keys() - rerun | {*DATA_ASSETS})
    assert {asset["state"] for asset in project.status()["assets"].values()} == {"fresh"}


@pytest.mark.guarantee(3, 7)
def test_an_erasure_reaches_what_removed_methods_built(tmp_path):
    project = every_method_project(tmp_path, methods=[])
    reached = project.trace(subject="*:person-2")
    held = [*reached["models"], *reached["reports"]]
    assert {"control_policy", "fair_reward", "federated_reward", "data_map"} <= {
        holding["asset"] for holding in held
    }
    assert stored(project, "Stop asking 12!", "Question 12?")

    receipt = project.erase(subject="*:person-2")
    assert not any(list(project.folder.glob(f".headwater/store/*/{h['version']}")) for h in held)
    assert stored(project, "Stop asking 12!", "Question 12?") == []
    registered = {version.name for version in client(project).search_model_versions()}
    assert registered == {"tiny-agent", "tiny-policy", "tiny-reward", "tiny-utility"}
    [policy] = (model for model in receipt["models"] if model["asset"] == "policy")
    assert (
        policy["tokens_retrained"] == policy["tokens_total"] > 0
    )  # no shard of older code is kept
    assert project.verify()["problems"] == []
    assert project.audit(tmp_path / "pack")["problems"] == []

    with pytest.raises(InputError, match="install it or remove the table"):
        configure(project, {"uninstalled.depth": 1}).status()


@pytest.mark.guarantee(3)
def test_a_comment_in_every_source_file_makes_nothing_stale(released, tmp_path):
    package = shutil.copytree(ROOT / "core", tmp_path / "headwater")
    for folder in [
        "assets",
        "audit",
        "checks",
        "curation",
        "dbt_project",
        "methods",
        "models",
        "orchestration",
    ]:
        shutil.copytree(ROOT / folder, package / folder)
    comments = {".py": "# {}", ".yml": "# {}", ".sql": "-- {}", ".jinja": "{{# {} #}}"}
    for path in package.rglob("*"):
        if path.suffix in comments:
            path.write_text(f"{path.read_text()}\n{comments[path.suffix].format('A comment.')}\n")
    script = (
        "import sys, headwater.orchestration as api; assets = api.Project(sys.argv[1]).status()"
        "['assets']; print(api.__file__, *{asset['state'] for asset in assets.values()})"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, released.folder],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert printed.split() == [str(package / "orchestration" / "__init__.py"), "fresh"]
