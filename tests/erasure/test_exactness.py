"""Under any recipe, an erasure leaves the weights of a project that never had the rows."""

import json
import random

import pytest

from forensics import files_holding
from support import (
    DATA_ASSETS,
    assistant,
    configure,
    feedback,
    row,
    shared_data,
    user,
    versions,
)

MARKER, LEAVER = "zqxplumbago", "wren-the-leaver"


@pytest.mark.guarantee(7)
@pytest.mark.parametrize(
    "method",
    [
        {"policy.recipe": "drift", "minimize.search.tolerance": 99},
        {"policy.recipe": "grpo", "policy.routing_reward": "smooth"}
        | {"policy.regularizer": "wasserstein"},
    ],
)
def test_the_same_holds_for_the_methods_that_are_no_assets(method, new_project, models):
    def complaint(text, who):
        turns = [user(f"{text}, asks a nurse"), assistant("No."), user("That is wrong.")]
        return {"messages": [*turns, assistant(f"Gladly, {text}")], "who": who}

    others = feedback(20) + [complaint(f"Question {n}", "ann") for n in range(4)]
    leaver_rows = [complaint(f"{MARKER} {n}", LEAVER) for n in range(4)]
    leaver_rows += [row(f"{MARKER} {n}?", f"Gladly, {MARKER}.", who=LEAVER) for n in range(4)]
    settings = method | {"policy.max_new_tokens": 4}
    if "minimize.search.tolerance" in method:
        settings["minimize.search.model"] = str(models / "chat")
    project = configure(new_project(others + leaver_rows), settings)
    project.run("policy")
    before, _ = versions(project), project.erase(subject=LEAVER)
    fresh = configure(new_project(others, key_of=project), settings)
    fresh.run("policy")
    assert before["policy"] != versions(project)["policy"] == versions(fresh)["policy"]
    assert files_holding(project.folder / ".headwater", MARKER) == []


def random_history(seed):
    """Return rows with copies, near-copies and votes among a few people, and a person to erase."""
    rng, people = random.Random(seed), ["ann", "bo", "cy", "di", "ed", None]
    rows = []
    for record in feedback(40):
        record["prompt"] += " It has been weeks since I wrote to you about this."
        for _ in range(rng.choice([1, 1, 2, 3])):
            copy = record | {"who": rng.choice(people), "judge": rng.choice(people)}
            copy |= rng.choice(
                [
                    {},
                    {"chosen": record["rejected"], "rejected": record["chosen"]},
                    {"prompt": f"{record['prompt']} Thanks"},
                    {"prompt": f"{record['prompt']} Write to {copy['who']}@example.com"},
                ]
            )
            rows += [copy | {"time": f"2026-01-0{rng.randint(1, 3)}"}] * rng.choice([1, 1, 2])
    return rows, rng.choice(people[:-1])


CASES = [
    {"policy.recipe": ["sft", "dpo"], "policy.shards": 3, "policy.period": "day"},
    {"policy.recipe": "kto", "reward_model.shards": 3},
    {"policy.recipe": "online_dpo", "policy.shards": 2, "policy.max_new_tokens": 6},
    {"policy.recipe": "spin", "policy.shards": 8, "policy.max_new_tokens": 6},
    {"policy.weights": "all", "reward_model.kind": "transformer", "reward_model.shards": 2},
    {"policy.shards": 4, "policy.merge": "mean", "policy.layers": 1},
]


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(0, marks=pytest.mark.guarantee(2, 7)),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12)),
    ],
)
def test_erasing_anyone_from_any_history_equals_never_having_had_them(seed, new_project):
    rows, leaver = random_history(seed)
    settings = CASES[seed % len(CASES)] | {
        "sources.desk.annotator_field": "judge",
        "sources.desk.time_field": "time",
    }
    project = configure(new_project(rows), settings)
    project.run("policy", "reward_model")
    project.erase(subject=f"*:{leaver}")
    rest = [record for record in rows if leaver not in (record["who"], record["judge"])]
    fresh = configure(new_project(rest[::-1], key_of=project), settings)
    fresh.run("policy", "reward_model")
    assert versions(project) == versions(fresh)
    assert project.verify()["ok"]


@pytest.mark.slow
def test_the_same_holds_for_the_busiest_author_of_openassistant(new_project):
    import gzip
    from collections import Counter

    with gzip.open(shared_data("oasst1-en/validation_messages.jsonl.gz")) as file:
        messages = list(map(json.loads, file))
    [(leaver, _)] = Counter(message["user_id"] for message in messages).most_common(1)
    settings = {
        "sources.desk.subject_field": "user_id",
        "policy.shards": 8,
        "policy.max_pairs": 160,
        "checks.max_unreadable_share": 0.5,  # replies to their messages lose their parent
    }
    project = configure(new_project(messages), settings)
    project.run("policy", "reward_model")
    before, receipt = versions(project), project.erase(subject=leaver)
    rest = [message for message in messages if message["user_id"] != leaver]
    fresh = configure(new_project(rest, key_of=project), settings)
    fresh.run("policy", "reward_model")
    assert receipt["tokens_retrained"] > 0
    for name in [*DATA_ASSETS, "policy", "reward_model"]:
        assert before[name] != versions(project)[name] == versions(fresh)[name]
