"""Hierarchical preference learning, and the environments that it acts in."""

import math
import time
from functools import partial
from random import Random

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from headwater.errors import InputError
from headwater.methods.agent_policy.curriculum import assign_buckets, phases
from headwater.methods.agent_policy.environment import CheckedEnvironment
from headwater.methods.agent_policy.preferences import estimate_values, from_groups, from_rollouts
from headwater.methods.agent_policy.rollouts import Explorer, Rollout
from headwater.methods.agent_policy.segmentation import (
    action_entropies,
    by_entropy,
    by_model,
    evenly,
    spans,
)
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.methods.agent_policy.sql_environment import SqlEnvironment
from headwater.methods.agent_policy.trainer import (
    AgentTrainer,
    tokenize_episode,
    trainer_settings,
)
from headwater.models.hub import locate
from headwater.models.isolation import FailedCallError, Isolated
from headwater.models.policy.causal_model import Sample
from headwater.models.policy.trainer import Trainer
from headwater.records.episodes import Episode, Turn, ranked_episodes
from headwater.records.examples import Origin
from headwater.settings.user_code import UserCode
from headwater.storage.cache import Cache
from support import DEVICE, ingest, shared_data, user

SETTINGS = {"max_new_tokens": 3, "max_steps": 3, "rollouts": 2, "learning_rate": 0.01}


def episode(task, actions="abc", reward=1.0):
    turns = tuple(Turn(action, f"saw {step}") for step, action in enumerate(actions))
    return Episode(Origin(id=task + actions, voters=(task + actions,)), [user(task)], turns, reward)


EXPERTS = [episode(f"Question {n}?") for n in range(3)]


def spelling(task, actions):
    """Partial credit for each right letter, so that a rival always does worse."""
    return (f"saw {len(actions) - 1}", sum(map(str.__eq__, actions, "abc")) / 3, len(actions) == 3)


@pytest.fixture
def make_agent(models):
    def make(env_step=spelling, **overrides):
        settings = AgentPolicySettings(**SETTINGS | overrides)
        training = trainer_settings(settings).model_copy(update={"precision": "float32"})
        return AgentTrainer(
            Trainer(locate("chat", "", models), DEVICE, Cache(), training, 0), settings, env_step
        )

    return make


@given(
    st.integers(1, 30),
    st.lists(st.integers(-3, 40)),
    st.integers(1, 9),
    st.none() | st.integers(1, 9),
)
def test_segments_partition_an_episode(length, starts, groups, steps):
    for partition in (spans(starts, length), even := spans(evenly(length, groups, steps), length)):
        assert [step for start, end in partition for step in range(start, end)] == list(
            range(length)
        )
        assert all(start < end for start, end in partition)
    assert len(even) == (math.ceil(length / steps) if steps else min(groups, length))


@given(st.lists(st.tuples(st.integers(1, 5), st.sampled_from([0.2, 0.4, 1.0])), min_size=1))
def test_phases_are_nested_never_empty_and_end_with_every_pair(pairs):
    first, second, third = map(set, phases(assign_buckets(*zip(*pairs, strict=True)))[0])
    assert first
    assert first <= second <= third == set(range(len(pairs)))


def test_short_groups_with_wide_gaps_come_first_and_an_empty_phase_borrows():
    buckets = assign_buckets([1, 1, 1, 2, 2, 2, 3, 3, 3], [0.9, 0.5, 0.1] * 3)
    assert phases(buckets) == ([[0], [0, 1, 3], list(range(9))], [])
    assert phases(assign_buckets([1, 2, 3], [0.1, 0.5, 0.9])) == ([[0, 1, 2]] * 3, [1, 2])


def test_only_actions_are_scored_and_a_long_episode_keeps_its_first_steps(make_agent):
    trainer = make_agent().trainer
    [sequence] = tokenize_episode(trainer.renderer(), EXPERTS[0])[1].sequences
    scored = [token for token, has_loss in zip(*sequence, strict=True) if has_loss]
    assert trainer.tokenizer.decode(scored) == "a<|end|>\nb<|end|>\nc<|end|>\n"
    kept, example = tokenize_episode(trainer.renderer(len(sequence.tokens) - 1), EXPERTS[0])
    assert (len(kept.turns), example.change) == (2, "last_steps_cut")


def test_groups_begin_where_entropy_is_high_or_the_model_says(make_agent):
    trainer = make_agent().trainer
    [sequence] = tokenize_episode(trainer.renderer(), EXPERTS[0])[1].sequences
    logits = (
        trainer.model(torch.tensor([sequence.tokens], device=DEVICE)).logits[0, :-1].detach().cpu()
    )
    expected = (
        entropy(logits[list(sequence.loss_mask[1:])].softmax(-1), axis=1).reshape(3, -1).mean(1)
    )
    assert action_entropies(trainer, sequence) == pytest.approx(expected, abs=1e-4)
    assert by_entropy([np.array([1, 9, 2, 3, 4]), np.array([5, 6, 7, 10, 8])]) == [[1], [3]]

    class Reader:
        def choose(self, conversation, options, owners):
            return options.index("Yes" if "is:\nc" in conversation[0]["content"] else "No")

    assert by_model(Reader(), EXPERTS[0]) == [2]


def test_at_the_clone_the_three_preference_terms_are_three_ln_2(make_agent):
    agent = make_agent()
    agent.clone(EXPERTS)
    step = {level: [e for _, e in pairs] for level, pairs in agent.collect_pairs(EXPERTS).items()}
    assert list(step) == ["trajectory", "step", "group"]
    reference = agent.trainer.reference([e for batch in step.values() for e in batch])
    preferences = sum(losses.sum().item() for losses in agent.losses(reference, step))
    assert preferences == pytest.approx(3 * math.log(2), abs=1e-3)
    clone = agent.cloned[0][1]
    expected = -agent.trainer.log_probs([clone], "it")[0, 0]
    assert next(agent.losses(reference, {"cloning": [clone]})).item() == pytest.approx(
        expected.item(), abs=1e-4
    )


class Coin:
    """A policy that says `a` with a fixed probability, and otherwise `x`."""

    def __init__(self, trainer, probability):
        self.renderer, self.probability = trainer.renderer, probability

    def sample(self, requests, *_):
        return [
            Sample(
                {
                    "role": "assistant",
                    "content": "xa"[Random(repr(request)).random() < self.probability],
                },
                None,
                True,
            )
            for request in requests
        ]


def test_one_group_of_a_whole_episode_is_the_trajectory_s_pair(make_agent):
    agent = make_agent()
    explorer = Explorer(Coin(agent.trainer, 0), spelling, agent.settings, 0)
    whole = from_rollouts(explorer, EXPERTS, True)
    assert len(whole) == 3
    assert from_groups(explorer, [(expert, 0, 3) for expert in EXPERTS]) == whole


def test_a_group_s_value_has_the_exact_mean_and_variance(make_agent):
    """After one `a`, two more tosses must give another: V = 1 - 0.7 ** 2."""

    def two_heads(task, actions):
        return ("", float(actions.count("a") >= 2), len(actions) == 3)

    agent, value = make_agent(rollouts=5), 1 - 0.7**2
    explorer = Explorer(Coin(agent.trainer, 0.3), two_heads, agent.settings, 0)
    estimates = estimate_values(
        explorer, [Rollout(EXPERTS[0], (Turn("a", ""),)) for _ in range(300)]
    )
    assert np.mean(estimates) == pytest.approx(value, abs=0.04)
    assert np.var(estimates) == pytest.approx(value * (1 - value) / 5, rel=0.25)


def test_training_prefers_the_expert_and_repeats_itself(make_agent):
    first, second = make_agent(), make_agent()
    assert first.fit(EXPERTS) == second.fit(EXPERTS) == ["trajectory", "step", "group"]
    assert first.metrics["pairs.cloning"] == len(EXPERTS)
    assert first.trainer.version == second.trainer.version or DEVICE.type == "cuda"
    (clone := make_agent()).clone(EXPERTS)
    pairs = [e for e in first.trainer.consumed if len(e.sequences) == 2]
    gains = first.trainer.log_probs(pairs, "it") - clone.trainer.log_probs(pairs, "it")
    assert (gains[:, 0] > gains[:, 1]).float().mean() > 0.9


def test_logs_alone_train_what_needs_no_rollouts_and_say_so(make_agent):
    logs = [*EXPERTS, episode("Question 1?", "ax", 0.0), episode("Another?", "x", 0.0)]
    agent = make_agent(None)
    assert (agent.fit(logs), len(agent.cloned)) == (["trajectory"], 3)
    assert agent.trainer.consumed[-1].raw.origin.voters == ("Question 1?abc", "Question 1?ax")
    assert agent.notes == [
        f"No {n} pairs: they take rollouts, and there is no environment." for n in ("step", "group")
    ]
    with pytest.raises(InputError, match="2 below_expert_reward"):
        make_agent(None).fit(logs[3:])


def test_public_logs_become_episodes():
    rows = ingest(next(shared_data("tau-bench-airline").glob("*.json.gz"))).rows
    episodes = ranked_episodes(rows.with_columns(split=pl.lit("train")), "train", 0)
    assert (len(episodes), sum(logged.reward for logged in episodes)) == (152, 69)
    assert all(turn.action for logged in episodes for turn in logged.turns)


def test_a_failing_environment_is_left_out_until_it_mostly_fails(make_agent, caplog):
    def failing(tasks):
        def act(task, actions):
            if task in tasks:
                raise FailedCallError("took over 1 s")
            return spelling(task, actions)

        return act

    agent = make_agent(failing({"Question 0?"}), levels="trajectory")
    agent.fit(EXPERTS)
    assert (agent.metrics["environment_faults"], agent.metrics["pairs.trajectory"]) == (1, 2)
    assert "took over 1 s. Such rollouts are left out" in caplog.text
    with pytest.raises(InputError, match="Over half of its steps failed"):
        make_agent(failing({expert.task for expert in EXPERTS})).fit(EXPERTS)


def test_an_environment_that_raises_hangs_or_crashes_is_survived(tmp_path):
    (tmp_path / "world.py").write_text(
        "import os, time\nclass World:\n"
        "  def step(self, task, actions):\n    return eval(actions[-1])\n"
    )
    with Isolated(
        partial(CheckedEnvironment, UserCode("world.py:World", "it", tmp_path)), 0.5, "it"
    ) as world:
        for action, message in {
            "{}['secret']": "^raised KeyError at <string>:1$",
            "time.sleep(99)": "took over 0.5 s",
            "os._exit(1)": "crashed",
            "'', float('nan'), True": "finite reward",
        }.items():
            with pytest.raises(FailedCallError, match=message):
                world.call("step", "", [action])
            assert world.call("step", "", ["task + 'ok', 1, 0"]) == ("ok", 1.0, False)
    with pytest.raises(InputError, match="no method step"):
        CheckedEnvironment(object)


@pytest.fixture(scope="module")
def sql():
    return SqlEnvironment(seconds=0.2)


def test_the_sql_expert_is_right_by_a_count_in_python(sql):
    def table(name):
        return sql._db.execute(f"from {name}").fetchall()

    shop, good = dict(table("shops"))["Eastport"], dict(table("goods"))["tea"]
    units = sum(n for *key, n in table("sales") if key == [shop, good])
    task = next(
        task for task in sql._solutions if task.endswith("units in all of tea at Eastport?")
    )
    assert [sql.step(task, ["x", f"ANSWER {n}"])[1:] for n in (units, units + 1)] == [
        (1, True),
        (0, True),
    ]
    assert sql.step(task, [sql._solutions[task][-1]]) == (str(units), 0, False)


def test_a_query_reaches_no_file_changes_nothing_and_is_cut_off(sql, tmp_path):
    (secret := tmp_path / "secret.csv").write_text("a\nhidden\n")
    for query in (
        f"select * from '{secret}'",
        f"select * from read_text('{secret}')",
        f"select * from glob('{tmp_path}/*')",
        f"copy shops to '{tmp_path}/out.csv'",
        f"attach '{tmp_path}/out.db'",
        "set enable_external_access = true",
        "select 1; drop table shops",
        "delete from shops",
        "install httpfs",
        "",
    ):
        assert "Error" in sql.query(query)
    assert (list(tmp_path.iterdir()), sql.query("select count(*) from shops")) == ([secret], "16")
    started = time.monotonic()
    assert "too long" in sql.query("select sum(hash(range)) from range(100000000000)")
    assert time.monotonic() - started < 30
