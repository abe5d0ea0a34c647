"""Search for the least disclosure on MedQA and CaseHOLD prompts, with two sizes of model.

    python benchmarks/least_disclosure.py path/to/minimization --prompts 30

The spans and their replacements are the files' own, which are model-labelled. A prompt works if the
model picks the right option. Only prompts that it gets right unmasked have any utility to keep, so
the table is over those.
"""

import argparse
import json
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from headwater.curation.minimize.search.disclosure import Problem, options_for
from headwater.curation.minimize.search.queue import ACTIONS, Result
from headwater.curation.minimize.search.utility import Prompt, Responder, gives_answer
from headwater.curation.minimize.spans import Phrases
from headwater.models.language.access import LanguageModels
from headwater.settings.schema import Settings
from headwater.stats.intervals import accuracy
from headwater.storage.cache import Cache

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
FIRST_OPTION = {"medQA": 1, "casehold": 0}


def problem_of(row: dict) -> Problem:
    values, text = list(row["pii_dict"]), row["original_message"]
    variants = {v: value for value in values for v in [value, *row["variants_map"].get(value, [])]}
    spans = list(Phrases(variants).find(text))

    def render(choice) -> Prompt:
        actions, rewritten = dict(zip(values, choice, strict=True)), text
        for start, end, value in reversed(spans):
            if actions[value] != "retain":
                new = row[f"{actions[value]}_map"].get(value, "[REMOVED]")
                rewritten = rewritten[:start] + new + rewritten[end:]
        return Prompt([{"role": "user", "content": rewritten}])

    types = list(row["pii_dict"].values())
    options = [
        options_for("PERSON", "retain") if t in ("NAME", "ADDRESS") else ACTIONS for t in types
    ]
    return Problem(types, values, options, render)


def study(name: str) -> None:
    access = LanguageModels(Settings(name="bench"), Path.cwd(), Cache())
    responder = Responder(access.open(name, "model", minimized=False), max_tokens=1)
    results, tried = defaultdict(list), 0
    for file, first in FIRST_OPTION.items():
        lines = (arguments.data / f"{file}.jsonl").read_text().splitlines()
        for row in map(json.loads, lines[: arguments.prompts]):
            problem, tried = problem_of(row), tried + 1
            gold = row["choices"][row["correct_choice"] - first]
            works = gives_answer(responder, gold, row["choices"])
            if works(problem.render(("retain",) * len(problem.values))):
                for method, result in {
                    "search": problem.search(works, arguments.budget),
                    "asking the model": problem.ask(responder, works),
                    "redacting all": Result(("redact",) * len(problem.values), 0, "found"),
                }.items():
                    results[method].append((problem, result, works(problem.render(result.choice))))
    print(f"{name}: right on {len(results['search'])} of {tried} prompts unmasked")
    for method, outcomes in results.items():
        actions = Counter(action for _, result, _ in outcomes for action in result.choice)
        retained = Counter(
            t
            for p, r, _ in outcomes
            for t, a in zip(p.types, r.choice, strict=True)
            if a == "retain"
        )
        right = accuracy(
            np.array([1.0 if ok else -1.0 for *_, ok in outcomes]), np.arange(len(outcomes))
        )
        print(
            f"  {method:<17}",
            *(f"{action} {actions[action] / actions.total():4.0%}" for action in ACTIONS),
            f"of {actions.total()} values",
            f" accuracy {right.value:.2f} ({right.low:.2f} to {right.high:.2f})",
            f" calls {np.mean([result.tests for _, result, _ in outcomes]):.1f}",
            f" over budget {sum(result.outcome == 'exhausted' for _, result, _ in outcomes)}",
            f" retained {dict(retained)}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--prompts", type=int, default=30, help="from each file")
    parser.add_argument("--budget", type=int, default=24)
    parser.add_argument("--models", nargs="+", default=MODELS)
    arguments = parser.parse_args()
    for model in arguments.models:
        study(model)
