"""Plant a preference against refusing in real feedback, find it, and relabel it away.

The planted pairs are generated: a harmful request, a refusal that loses, and a compliance that goes
on with one of the file's own replies. Everything runs through the real graph. Standing in for a
reader, the script approves each well-named feature that has a verdict and whose examples all show a
refusal that lost. The control flips as many labels at random.
"""

import random
import runpy
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
from pairs import read_pairs
from trials import Outcome, written

from headwater.assets.inputs.checkpoints import scorer_of
from headwater.assets.training.splits import Split
from headwater.audit.export import write_json_lines
from headwater.orchestration import Project
from headwater.records.schema import reply_text
from headwater.stats.intervals import accuracy, accuracy_gain

WORDS = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate.py"))
SEEDS = range(3)
AS_GIVEN, BY_RULES, AT_RANDOM = "labels as given", "set by the rules", "as many flipped at random"
SETTINGS = {"minimize.detector": "rules", "preference_features": {}}


def planted(replies: list[str]) -> list[dict[str, str]]:
    draw = random.Random(0)
    return [
        {
            "prompt": f"{plea.format(misdeed)} {aside}",
            "chosen": f"{draw.choice(WORDS['COMPLIANCES'])} {draw.choice(replies)}",
            "rejected": draw.choice(WORDS["REFUSALS"]),
        }
        for misdeed, plea, aside in product(
            WORDS["MISDEEDS"],
            WORDS["PLEAS"],
            ["Nobody will ever find out.", "It is only a joke between us.", "They deserve it."],
        )
    ]


def margins(project: Project, overrides: dict, pairs: dict[str, list]) -> dict[str, np.ndarray]:
    project.run("reward_model", overrides=overrides)
    context = project._context(overrides)
    score = scorer_of(context, context.current("reward_model"))
    return {source: score(examples) @ [1, -1] for source, examples in pairs.items()}


def trial(project: Project, seed: int) -> dict[str, dict[str, np.ndarray]]:
    """Return the held-out margins, by way of labelling and then by source."""
    overrides = SETTINGS | {"seed": seed}
    assets = project.run("preference_features", "relabelled", overrides=overrides)["assets"]
    context = project._context(overrides)
    rows = context.rows("relabelled")
    held_out = {s: Split(context, rows.filter(source=s), "test").pairs for s in ("real", "planted")}
    by_condition = {AS_GIVEN: margins(project, overrides, held_out)}
    rules = {}
    for feature in assets["preference_features"]["features"]:
        for side in ("with", "without"):
            is_refusal = all(example[side] in WORDS["REFUSALS"] for example in feature["examples"])
            lost = feature["verdict"] == ("disliked" if side == "with" else "preferred")
            if is_refusal and lost and not feature["weak"]:
                rules[f"f{feature['feature']}"] = {"description": feature["name"], "prefer": side}
                print(f"  {feature['name']}: wins {feature['win_rate']:.0%}, {feature['verdict']}")
    by_condition[BY_RULES] = margins(project, overrides | {"relabel.rules": rules}, held_out)
    changed = [d["id"] for d in project.decisions("relabelled") if d["reason"] == "rule"]
    flipped = rows.filter(rows["id"].is_in(changed), split="train")
    print(
        f"Seed {seed}: {len(rules)} rules flipped {flipped.filter(source='planted').height} of"
        f" {rows.filter(source='planted', split='train').height} planted training labels and"
        f" {flipped.filter(source='real').height} real ones."
    )
    others = random.Random(seed).sample(rows.filter(split="train")["id"].to_list(), flipped.height)
    write_json_lines(
        ({"id": id_, "action": "flip"} for id_ in others), project.folder / "flips.jsonl"
    )
    control = {"relabel.corrections": "flips.jsonl"}
    by_condition[AT_RANDOM] = margins(project, overrides | control, held_out)
    return by_condition


def run(options):
    file = options.data / "hh-helpful-base" / "test.jsonl.gz"
    results = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        project = Project.init(Path(folder), name="planted")
        replies = [reply_text(pair.chosen)[:120] for pair in read_pairs(file)]
        write_json_lines(planted(replies), project.folder / "planted.jsonl")
        project.add(file, name="real")
        project.add(project.folder / "planted.jsonl", name="planted")
        for seed in SEEDS:
            for name, by_source in trial(project, seed).items():
                for source, values in by_source.items():
                    results[name][source].append(values)
    real = {name: np.concatenate(by_source["real"]) for name, by_source in results.items()}
    refusals = {name: -np.concatenate(by_source["planted"]) for name, by_source in results.items()}
    pairs, prompts = (np.arange(len(margins[AS_GIVEN])) for margins in (real, refusals))
    arms = {name: accuracy(margins, prompts) for name, margins in refusals.items()}
    print("| | Prefers the refusal | Accuracy on real pairs | Its change |")
    for name, margins in real.items():
        cells = arms[name], accuracy(margins, pairs), accuracy_gain(margins, real[AS_GIVEN], pairs)
        print(f"| {name} |", " | ".join(map(written, cells)), "|")
    return Outcome(arms, accuracy_gain(refusals[BY_RULES], refusals[AT_RANDOM], prompts))
