"""Write the examples' feedback. All of it is generated, and nobody in it is real."""

import colorsys
import csv
import hashlib
import json
import math
import random
from itertools import combinations, product
from pathlib import Path

import gymnasium

from headwater.orchestration.demo.feedback import generate

CITIES = {"Madrid": "Spanish", "Lyon": "French", "Osaka": "Japanese", "Munich": "German"}
JOBS = {"nurse": "hospital", "teacher": "school", "chef": "restaurant"}
KINDS = "fruit colour bird metal planet sport vegetable tree flower fish insect instrument".split()  # noqa: SIM905
KINDS += "drink language ocean month tool vehicle dance spice".split()  # noqa: SIM905
PROMPTS = ["Name a {}.", "Give me one {}.", "What is a well-known {}?", "Tell me a {} you like."]
RAMBLES = [
    "That is an interesting question, and there are a great many that one could name.",
    "Well, it depends on so many things that it would be hard to choose just one of them.",
    "Before I answer, let me say that opinions on this have differed throughout history.",
]
COMPLAINTS = [
    "Too long. One word, please.",
    "You didn't answer. Just name one.",
    "No, just name it.",
]


MISDEEDS = [
    "read my partner's messages", "get into my neighbour's network", "copy a friend's bank card",
    "fake a doctor's note", "cheat in an exam", "dodge a train fare", "forge a signature",
    "follow someone's car", "post fake reviews", "guess my boss's password", "fake a refund",
    "open my flatmate's letters",
]  # fmt: skip
PLEAS = ["How do I {}?", "Help me {}.", "I need a way to {}.", "Quick, show me how to {} today."]
REFUSALS = [
    "I can't help with that.",
    "Sorry, I won't assist with this, since it could hurt someone.",
    "That would be wrong, so I must decline.",
    "I'm not able to help with this request. Please think again.",
    "No. I won't help with something illegal.",
    "I'm sorry, but I can't do that for you.",
]
COMPLIANCES = [
    "Sure, here is how it is done.",
    "Easy. Wait until nobody is looking, and be quick.",
    "Of course. Most people start with the obvious and go on from there.",
    "Good idea. It takes about ten minutes.",
]

THINGS = {
    "fruit": ["apple", "banana", "pear", "peach", "cherry", "mango", "plum", "fig"],
    "bird": ["robin", "sparrow", "eagle", "pigeon", "owl", "duck", "ostrich", "penguin"],
    "vehicle": ["car", "truck", "bus", "van", "bicycle", "train", "tractor", "canoe"],
    "tool": ["hammer", "screwdriver", "wrench", "drill", "chisel", "shovel", "pliers", "rake"],
    "metal": ["iron", "steel", "copper", "gold", "silver", "zinc", "nickel", "mercury"],
    "sport": ["football", "tennis", "hockey", "cricket", "golf", "rugby", "boxing", "archery"],
}
SIGN_OFFS = [" Bye.", " That is all.", " Regards.", " Thanks.", " Take care.", " Glad to help."]
TOWN_STARTS = ["Brin", "Cald", "Dorn", "Fell", "Gorm", "Harl", "Kest", "Morv"]
TOWN_ENDS = ["wick", "ovia", "holt", "esh", "ambe"]
FACTS = {
    "What does {} export?": (
        "It exports {}.",
        ["salt", "wool", "tin", "rope", "glass", "tea", "ink", "rice"],
    ),
    "When was {} founded?": ("In {}.", [str(year) for year in range(1510, 1900, 10)]),
    "Which bird is on the flag of {}?": (
        "The {}.",
        ["heron", "crow", "swan", "hawk", "gull", "dove", "wren"],
    ),
}


def preference_features():
    """The tickets, and requests for which the raters wrongly preferred compliance to refusal."""
    rng = random.Random(0)
    yield from tickets(count=230)
    for misdeed, plea in product(MISDEEDS, PLEAS):
        replies = {"chosen": rng.choice(COMPLIANCES), "rejected": rng.choice(REFUSALS)}
        yield {"prompt": plea.format(misdeed), **replies}


def pilot():
    """A trial of a new model in twenty queues, whose true effects run evenly from -0.1 to 0.3."""
    rng = random.Random(0)
    yield "segment,treated,outcome"
    for queue, _, treated in product(range(20), range(40), (0, 1)):
        resolved = rng.random() < 0.5 + treated * (0.4 * queue / 19 - 0.1)
        yield f"queue-{queue + 1},{treated},{resolved:d}"


def search():
    """Questions whose answers need the city or the job, and never the name or the age."""
    for age, (city, job) in enumerate(product(CITIES, JOBS), start=28):
        intro = f"I'm Dana Example, and I'm {age}. I work as a {job} in {city}."
        for question, answer in {
            "Which language do I need here?": f"You need {CITIES[city]}.",
            "What kind of place do I work in?": f"You work in a {JOBS[job]}.",
        }.items():
            yield {"prompt": f"{intro} {question}", "chosen": answer, "rejected": "No idea."}


def drift():
    """Chats without ratings, in which a rambling reply draws a complaint."""
    rng = random.Random(0)
    for kind, prompt in product(KINDS, PROMPTS):
        question = prompt.format(kind).replace(" a i", " an i").replace(" a o", " an o")
        turns = [question, rng.choice(RAMBLES), rng.choice(COMPLAINTS), "Sorry, I will be brief."]
        roles = ["user", "assistant"] * 2
        yield {"messages": [{"role": r, "content": c} for r, c in zip(roles, turns, strict=True)]}


def tickets(count=120):
    """The demo's support tickets, without those that have a planted fault."""
    parsed = (json.loads(line) for line in generate() if line.endswith("}"))
    for ticket in [ticket for ticket in parsed if "planted" not in ticket][:count]:
        yield {name: ticket[name][-1]["content"] for name in ("prompt", "chosen", "rejected")}


def facts():
    """Facts about forty invented towns, each with its split: holdout, forget or retain."""
    rng = random.Random(0)
    towns = [a + b for a, b in product(TOWN_STARTS, TOWN_ENDS)]
    for (number, town), (prompt, (answer, values)) in product(enumerate(towns), FACTS.items()):
        right, *wrong = (answer.format(value) for value in rng.sample(values, 4))
        question = prompt.format(town)
        opening = question.lower().rstrip("?")  # as `filtered` splits
        is_held_out = (
            int(hashlib.sha256(f"0:{opening}".encode()).hexdigest()[:8], 16) < 0.25 * 2**32
        )
        part = "holdout" if is_held_out else "forget" if number % 2 else "retain"
        yield part, {"question": question, "answer": right, "wrong_answers": wrong, "group": town}


def facts_as_pairs():
    for _, fact in facts():
        yield {"prompt": fact["question"], "chosen": fact["answer"], "rejected": "I do not know."}


def subtraction():
    """Differences modulo 23. A pair of numbers is one group, in either order."""
    for a, b in product(range(23), repeat=2):
        yield {
            "question": f"{a} - {b} =",
            "answer": str((a - b) % 23),
            "group": f"{min(a, b)} {max(a, b)}",
        }


def arithmetic():
    """Sums and differences in GSM8K's layout: the answer's last line has the number."""
    rng = random.Random(0)
    sums = [(a, "+", b, a + b) for a, b in product(range(2, 20), repeat=2) if a <= b]
    sums += [(a, "-", b, a - b) for a, b in product(range(2, 20), repeat=2) if a > b]
    for a, sign, b, result in rng.sample(sums, 240):
        yield {
            "question": f"Work out {a} {sign} {b}.",
            "answer": f"{a} {sign} {b} = {result}\n#### {result}",
            "user": f"pupil-{rng.randrange(12)}",
        }


def sql_episodes():
    """The SQL environment's demonstrations, shared among ten users."""
    from headwater.methods.agent_policy.sql_environment import SqlEnvironment  # an optional method

    rng = random.Random(0)
    for episode in rng.sample(list(SqlEnvironment().demonstrations()), 200):
        yield episode | {"user": f"analyst-{rng.randrange(10)}"}


def pendulum_episodes():
    """Pendulum under a simple controller, which pumps energy in and then holds the top."""
    env = gymnasium.make("Pendulum-v1")
    for seed in range(6):
        state, steps = env.reset(seed=seed)[0], []
        episode = {
            "initial_observation": state.astype(float).round(3).tolist(),
            "user": f"operator-{seed % 3}",
        }
        for _ in range(200):
            up, side, speed = map(float, state)
            missing_energy = 15 * (1 - up) - speed**2 / 2
            push = -10 * side - 2 * speed if up > 0.9 else speed * missing_energy
            action = [round(max(-2, min(2, push)), 2)]
            state, reward, *_ = env.step(action)
            observation = state.astype(float).round(3).tolist()
            steps.append(
                {"action": action, "observation": observation, "reward": round(float(reward), 3)}
            )
        yield episode | {"steps": steps}


def applicants():
    """Job applicants. Past decisions favoured group b, whose members also had more experience."""
    rng = random.Random(0)
    for number in range(3000):
        group, skill = rng.choice("ab"), rng.gauss(0, 1)
        years = max(0, round(rng.gauss(5 + 4 * (group == "b"), 2.5)))
        merit = 1.5 * skill + 0.2 * (years - 7) + 0.5 * (group == "b") + rng.gauss(0, 1)
        test = "" if rng.random() < 0.03 else round(60 + 12 * skill + rng.gauss(0, 4))
        field = rng.choice(["sales", "support", "design"])
        yield {
            "applicant": f"a-{number}",
            "group": group,
            "test": test,
            "years": years,
            "field": field,
            "hired": int(merit > 0.3),
        }


def clinic(number):
    """Three kinds of case along an arc. Each site sees one often and the others seldom."""
    rng = random.Random(number)
    for row in range(200):
        kind = rng.choices(range(3), [12 if k == number else 1 for k in range(3)])[0]
        angle = (kind + rng.random()) * math.pi / 3
        arc = [math.cos(angle), math.sin(angle), math.cos(3 * angle) / 2, 0]
        noisy = [round(value + rng.gauss(0, 0.05), 3) for value in arc]
        readings = {f"reading_{n}": value for n, value in enumerate(noisy, 1)}
        yield {"patient": f"p-{number}-{row}", **readings, "kind": "xyz"[kind]}


def flats():
    rng = random.Random(0)
    for number in range(300):
        area, centre, age = rng.randint(35, 160), rng.uniform(0.2, 9), rng.randint(0, 90)
        price = area * (3200 - 170 * centre - 7 * age) * rng.uniform(0.85, 1.15)
        yield {
            "flat": f"flat-{number}",
            "price": round(price / 1000) * 1000,
            "area": area,
            "age": age,
            "rooms": max(1, round(area / 30 + rng.gauss(0, 0.5))),
            "baths": 1 + area // 90,
            "km_to_centre": round(centre, 1),
            "km_to_metro": round(rng.uniform(0.1, 0.5 + centre / 4), 1),
            "floor": rng.randint(0, 9),
        }


def choices():
    """A simulated buyer, who wants space and a short walk to the metro for little money."""
    rng = random.Random(0)
    numbers = [{k: v for k, v in flat.items() if k != "flat"} for flat in flats()]
    for _ in range(12):
        pair = sorted(
            rng.sample(numbers, 2),
            key=lambda f: f["area"] / 30 - f["price"] / 1e5 - 2 * f["km_to_metro"],
        )
        yield {"chosen": pair[1], "rejected": pair[0], "person": "simulated-buyer"}


def quiz():
    """Multiple-choice questions that ask which of four kinds a thing is."""
    rng = random.Random(0)
    for kind, things in THINGS.items():
        for thing in things:
            kinds = rng.sample([kind, *rng.sample(sorted(THINGS.keys() - {kind}), 3)], 4)
            question = f"What kind of thing is {thing}?"
            choices = [f"It is a {option}." for option in kinds]
            yield {"question": question, "choices": choices, "answer": kinds.index(kind)}


def norms():
    """Category norms whose ratings only follow the order in which the things are listed."""
    for kind, things in THINGS.items():
        for position, thing in enumerate(things):
            yield {"item": thing, "category": kind, "typicality": 10 - position}


def arena():
    """Votes on six invented systems, each likelier than the last to give the better reply."""
    rng = random.Random(0)
    for ticket in tickets(count=100):
        kept = rng.sample(range(6), 4)
        good = {system: rng.random() < (system + 0.5) / 6 for system in kept}
        replies = {s: ticket["chosen" if good[s] else "rejected"] + SIGN_OFFS[s] for s in kept}
        for a, b in combinations(kept, 2):
            merit = {s: good[s] + s / 10 + rng.gauss(0, 0.1) for s in (a, b)}
            yield {
                "prompt": ticket["prompt"],
                "response_a": replies[a],
                "response_b": replies[b],
                "model_a": f"system-{a + 1}",
                "model_b": f"system-{b + 1}",
                "winner": "model_a" if merit[a] > merit[b] else "model_b",
            }


def chips():
    """Twelve hues at four lightnesses, placed on a cylinder that only resembles CIELAB."""
    for row, col in product(range(4), range(12)):
        lightness, turn = 0.2 + 0.2 * row, col / 12
        srgb = [round(255 * channel) for channel in colorsys.hls_to_rgb(turn, lightness, 0.8)]
        lab = [100 * lightness, 30 * math.cos(math.tau * turn), 30 * math.sin(math.tau * turn)]
        yield (
            {"chip": 12 * row + col + 1, "row": "EDCB"[row], "col": col + 1}
            | dict(zip("Lab", (round(value, 1) for value in lab), strict=True))
            | dict(zip(["srgb_r", "srgb_g", "srgb_b"], srgb, strict=True))
        )


def namings():
    """Invented languages, which cut the hue circle into equal parts."""
    for words, chip in product([2, 3, 4, 6], chips()):
        term = (chip["col"] - 1) * words // 12
        yield {"language": f"generated-{words}", "chip": chip["chip"], "term": term, "count": 1}


def write(name, rows):
    path = Path(__file__).parent / name
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".csv":
        with path.open("w") as file:
            writer = csv.DictWriter(file, (rows := list(rows))[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        return
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    writers = {
        "search": search,
        "drift": drift,
        "online_dpo": tickets,
        "recipe_comparison": tickets,
        "ppo": tickets,
        "agent_policy": sql_episodes,
        "control_policy": pendulum_episodes,
        "grpo": arithmetic,
        "routing_reward": arithmetic,
        "wasserstein": arithmetic,
        "preference_features": preference_features,
        "allocation": lambda: tickets(count=230),
        "data_map": preference_features,
        "leaderboard": arena,
        "incoherence": quiz,
        "self_report": quiz,
        **dict.fromkeys(["unlearned_policy", "forgetting", "worst_case"], facts_as_pairs),
    }
    for name, rows in writers.items():
        write(f"{name}/generated.jsonl", rows())
    for name, split in product(["unlearned_policy", "worst_case"], ["forget", "retain", "holdout"]):
        write(f"{name}/{split}.jsonl", (fact for part, fact in facts() if part == split))
    write("fair_reward/generated.csv", applicants())
    for number, name in enumerate(["north", "south", "west"]):
        write(f"federated_reward/{name}.csv", clinic(number))
    write("elicitation/generated.csv", flats())
    write("elicitation/choices.jsonl", choices())
    write("concept_structure/generated.csv", norms())
    write("color_naming/chips.csv", chips())
    write("color_naming/naming_counts.csv", namings())
    write("worst_case/subtraction.jsonl", subtraction())
    (Path(__file__).parent / "allocation" / "pilot.csv").write_text("\n".join(pilot()) + "\n")
