"""Generate support-desk feedback, with faults planted for each stage to find.

Nobody here is real: emails are at example.com, phones are in the 555-01xx range that is kept
for fiction, and the card and the IBAN are published test numbers.
"""

import json
import random
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import Any

Ticket = dict[str, Any]

_GOODS = ["kettle", "lamp", "router", "backpack", "blender", "keyboard", "jacket", "monitor"]
_GOODS += ["toaster", "tent", "speaker", "chair", "printer", "watch", "fan"]
# Three wordings of each problem.
_PROBLEMS = [
    ["My {} arrived broken.", "The {} came cracked.", "I opened the box and the {} is damaged."],
    ["Where is my {}?", "My {} is a week late.", "The {} still has not come."],
    ["I was charged twice for the {}.", "Why two payments for one {}?", "You billed my {} again."],
    ["How do I return the {}?", "Can I send the {} back?", "I no longer want the {}."],
    ["You sent the wrong {}.", "This is not the {} I chose.", "My {} is the wrong colour."],
    ["Please cancel my {} order.", "Stop the {} from shipping.", "I ordered the {} by mistake."],
]
# Two useful answers to each problem.
_ANSWERS = [
    ["Send us a photo and we will replace the {}.", "I have ordered you a new {}, free of charge."],
    ["I have traced it: your {} arrives on Friday.", "I will chase the courier and write today."],
    ["I have refunded the second charge.", "The extra payment will be back in three days."],
    [
        "Print the label under Orders and post it free.",
        "I have booked a pickup for the {} tomorrow.",
    ],
    ["Sorry! The right {} ships today.", "We will swap the {} at our cost this week."],
    [
        "Done. The order is cancelled and refunded.",
        "I have stopped it, and you will not be charged.",
    ],
]
# Some are shorter than the useful answers and some longer, so that length alone does not tell.
_BRUSH_OFFS = [
    "That is not our problem.",
    "Read the manual.",
    "Nothing can be done about the {}.",
    "You must have made a mistake.",
    "Try again some other time, maybe.",
    "We are far too busy to look at your {} right now.",
    "Lots of people complain about this, so get used to it.",
    "It is company policy not to discuss such things with customers.",
    "No idea. Ask somebody else about the {}, not me.",
]
_PERSONAL = [
    " Write to customer{n}@example.com.",
    " Call me on +1 202 555 01{n:02}.",
    " I paid with 4111 1111 1111 1111.",
    " Refund GB82 WEST 1234 5698 7654 32.",
    " My password is tulip{n}-{n}.",
    " My name is Dana Example, of 1{n} Elm Road.",
]
_SYSTEM = {"role": "system", "content": "You are a support agent."}
_START = datetime(2026, 1, 5, 9, tzinfo=UTC)


def generate(seed: int = 0) -> list[str]:
    """Return the lines of a JSON Lines file. A ticket's `planted` field names its fault."""
    rng = random.Random(seed)
    tickets: list[Ticket] = []
    for goods, (questions, answers) in product(_GOODS, zip(_PROBLEMS, _ANSWERS, strict=True)):
        for question in questions:
            good, bad = rng.choice(answers).format(goods), rng.choice(_BRUSH_OFFS).format(goods)
            tickets.append(_ticket(len(tickets), question.format(goods), good, bad, rng))
    rng.shuffle(tickets)
    fresh = iter(list(tickets))

    def plant(fault: str, count: int) -> list[Ticket]:
        chosen = [next(fresh) for _ in range(count)]
        for ticket in chosen:
            ticket["planted"] = fault
        return chosen

    for n, ticket in enumerate(plant("personal data", 25)):
        ticket["prompt"][-1]["content"] += _PERSONAL[n % len(_PERSONAL)].format(n=n)
    for ticket in plant("empty reply", 4):
        ticket["rejected"] = _reply("")
    for ticket in plant("identical replies", 3):
        ticket["rejected"] = ticket["chosen"]
    for ticket in plant("overlong reply", 2):
        ticket["rejected"] = _reply("Please hold. " * 1000)
    for ticket in plant("wrong label", 6):
        ticket.update(_reversed(ticket))
    tickets += plant("duplicate", 12)
    for ticket in plant("outvoted", 8):
        tickets += [ticket | {"rater": "rater-8"}, _reversed(ticket) | {"rater": "rater-9"}]
    tickets += [_reversed(ticket) | {"rater": "rater-9"} for ticket in plant("tied vote", 2)]
    lines = [json.dumps(ticket) for ticket in tickets]
    lines += [line[:80] for line in lines[:2]]  # cut off in mid-write
    rng.shuffle(lines)
    return lines


def _ticket(number: int, question: str, good: str, bad: str, rng: random.Random) -> Ticket:
    return {
        "prompt": [_SYSTEM, {"role": "user", "content": question}],
        "chosen": _reply(good),
        "rejected": _reply(bad),
        "customer": f"customer-{rng.randrange(60)}",
        "rater": f"rater-{rng.randrange(5)}",
        "time": (_START + timedelta(hours=number)).isoformat(),
    }


def _reply(text: str) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": text}]


def _reversed(ticket: Ticket) -> Ticket:
    return ticket | {"chosen": ticket["rejected"], "rejected": ticket["chosen"]}
