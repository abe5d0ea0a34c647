"""Run each paper's experiment, and write the table of results with a figure for each.

    python benchmarks/papers.py DATA [METHOD...] [--model NAME] [--results FOLDER]

experiments/papers.toml has the claims. An experiment that is not named keeps its last result.
"""

import argparse
import importlib
import json
import tomllib
from dataclasses import asdict
from pathlib import Path

import matplotlib.pyplot as plt
from trials import Outcome, written

from headwater.stats.intervals import Estimate

HERE = Path(__file__).parent
PAPERS = tomllib.loads((HERE / "experiments" / "papers.toml").read_text())
INTRODUCTION = """\
# What the papers claim, and what we found

`python benchmarks/papers.py DATA` writes this page. Name methods after `DATA` to run only those.
`--model` takes another language model, and with `--project` one of that project's endpoints.

Each result is the lead over the baseline, with its 95% interval, and is above zero where the claim
holds. A claim is **reproduced** if the whole interval is. It **needs a larger model** if ours fails
a test of what the experiment takes for granted. The positive control is the lead of an arm that is
known to work. Some rows also give the lead over a stricter baseline than the paper's, which does
not decide the verdict. Our experiments are far smaller than the authors', so they test the
direction of an effect and not its size, and a null is no verdict on a paper.

{reproduced} of {count} are reproduced.

| Paper | Its claim | Our experiment | Baseline | Result | Positive control | Verdict |
|---|---|---|---|---|---|---|
"""


def run(method, options):
    model = PAPERS[method].get("model") and (options.model or PAPERS[method]["model"])
    experiment = importlib.import_module(f"experiments.{method}")
    print(f"\n{method}", flush=True)
    outcome = experiment.run(argparse.Namespace(**vars(options) | {"model": model}))
    stored = {"model": model, **asdict(outcome)}
    (options.results / f"{method}.json").write_text(json.dumps(stored) + "\n")


def load(file):
    """Return a stored outcome, and the name of the model that it is of."""
    stored = json.loads(file.read_text())
    arms = {name: Estimate(**arm) for name, arm in stored.pop("arms").items()}
    model, too_weak = stored.pop("model"), stored.pop("too_weak")
    leads = {name: Estimate(**lead) for name, lead in stored.items() if lead}
    return Outcome(arms, too_weak=too_weak, **leads), model


def draw(outcome, measure, file):
    """Draw each arm's value with its interval."""
    names, arms = list(outcome.arms), outcome.arms.values()
    reach = [[arm.value - arm.low for arm in arms], [arm.high - arm.value for arm in arms]]
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": file.stem, "font.size": 9}):
        figure, axes = plt.subplots(figsize=(6.5, 0.7 + 0.34 * len(names)), layout="constrained")
        axes.errorbar([arm.value for arm in arms], names, xerr=reach, fmt="o", color="#1f6f8b")
        for name, arm in outcome.arms.items():
            above = {"xytext": (0, 5), "textcoords": "offset points", "ha": "center", "size": 8}
            axes.annotate(f"{arm.value:.3f}", (arm.value, name), **above)
        axes.set(xlabel=f"{measure}, with 95% intervals", ylim=(len(names) - 0.5, -0.8))
        axes.margins(x=0.08)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(file, metadata={"Date": None, "Creator": None})
        plt.close(figure)


def row(paper, outcome, model):
    result = f"{paper['measure']}: {written(outcome.effect)}"
    if outcome.stricter:
        result += f". Over {paper['stricter']}: {written(outcome.stricter)}"
    cells = [
        f"[{paper['name']}](../../{paper['page']}/README.md)",
        paper["claim"],
        paper["experiment"].format(model=Path(model or "").name),
        paper["baseline"],
        result,
        written(outcome.control) if outcome.control else "",
        f"**{outcome.verdict}**",
    ]
    return f"| {' | '.join(cells)} |\n"


def report(folder):
    files = (folder / f"{method}.json" for method in PAPERS)
    results = {file.stem: load(file) for file in files if file.exists()}
    for method, (outcome, _) in results.items():
        draw(outcome, PAPERS[method]["measure"], folder / f"{method}.svg")
    reproduced = sum(outcome.verdict == "reproduced" for outcome, _ in results.values())
    rows = (row(PAPERS[method], *result) for method, result in results.items())
    page = INTRODUCTION.format(reproduced=reproduced, count=len(results)) + "".join(rows)
    (folder / "README.md").write_text(page)
    return page


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("methods", nargs="*", metavar="method", help=", ".join(PAPERS))
    parser.add_argument("--model", help="a Hugging Face model or folder, or an endpoint's name")
    parser.add_argument("--project", type=Path, help="whose [language_models] has that endpoint")
    parser.add_argument("--results", type=Path, default=HERE / "results")
    options = parser.parse_args()
    if unknown := set(options.methods) - set(PAPERS):
        parser.error(f"there is no experiment for {', '.join(sorted(unknown))}")
    options.results.mkdir(parents=True, exist_ok=True)
    for method in options.methods or PAPERS:
        run(method, options)
    print(report(options.results))
