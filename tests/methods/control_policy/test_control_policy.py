"""The transformer critic, its N-step targets, and environments that misbehave."""

import json

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from headwater.errors import InputError
from headwater.methods.control_policy import tsac
from headwater.methods.control_policy.environment import GymAdapter, Spaces
from headwater.methods.control_policy.logged_episodes import transitions_of
from headwater.methods.control_policy.networks import Actor, Critics
from headwater.methods.control_policy.replay import Replay, n_step_targets
from headwater.methods.control_policy.rollouts import FAULTS
from headwater.methods.control_policy.settings import ControlPolicySettings
from headwater.methods.control_policy.tsac import SoftActorCritic
from headwater.models.isolation import FailedCallError
from headwater.records.episodes import Episode, Turn
from headwater.records.examples import Origin
from support import DEVICE, user

SPACES = Spaces(1, np.float32([-2]), np.float32([2]), 3)


class InProcess(GymAdapter):
    """The adapter, called without a process of its own."""

    def call(self, method, *arguments):
        return getattr(self, method)(*arguments)


def make_agent(env, **overrides):
    small = {"steps": 110, "warm_up": 50, "actor_updates": 2, "width": 8}
    return SoftActorCritic(
        env, ControlPolicySettings(environment="", **small | overrides), 0, DEVICE
    )


def test_a_value_depends_on_no_later_action():
    torch.manual_seed(0)
    critics, states, actions = Critics(3, 2, 16, 2, 4), torch.randn(5, 3), torch.randn(5, 4, 2)
    changed = actions.clone()
    changed[:, 2] += 1
    whole, other = critics(states, actions), critics(states, changed)
    torch.testing.assert_close(
        [other[..., :2], critics(states, actions[:, :2])], [whole[..., :2]] * 2
    )
    assert (other[..., 2:] != whole[..., 2:]).all()
    assert (whole[0] != whole[1]).all()


def test_the_actor_s_density_is_a_squashed_gaussian_s():
    actor, states = Actor(3, -torch.ones(2), torch.ones(2), 8).double(), torch.randn(4, 3).double()
    outputs = []
    actor.layers[-1].register_forward_hook(lambda _layer, _inputs, output: outputs.append(output))
    actions, log_densities = actor(states, torch.manual_seed(0))
    mean, log_std = outputs[0].chunk(2, -1)
    oracle = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform())
    torch.testing.assert_close(log_densities, oracle.log_prob(actions).sum(-1))


def test_targets_have_their_closed_form_and_stop_at_a_terminal():
    terminal, steps = torch.tensor([[False] * 4, [False] * 3 + [True]]), np.arange(1, 5)
    targets = n_step_targets(torch.full((2, 4), 2.0), terminal, torch.full((2, 4), 7.0), 0.9)
    expected = 2 * (1 - 0.9**steps) / 0.1 + 0.9**steps * 7 * ~terminal.numpy()
    assert targets.numpy() == pytest.approx(expected)


def test_no_window_crosses_an_episode_or_the_end():
    replay = Replay(20, 1, 1)
    for step in range(11):
        replay.add([step], [0], 0, [step + 1], step == 3, step == 7)
    steps, masks = replay.windows(2000, 5, torch.manual_seed(0))
    windows = {tuple(window[mask].tolist()) for window, mask in zip(steps, masks, strict=True)}
    episodes = (range(4), range(4, 8), range(8, 11))
    assert windows == {
        tuple(episode[a:b])
        for episode in episodes
        for a in range(4)
        for b in range(a + 1, 5)
        if episode[a:b]
    }


def test_a_window_of_one_has_the_clipped_double_q_target():
    agent = make_agent(InProcess("Pendulum-v1", 99), window=1)
    agent.replay.add([1, 0, 0], [0.5], -3.0, [0, 1, 2], False, True)  # a time limit, so it goes on
    agent.actor.forward = lambda states, _: (
        torch.full((len(states), 1), 0.25, device=DEVICE),
        None,
    )
    agent._rng = torch.manual_seed(0)
    agent.sample_windows()
    both = agent.critics(
        torch.tensor([[0.0, 1, 2]], device=DEVICE), torch.tensor([[[0.25]]], device=DEVICE)
    )
    assert agent._windows[2][0].unique().item() == pytest.approx(-3 + 0.98 * both.min().item())


class Ring:
    """Three states. A positive action moves on, any other stays, and state 2 pays."""

    def call(self, method, action=None):
        if method == "spaces":
            return Spaces(3, np.float32([-1]), np.float32([1]), 30)
        if method == "reset":
            self.state = self.steps = 0
            return np.eye(3, dtype=np.float32)[0]
        reward, self.steps = float(self.state == 2), self.steps + 1
        self.state = (self.state + int(action[0] > 0)) % 3
        return np.eye(3, dtype=np.float32)[self.state], reward, False, self.steps == 30


@pytest.mark.parametrize("target", ["hard", "polyak"])
def test_on_a_chain_the_critic_learns_a_fixed_policy_s_values_from_another_s_steps(
    target, monkeypatch
):
    monkeypatch.setattr(tsac, "_POLYAK", 0.1)
    sizes = {"warm_up": 300, "steps": 700, "window": 3, "width": 16, "layers": 1}
    agent = make_agent(Ring(), **sizes, discount=0.5, target=target, learning_rate=5e-3)
    rng = np.random.default_rng(0)
    agent.player.play = lambda _, steps, play=agent.player.play: play(
        lambda _: rng.choice([-1.0, 1.0], 1), steps
    )
    agent.actor.forward = lambda states, _: (torch.ones(len(states), 1, device=DEVICE), None)
    agent._actor_losses = lambda: iter(())
    agent.learn(lambda *_: None)
    values = np.linalg.solve(np.eye(3) - 0.5 * np.roll(np.eye(3), 1, 1), [0, 0, 1])
    start = agent.actor.standardize(torch.eye(3, device=DEVICE)[1:2])
    estimates = (
        agent.critics(start, torch.tensor([[[1.0], [-1], [1]]], device=DEVICE)) * agent.reward_scale
    )
    expected = [0.5 * values[2], 0.5 + 0.25 * values[2], 0.75 + 0.125 * values[0]]
    assert estimates.mean((0, 1)).tolist() == pytest.approx(expected, abs=0.06)


def test_a_run_that_is_killed_within_an_episode_ends_at_the_same_weights(tmp_path):
    (whole := make_agent(InProcess("Pendulum-v1", 99))).learn(lambda *_: None)

    class Interrupted(InProcess):
        def step(self, action):
            if self._steps == 85:
                raise KeyboardInterrupt
            return super().step(action)

    file = tmp_path / "state.safetensors"
    with pytest.raises(KeyboardInterrupt):
        make_agent(Interrupted("Pendulum-v1", 99), checkpoint_seconds=0).learn(
            lambda *_: None, file
        )
    assert file.exists()
    (resumed := make_agent(InProcess("Pendulum-v1", 99))).learn(lambda *_: None, file)
    exactly = {"atol": 0, "rtol": 0} if DEVICE.type == "cpu" else {"atol": 1e-3, "rtol": 1e-3}
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), **exactly)


def test_a_fault_cuts_its_episode_and_three_in_a_row_stop_the_run(caplog):
    class Flaky(Ring):
        def __init__(self, failing):
            self.failing, self.calls = failing, 0

        def call(self, method, action=None):
            self.calls += method == "step"
            if method == "step" and self.calls in self.failing:
                raise FailedCallError("took over 1 s")
            return super().call(method, action)

    agent = make_agent(Flaky({10}))
    agent.learn(lambda *_: None)
    assert [end for end, _ in agent.learning_curve()] == [9, 39, 69, 99]
    assert (agent.player.counts[FAULTS], agent.replay.terminal.any()) == (1, False)
    assert "took over 1 s. Such an episode is cut short" in caplog.text
    with pytest.raises(InputError, match="3 episodes in a row failed"):
        make_agent(Flaky({10, 15, 20})).learn(lambda *_: None)


@pytest.mark.parametrize(
    ("name", "message"),
    [("CartPole-v1", "needs continuous actions.*are Discrete"), ("Pendulm-v1", "Did you mean")],
)
def test_an_unsuitable_environment_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        GymAdapter(name, 9)


def test_logged_steps_are_scaled_and_an_early_end_is_a_terminal():
    def steps(*turns, reward=None):
        logged = tuple(Turn(json.dumps(action), json.dumps(state), r) for action, state, r in turns)
        transitions = transitions_of(Episode(Origin(id=""), [user("[0]")], logged, reward), SPACES)
        return transitions and [
            tuple(np.asarray(value).item() for value in step) for step in transitions
        ]

    assert steps(([1], [5], -1), (-9, [6], 2)) == [
        (0, 0.5, -1, 5, False, False),
        (5, -1, 2, 6, True, True),
    ]
    assert steps(*[([0], [1], None)] * 3, reward=4)[-1] == (1, 0, 4, 1, False, True)
    for unfit in (([1, 2], [5], 0), ("left", [5], 0), ([1], [1e99], 0), ([1], [5], None)):
        assert steps(unfit) is None
