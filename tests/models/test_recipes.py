from dataclasses import replace

import pytest

from headwater.errors import InputError
from headwater.models.hub import locate
from headwater.models.policy.recipes import drift
from headwater.models.policy.recipes.catalogue import RECIPES
from headwater.models.policy.recipes.context import RecipeContext
from headwater.models.policy.trainer import Trainer
from headwater.records.examples import Origin, Reply
from headwater.settings.training import PolicySettings
from headwater.storage.cache import Cache
from support import DEVICE, assistant, pair, user

PAIRS = [pair(f"Question {n}?", "Gladly", "No.") for n in range(4)]


def turn(n, reply, good, feedback=None, history=()):
    origin = Origin(id=f"chat {n}", voters=(f"chat {n}",))
    return Reply(origin, [user(f"Question {n}?"), *history], [assistant(reply)], good, feedback)


REPLIES = [turn(n, "Stop asking", False, "That is rude") for n in range(3)]
REPLIES += [turn(0, "Gladly", True, "Thanks", [assistant("Stop asking"), user("That is rude")])]


def length(replies):
    return [len(reply.reply[0]["content"]) for reply in replies]


@pytest.fixture
def run(models):
    def run(recipe, minimize=list, reward=length, pairs=PAIRS, replies=REPLIES, **settings):
        policy = PolicySettings(max_new_tokens=6, learning_rate=0.01, **settings)
        trainer = Trainer(locate("chat", "", models), DEVICE, Cache(), policy, 0)
        RECIPES[recipe](context := RecipeContext(trainer, pairs, replies, minimize, reward))
        return context

    return run


def text_of(messages):
    return messages[0]["content"]


@pytest.mark.parametrize(
    ("recipe", "examples"),
    [("sft", 5), ("dpo", 4), ("kto", 12), ("online_dpo", 5), ("spin", 10), ("drift", 7)],
)
def test_each_recipe_trains_on_what_suits_it_and_repeats_itself(run, recipe, examples):
    trainer = run(recipe).trainer
    assert len(trainer.consumed) == examples
    assert run(recipe).trainer.version == trainer.version or DEVICE.type == "cuda"


def test_drift_keeps_its_negatives_renews_its_positives_and_never_trains_on_the_complaint(run):
    context = run("drift")
    warm_start, *pairs = (example.raw for example in context.trainer.consumed)
    assert (text_of(warm_start.chosen), text_of(warm_start.rejected)) == ("Gladly", "Stop asking")
    first, second = pairs[:3], pairs[3:]
    assert [(p.prompt, p.rejected) for p in first] == [(p.prompt, p.rejected) for p in second]
    assert [p.chosen for p in first] != [p.chosen for p in second]
    assert not any("rude" in text_of(p.prompt) or len(p.prompt) > 1 for p in pairs)
    assert {p.origin for p in pairs} == {replace(r.origin, generated=True) for r in REPLIES}
    assert 0 < context.metrics["diversity"] <= 1


@pytest.mark.parametrize("heeded", [0.5, 1.0])
def test_drift_shows_the_complaint_only_to_a_model_that_heeds_one(run, monkeypatch, heeded):
    asked, sample = [], Trainer.sample

    def recording(trainer, requests, *more):
        asked.extend(trainer.tokenizer.decode(request.prompt) for request in requests)
        return sample(trainer, requests, *more)

    monkeypatch.setattr(Trainer, "sample", recording)
    monkeypatch.setattr(drift, "share_heeded", lambda _: heeded)
    assert run("drift").metrics["drift.heeded"] == heeded
    assert {"That is rude" in prompt for prompt in asked} == {heeded == 1}


def test_only_minimized_samples_are_trained_on_and_a_cut_one_teaches_nothing_of_ending(run):
    def minimize(replies):
        return [
            None if "1" in r.origin.id else replace(r, reply=[assistant("[X_1].")]) for r in replies
        ]

    context = run("drift", minimize, replies=REPLIES[:3], rounds=1)
    trainer = context.trainer
    assert [text_of(example.raw.chosen) for example in trainer.consumed] == ["[X_1]."] * 2
    assert context.left_out["chat 1"] == "no_usable_sample"
    chosen, rejected = (
        trainer.tokenizer.decode(sequence.tokens) for sequence in trainer.consumed[0].sequences
    )
    assert (chosen[-6:], rejected[-11:]) == ("[X_1].", "Stop asking")


def test_online_pairs_are_the_best_and_the_worst_whatever_a_prompt_adds_to_its_rewards(run):
    seen = []

    def shifted(replies):
        seen.extend(replies)
        return [n + 100 * len(str(r.prompt)) for n, r in zip(length(replies), replies, strict=True)]

    pairs = [example.raw for example in run("online_dpo", reward=shifted).trainer.consumed]
    assert pairs == [example.raw for example in run("online_dpo").trainer.consumed]
    for trained in pairs:
        lengths = length(reply for reply in seen if reply.prompt == trained.prompt)
        assert (len(text_of(trained.chosen)), len(text_of(trained.rejected))) == (
            max(lengths),
            min(lengths),
        )


def test_a_recipe_without_its_kind_of_data_says_so(run):
    with pytest.raises(InputError, match="drift learns from replies that users disliked"):
        run("drift", replies=[])
    with pytest.raises(InputError, match="wrote no usable reply"):
        run("online_dpo", reward=lambda replies: [0.0] * len(replies))
