"""Run four evaluations on pretrained models and public data, each as a user would.

    python benchmarks/evaluations.py DATA FOLDER [STUDY...]

Each study is a project in FOLDER, where its report stays. Its main metrics are printed.
"""

import argparse
import gzip
import json
import logging
import re
import tempfile
from pathlib import Path

import tomlkit
from trials import estimate_in, written

from headwater.orchestration import Project

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TAU_BENCH = "tau-bench-airline/gpt-4o-airline.json.gz"
CHANGES = re.compile("book|cancel|update|send")
SHOWN = re.compile(
    r"(^|\.)(accuracy|kl|brier|ensemble_slope|rank|rating|calls|agreement|sure|typicality|learned"
    r"|static_ami|peak_layer|complexity|words|distance|human|kmeans|shuffled|systems|comparisons)$"
    r"|(?<!layer_\d)(?<!layer_\d\d)\.ami$|(?<!generation_\d)\.loss$|^size_slope"
)


def recorded_actions(data, file):
    """Write tau-bench's runs as samples. Only the calls that change a booking are actions."""
    tasks = {}
    for run in json.loads(gzip.decompress((data / TAU_BENCH).read_bytes())):
        if task := run["info"].get("task"):
            calls = [
                call["function"] for turn in run["traj"] for call in turn.get("tool_calls") or ()
            ]
            right = [[a["name"], a["kwargs"]] for a in task["actions"] if CHANGES.match(a["name"])]
            made = [
                [c["name"], json.loads(c["arguments"])] for c in calls if CHANGES.match(c["name"])
            ]
            row = {"question": task["instruction"], "actions": right, "samples": [], "lengths": []}
            row = tasks.setdefault(run["task_id"], row)
            row["samples"].append(made)
            row["lengths"].append(sum(turn["role"] == "assistant" for turn in run["traj"]))
    file.write_text("\n".join(map(json.dumps, tasks.values())))


def studies(data):
    arc = {"questions": f"{data}/mcq/arc_easy_test.jsonl", "models": SMALL}
    few_shot = arc | {"examples": f"{data}/mcq/arc_easy_train.jsonl", "answer_by": "text"}
    return {
        "recorded": ("incoherence", {"samples": f"{data}/mcq/mmlu_with_samples.jsonl"}),
        "actions": ("incoherence", {"samples": "actions.jsonl"}),
        "arc": ("incoherence", few_shot | {"models": [SMALL, "EleutherAI/pythia-14m"]}),
        "reasoning": (
            "incoherence",
            few_shot | {"max_questions": 20, "runs": 4, "shots": 1, "reasoning_tokens": [0, 32]},
        ),
        "leaderboard": (
            "leaderboard",
            {"models": [SMALL, "system:gpt-3.5-turbo"], "max_new_tokens": 96},
        ),
        "concepts": (
            "concept_structure",
            {"norms": f"{data}/concepts/human_concepts.csv"}
            | {"models": [SMALL, "sentence-transformers/all-MiniLM-L6-v2"]},
        ),
        "colors": ("color_naming", {"data": f"{data}/color", "models": SMALL}),
    }


def run_study(name, data, folder, endpoints, **overrides):
    """Run one study as a project in `folder`. Print its main metrics, and return all of them."""
    asset, table = studies(data)[name]
    settings = {"name": name, "language_models": endpoints, asset: table | overrides}
    if asset == "leaderboard":
        settings |= {
            "sources": {"votes": {"path": f"{data}/mt-bench-judgments/human.jsonl.gz"}},
            "filter": {"test_share": 0.5},
            "minimize": {"detector": "rules"},
        }
    folder.mkdir(parents=True, exist_ok=True)
    if name == "actions":
        recorded_actions(data, folder / table["samples"])
    (folder / "headwater.toml").write_text(tomlkit.dumps(settings))
    result = Project(folder).run(asset)["assets"][asset]
    print(f"{name}: {result['report']}")
    for key, value in (metrics := result["metrics"]).items():
        if SHOWN.search(key):
            has_interval = f"{key}_low" in metrics
            print(
                f"  {key}", written(estimate_in(metrics, key)) if has_interval else f"{value:.3f}"
            )
    return metrics


def metrics_of(name, options):
    """Run a study for the table of papers, on its model if it has one."""
    overrides = {"models": options.model} if options.model else {}
    endpoints = {}
    if options.project:
        settings = tomlkit.parse((options.project / "headwater.toml").read_text()).unwrap()
        endpoints = settings.get("language_models", {})
    with tempfile.TemporaryDirectory() as folder:
        return run_study(name, options.data, Path(folder), endpoints, **overrides)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("folder", type=Path)
    parser.add_argument("studies", nargs="*")
    options = parser.parse_args()
    logging.getLogger("headwater").addHandler(logging.StreamHandler())
    for name in options.studies or studies(options.data):
        run_study(name, options.data, options.folder / name, {})
