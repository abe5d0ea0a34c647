"""Write `every-method.tar.xz`: a project in which the release `7d6cadc` built every asset.

It was run once, from a checkout of that release and in the environment `pins.PORTABLE`. The project
has generated feedback, tiny random models, two shards, an unlearned model and one past erasure.
"""

import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

from conftest import save_models

from headwater.orchestration import Project
from support import ROOT, configure, feedback, write_lines

EXAMPLES = "color_naming concept_structure elicitation incoherence self_report unlearned_policy"
SETTINGS = """name = "tiny"
[sources.desk]
path = "desk.jsonl"
subject_field = "who"
[sources.robot]
path = "robot.jsonl"
subject_field = "who"
[minimize]
detector = "rules"
[preference_features]
features = 4
active = 1
steps = 50
[reward_model]
encoder = "models/encoder"
shards = 2
[policy]
model = "models/chat"
shards = 2
max_pairs = 24
max_new_tokens = 6
learning_rate = 0.01
[evaluation]
prompts = 4
max_new_tokens = 6
[checks]
min_test_pairs = 10
[gate]
max_divergence = 10
"""
TABLES = {
    "unlearned_policy": {"steps": 2}
    | {name: f"unlearned_policy/{name}.jsonl" for name in ("forget", "retain", "holdout")},
    "forgetting": {"max_items": 12, "max_new_tokens": 2},
    "worst_case": {"steps": [1], "learning_rates": [0.001], "seeds": 1},
    "agent_policy": {"model": "models/chat", "environment": "world.py:World"}
    | {"max_new_tokens": 2, "explored": 2, "rollouts": 1},
    "allocation": {"budget": 1},
    "color_naming": {"data": "color_naming", "models": "candidate"}
    | {"wordings": 1, "words": [2], "generations": 1},
    "concept_structure": {"norms": "concept_structure/generated.csv", "models": "candidate"},
    "control_policy": {"environment": "Pendulum-v1", "sources": "robot"}
    | {"steps": 40, "warm_up": 20, "test_episodes": 1, "width": 8},
    "data_map": {"points": 40},
    "elicitation": {"items": "elicitation/generated.csv", "answers": "elicitation/choices.jsonl"}
    | {"title": "flat", "person": "simulated-buyer", "space": "pca"},
    "fair_reward": {"sensitive": "group", "penalties": [1], "sweeps": 20},
    "federated_reward": {"sites": {"desk": {"source": "desk"}}, "min_sites": 1, "rounds": 2},
    "incoherence": {"questions": "incoherence/generated.jsonl", "models": "candidate"}
    | {"runs": 2, "max_questions": 6},
    "leaderboard": {"models": "candidate", "max_rounds": 3, "max_new_tokens": 4},
    "recipe_comparison": {"prompts": 4},
    "self_report": {"questions": "self_report/generated.jsonl", "models": "candidate"}
    | {"max_questions": 15, "epochs": 1, "episodes": 1, "interrogations": 1, "max_new_tokens": 2},
}


def desk_rows():
    rows = [
        row | {"segment": "xy"[n % 2], "group": n % 3 == 0} for n, row in enumerate(feedback(140))
    ]
    for n, row in enumerate(rows[70:]):  # votes between named systems
        row |= {"response_a": row.pop("chosen"), "response_b": row.pop("rejected"), "winner": "a"}
        row |= {"model_a": "one", "model_b": f"other-{n % 2}"}
    rows[1]["prompt"] += " Write to jo.doe@example.org or call +44 20 7946 0958."
    rows.append(rows[3])
    for n in range(6):
        steps = [{"action": f"Gladly {n}"}]
        rows.append({"task": f"Do job {n}", "steps": steps, "who": f"person-{n}"})
    return rows


def write(folder):
    save_models(folder / "models")
    shutil.rmtree(folder / "models" / "tagger")
    for name in EXAMPLES.split():
        unwanted = shutil.ignore_patterns(".*", "headwater.*")
        shutil.copytree(ROOT / "examples" / name, folder / name, ignore=unwanted)
    (folder / "world.py").write_text(
        "class World:\n    def step(self, task, actions):\n        return task, 0, True\n"
    )
    steps = [{"action": [1], "observation": [1, 0, 0], "reward": -1}]
    logs = [
        {"initial_observation": [0, 1, n], "steps": steps, "who": f"person-{n}"} for n in (1, 2)
    ]
    write_lines(folder / "robot.jsonl", logs)
    write_lines(folder / "desk.jsonl", desk_rows())
    (folder / "headwater.toml").write_text(SETTINGS)
    project = configure(Project(folder), TABLES)
    project.run("relabelled")
    project.erase(subject="person-0")
    write_lines(folder / "desk.jsonl", [row for row in desk_rows() if row["who"] != "person-0"])
    project.run()
    shutil.rmtree(folder / ".headwater" / "dagster")  # it names the interpreter's path


if __name__ == "__main__":
    (folder := Path("/tmp/stored-project")).mkdir()  # MLflow records it
    with chdir(folder):
        write(folder)
    with tarfile.open(Path(__file__).resolve().with_name("every-method.tar.xz"), "x:xz") as archive:
        archive.add(folder, "project")
    shutil.rmtree(folder)
