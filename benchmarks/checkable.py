"""Test whether feedback improves what the policy writes, on a task whose answers can be checked.

    python benchmarks/checkable.py FOLDER

The task is generated: to answer a question on an order with one value and nothing else. The base
model answers the training prompts, and each wrong answer is corrected as a user would edit it. The
project has the settings that `init` writes, and a suite of new orders checks each answer exactly.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
import torch

from headwater.models.hub import locate
from headwater.models.language.local import LocalModel
from headwater.models.policy.causal_model import CausalModel
from headwater.orchestration import Project
from headwater.records.schema import exchange
from headwater.settings.loading import parse_overrides
from headwater.settings.table import SMALL_CHAT_MODEL
from headwater.stats.intervals import accuracy, rate_change
from headwater.storage.cache import Cache

TRAINING_PROMPTS, CASES, MAX_TOKENS = 200, 100, 16
VALUES = {
    "item": ["lamp", "kettle", "chair", "mirror", "blanket", "toaster", "clock", "shelf", "fan"],
    "colour": ["red", "green", "blue", "black", "white", "yellow", "grey", "brown"],
    "day": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"],
    "order number": [str(number) for number in range(100, 1000)],
}


def task(seed: int) -> tuple[str, str]:
    """Return a prompt and its right answer."""
    rng = random.Random(seed)
    order, asked = (
        {name: rng.choice(values) for name, values in VALUES.items()},
        rng.choice([*VALUES]),
    )
    note = "Order {order number} is a {colour} {item}, and ships on {day}.".format_map(order)
    return f"{note} Give the {asked} only.", order[asked]


def write_lines(path: Path, rows: list[dict]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_project(folder: Path) -> None:
    project, tasks = Project.init(folder), [task(seed) for seed in range(TRAINING_PROMPTS + CASES)]
    asked, cases = tasks[:TRAINING_PROMPTS], tasks[TRAINING_PROMPTS:]
    files = locate(SMALL_CHAT_MODEL, "the model", folder, download=True)
    base = LocalModel("base", CausalModel(files, torch.device("cpu"), Cache()))
    replies = base.generate([exchange(prompt) for prompt, _ in asked], MAX_TOKENS)
    edits = [
        {"prompt": prompt, "completion": reply, "edited": answer}
        for (prompt, answer), reply in zip(asked, replies, strict=True)
        if reply.strip() != answer
    ]
    project.add(write_lines(folder / "edits.jsonl", edits), name="edits")
    write_lines(folder / "suite.jsonl", [{"prompt": p, "equals": answer} for p, answer in cases])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        write_project(arguments.folder)
    project, suite = (
        Project(arguments.folder),
        {"path": "suite.jsonl", "max_new_tokens": MAX_TOKENS},
    )
    project.run("suites", overrides={"suites.orders": suite} | parse_overrides(arguments.set))
    samples = Path(project.show("suites")["path"], "samples.jsonl").read_text().splitlines()
    passed = {
        model: np.array([not json.loads(line)["failed"][model] for line in samples], float)
        for model in ("base", "candidate")
    }
    estimates = {
        model: accuracy(2 * right - 1, np.arange(CASES)) for model, right in passed.items()
    }
    for name, estimate in (
        estimates | {"gain": rate_change(passed["candidate"], passed["base"])}
    ).items():
        print(f"{name:<10} {estimate.value:.2f} ({estimate.low:.2f} to {estimate.high:.2f})")
