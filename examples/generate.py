"""Write the examples' feedback. All of it is generated, and nobody in it is real."""

import json
import random
from itertools import product
from pathlib import Path

from headwater.orchestration.demo.feedback import generate

CITIES = {"Madrid": "Spanish", "Lyon": "French", "Osaka": "Japanese", "Munich": "German"}
JOBS = {"nurse": "hospital", "teacher": "school", "chef": "restaurant"}
KINDS = "fruit colour bird metal planet sport vegetable tree flower fish insect instrument".split()  # noqa: SIM905
KINDS += "drink language ocean month tool vehicle dance spice".split()  # noqa: SIM905
ASKS = ["Name a {}.", "Give me one {}.", "What is a well-known {}?", "Tell me a {} you like."]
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


def search():
    """Each question needs the city or the job, and never the name or the age."""
    for age, (city, job) in enumerate(product(CITIES, JOBS), start=28):
        intro = f"I'm Dana Example, and I'm {age}. I work as a {job} in {city}."
        for question, answer in {
            "Which language do I need here?": f"You need {CITIES[city]}.",
            "What kind of place do I work in?": f"You work in a {JOBS[job]}.",
        }.items():
            yield {"prompt": f"{intro} {question}", "chosen": answer, "rejected": "No idea."}


def drift():
    """Chats without ratings, in which a rambling reply draws a complaint."""
    draw = random.Random(0)
    for kind, ask in product(KINDS, ASKS):
        question = ask.format(kind).replace(" a i", " an i").replace(" a o", " an o")
        turns = [question, draw.choice(RAMBLES), draw.choice(COMPLAINTS), "Sorry, I will be brief."]
        roles = ["user", "assistant"] * 2
        yield {"messages": [{"role": r, "content": c} for r, c in zip(roles, turns, strict=True)]}


def tickets():
    whole = (json.loads(line) for line in generate() if line.endswith("}"))
    for ticket in [ticket for ticket in whole if "planted" not in ticket][:120]:
        yield {name: ticket[name][-1]["content"] for name in ("prompt", "chosen", "rejected")}


if __name__ == "__main__":
    writers = {
        "search": search,
        "drift": drift,
        "online_dpo": tickets,
        "recipe_comparison": tickets,
    }
    for name, rows in writers.items():
        lines = "".join(json.dumps(row) + "\n" for row in rows())
        (Path(__file__).parent / name / "generated.jsonl").write_text(lines)
