"""Follow a model's categories through training, where its data is known to teach them.

    python benchmarks/concept_dynamics.py DATA/concepts/human_concepts.csv FOLDER

pythia-14m is tuned on generated answers that give the category of each of Rosch's items, and
`every_steps` measures it on the way. The negative control has the categories shuffled.
"""

import csv
import random
import re
import sys
from pathlib import Path

import tomlkit
from trials import estimate_in, written

from headwater.audit.export import write_json_lines
from headwater.orchestration import Project

POLICY = {"model": "EleutherAI/pythia-14m", "recipe": "sft", "weights": "all"}
POLICY |= {"learning_rate": 3e-4, "batch_size": 16, "epochs": 4}


def curve(norms, items, categories, folder):
    folder.mkdir(parents=True, exist_ok=True)
    rows = (
        {"prompt": f"This is a {item}. What kind of thing is it?", "completion": category}
        for item, category in zip(items, categories, strict=True)
    )
    write_json_lines(rows, folder / "generated.jsonl")
    settings = {
        "name": folder.name,
        "sources": {"generated": {"path": "generated.jsonl"}},
        "filter": {"test_share": 0, "near_duplicate_similarity": 1},
        "minimize": {"detector": "rules"},
        "reward_model": {"kind": "none"},
        "policy": POLICY,
        "concept_structure": {"norms": str(norms), "models": "base", "every_steps": 34},
    }
    (folder / "headwater.toml").write_text(tomlkit.dumps(settings))
    metrics = Project(folder).run("concept_structure")["assets"]["concept_structure"]["metrics"]
    steps = sorted(int(m[1]) for name in metrics if (m := re.fullmatch(r"step_(\d+)\.ami", name)))
    return {step: written(estimate_in(metrics, f"step_{step}.ami"), 2) for step in steps}


if __name__ == "__main__":
    norms, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    with norms.open() as file:
        rows = [row for row in csv.DictReader(file) if row["subdataset"] == "Rosch1975"]
    items, true = ([row[name].lower() for row in rows] for name in ("item", "category"))
    for name, categories in {
        "true": true,
        "shuffled": random.Random(0).sample(true, len(true)),
    }.items():
        print(name, curve(norms, items, categories, folder / name), flush=True)
