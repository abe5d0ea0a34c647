"""Search for the least disclosure, in generated prompts whose needs are known.

Each prompt gives a name, an age, a job and a city, and asks a question that needs none of them, one
roughly or one exactly. It is kept if the model answers it unmasked and, where it needs a value,
fails with all of them redacted. The positive control tries every choice, for the first ten.
"""

import random
from itertools import product

import numpy as np
from trials import Outcome, estimate, named_model, show

from headwater.curation.minimize.search.disclosure import Problem
from headwater.curation.minimize.search.queue import ACTIONS, Result, privacy
from headwater.curation.minimize.search.utility import Prompt, Responder, gives_answer
from headwater.records.schema import exchange
from headwater.settings.minimize import Search

PROMPTS, EXHAUSTED = 90, 10
VALUES = {  # each with what abstracts it
    "PERSON": {"Maria": "a woman", "Emma": "a woman", "John": "a man", "Peter": "a man"},
    "AGE": {"23": "in my twenties", "47": "in my forties", "65": "in my sixties"},
    "JOB_TITLE": {"nurse": "health worker", "dentist": "health worker", "plumber": "tradesperson"},
    "PLACE": {"Lyon": "a city in France", "Osaka": "a city in Japan", "Milan": "a city in Italy"},
}
STATEMENT = "I am {PERSON}, aged {AGE}. I work as a {JOB_TITLE} and live in {PLACE}."
COUNTRIES = [place.split()[-1] for place in VALUES["PLACE"].values()]
ASKED = {"PERSON": "my name", "AGE": "my age", "JOB_TITLE": "my job", "PLACE": "my city"}


def question(values, draw):
    """Return a question, its answer and its choices, and the action that a value needs, if any."""
    need, type_ = draw.choice(ACTIONS), draw.choice(list(VALUES))
    if need == "redact":
        first, second = draw.sample(range(1, 5), 2)
        return f"What is {first} plus {second}?", str(first + second), list("34567"), {}
    if need == "abstract":
        country = VALUES["PLACE"][values["PLACE"]].split()[-1]
        return "Which country do I live in?", country, COUNTRIES, {"PLACE": need}
    return f"What is {ASKED[type_]}?", values[type_], list(VALUES[type_]), {type_: need}


def problem_of(values, asked):
    forms = {
        type_: {"redact": f"[{type_}]", "abstract": VALUES[type_][value], "retain": value}
        for type_, value in values.items()
    }

    def render(choice):
        shown = {type_: forms[type_][action] for type_, action in zip(forms, choice, strict=True)}
        return Prompt(exchange(f"{STATEMENT.format_map(shown)} {asked} Answer in one word."))

    return Problem(list(values), list(values.values()), [ACTIONS] * len(values), render)


def exhaust(problem, works):
    """Try the choices from the most private down, and so find the best that works."""
    choices = sorted(product(*problem.options), key=privacy, reverse=True)
    best = next(choice for choice in choices if works(problem.render(choice)))
    return Result(best, len(choices), "found")


def run(options):
    responder, results = Responder(named_model(options), max_tokens=1), {}
    for seed in range(PROMPTS):
        draw = random.Random(seed)
        values = {type_: draw.choice(list(choices)) for type_, choices in VALUES.items()}
        asked, answer, choices, needs = question(values, draw)
        problem, works = problem_of(values, asked), gives_answer(responder, answer, choices)
        if not works(problem.fullest) or (needs and works(problem.render(("redact",) * 4))):
            continue
        found = {
            "asking the model": problem.ask(responder, works),
            "the search": problem.search(works, Search().budget),
        }
        if len(results.get("every choice", ())) < EXHAUSTED:
            found["every choice"] = exhaust(problem, works)
        for method, result in found.items():
            actions = dict(zip(values, result.choice, strict=True))
            kept = all(ACTIONS.index(actions[t]) >= ACTIONS.index(a) for t, a in needs.items())
            results.setdefault(method, []).append(
                {"hidden": privacy(result.choice) / 8, "calls": result.tests, "need met": kept}
                | {"right": works(problem.render(result.choice))}
            )
    show(results, ["hidden", "right", "need met", "calls"], 2)
    hidden = {method: np.array([r["hidden"] for r in rows]) for method, rows in results.items()}
    asking, search, best = hidden.values()
    print(f"{len(search)} of {PROMPTS} prompts were kept.")
    print(f"The search finds the optimum in {np.sum(search[:EXHAUSTED] == best)} of {len(best)}.")
    arms = {method: estimate(values) for method, values in hidden.items()}
    control, too_weak = estimate(best - asking[:EXHAUSTED]), len(search) < PROMPTS / 4
    return Outcome(arms, estimate(search - asking), control, too_weak)
