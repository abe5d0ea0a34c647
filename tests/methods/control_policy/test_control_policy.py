"""The transformer critic, its N-step targets, and environments that misbehave."""

import json

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from headwater.errors import InputError
from headwater.methods.control_policy.learner import SoftActorCritic
from headwater.methods.control_policy.logs import steps_of
from headwater.methods.control_policy.networks import Actor, Critics
from headwater.methods.control_policy.replay import Replay, n_step_targets
from headwater.methods.control_policy.settings import ControlPolicySettings
from headwater.methods.control_policy.simulator import Simulator, Spaces
from headwater.models.isolation import FaultError
from headwater.records.episodes import Episode, Turn
from headwater.records.examples import Origin
from support import DEVICE, user

SPACES = Spaces(1, np.float32([-2]), np.float32([2]), 3)


class Here(Simulator):
    def call(self, method, *arguments):
        return getattr(self, method)(*arguments)


def learner(simulation, **given):
    small = {"steps": 110, "warm_up": 50, "round_steps": 10, "actor_updates": 2, "width": 8}
    return SoftActorCritic(
        simulation, ControlPolicySettings(environment="", **small | given), 0, DEVICE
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
    seen = []
    actor.layers[-1].register_forward_hook(lambda *own: seen.append(own[2]))
    actions, found = actor(states, torch.manual_seed(0))
    mean, log_spread = seen[0].chunk(2, -1)
    oracle = TransformedDistribution(Normal(mean, log_spread.exp()), TanhTransform())
    torch.testing.assert_close(found, oracle.log_prob(actions).sum(-1))


def test_targets_have_their_closed_form_and_stop_at_a_terminal():
    terminal, steps = torch.tensor([[False] * 4, [False] * 3 + [True]]), np.arange(1, 5)
    found = n_step_targets(torch.full((2, 4), 2.0), terminal, torch.full((2, 4), 7.0), 0.9)
    expected = 2 * (1 - 0.9**steps) / 0.1 + 0.9**steps * 7 * ~terminal.numpy()
    assert found.numpy() == pytest.approx(expected)


def test_no_window_crosses_an_episode_or_the_end():
    replay = Replay(20, 1, 1)
    for at in range(11):
        replay.add([at], [0], 0, [at + 1], at == 3, at == 7)
    steps, counted = replay.windows(2000, 5, torch.manual_seed(0))
    found = {tuple(own[mask].tolist()) for own, mask in zip(steps, counted, strict=True)}
    episodes = (range(4), range(4, 8), range(8, 11))
    assert found == {
        tuple(own[a:b]) for own in episodes for a in range(4) for b in range(a + 1, 5) if own[a:b]
    }


def test_a_window_of_one_has_the_clipped_double_q_target():
    own = learner(Here("Pendulum-v1", 99), window=1, round_steps=1)
    own.replay.add([1, 0, 0], [0.5], -3.0, [0, 1, 2], False, True)  # a time limit, so it goes on
    own.actor.forward = lambda states, _: (torch.full((len(states), 1), 0.25, device=DEVICE), None)
    own._random = torch.manual_seed(0)
    own.prepare_round()
    both = own.targets(
        torch.tensor([[0.0, 1, 2]], device=DEVICE), torch.tensor([[[0.25]]], device=DEVICE)
    )
    assert own._windows[2][0].unique().item() == pytest.approx(-3 + 0.98 * both.min().item())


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
def test_on_a_chain_the_critic_learns_a_fixed_policy_s_values_from_another_s_steps(target):
    sizes = {"warm_up": 300, "steps": 700, "round_steps": 20, "window": 3, "width": 16, "layers": 1}
    own = learner(Ring(), **sizes, discount=0.5, target=target, polyak=0.1, learning_rate=5e-3)
    dice = np.random.default_rng(0)
    own.player.play = lambda _, steps, play=own.player.play: play(
        lambda _: dice.choice([-1.0, 1.0], 1), steps
    )
    own.actor.forward = lambda states, _: (torch.ones(len(states), 1, device=DEVICE), None)
    own._actor_losses = lambda: iter(())
    own.learn(lambda *_: None)
    values = np.linalg.solve(np.eye(3) - 0.5 * np.roll(np.eye(3), 1, 1), [0, 0, 1])
    start = own.actor.standardized(torch.eye(3, device=DEVICE)[1:2])
    found = own.critics(start, torch.tensor([[[1.0], [-1], [1]]], device=DEVICE)) * own.reward_scale
    expected = [0.5 * values[2], 0.5 + 0.25 * values[2], 0.75 + 0.125 * values[0]]
    assert found.mean((0, 1)).tolist() == pytest.approx(expected, abs=0.06)


def test_a_run_that_is_killed_within_an_episode_ends_at_the_same_weights(tmp_path):
    (whole := learner(Here("Pendulum-v1", 99))).learn(lambda *_: None)

    class Doomed(Here):
        def step(self, action):
            if self._steps == 85:
                raise KeyboardInterrupt
            return super().step(action)

    file = tmp_path / "state.safetensors"
    with pytest.raises(KeyboardInterrupt):
        learner(Doomed("Pendulum-v1", 99), checkpoint_seconds=0).learn(lambda *_: None, file)
    assert file.exists()
    (resumed := learner(Here("Pendulum-v1", 99))).learn(lambda *_: None, file)
    exactly = {"atol": 0, "rtol": 0} if DEVICE.type == "cpu" else {"atol": 1e-3, "rtol": 1e-3}
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), **exactly)


def test_a_fault_cuts_its_episode_and_three_in_a_row_stop_the_run(caplog):
    class Flaky(Ring):
        def __init__(self, failing):
            self.failing, self.calls = failing, 0

        def call(self, method, action=None):
            self.calls += method == "step"
            if method == "step" and self.calls in self.failing:
                raise FaultError("took over 1 s")
            return super().call(method, action)

    (own := learner(Flaky({10}))).learn(lambda *_: None)
    assert [end for end, _ in own.curve()] == [9, 39, 69, 99]
    assert (own.player.counts[1], own.replay.terminal.any()) == (1, False)
    assert "took over 1 s. Such an episode is cut short" in caplog.text
    with pytest.raises(InputError, match="3 episodes in a row failed"):
        learner(Flaky({10, 15, 20})).learn(lambda *_: None)


@pytest.mark.parametrize(
    ("name", "message"),
    [("CartPole-v1", "needs continuous actions.*are Discrete"), ("Pendulm-v1", "Did you mean")],
)
def test_an_unsuitable_environment_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        Simulator(name, 9)


def test_logged_steps_are_scaled_and_an_early_end_is_a_terminal():
    def steps(*turns, reward=None):
        said = tuple(Turn(json.dumps(action), json.dumps(seen), own) for action, seen, own in turns)
        found = steps_of(Episode(Origin(id=""), [user("[0]")], said, reward), SPACES)
        return found and [tuple(np.asarray(own).item() for own in step) for step in found]

    assert steps(([1], [5], -1), (-9, [6], 2)) == [
        (0, 0.5, -1, 5, False, False),
        (5, -1, 2, 6, True, True),
    ]
    assert steps(*[([0], [1], None)] * 3, reward=4)[-1] == (1, 0, 4, 1, False, True)
    for unfit in (([1, 2], [5], 0), ("left", [5], 0), ([1], [1e99], 0), ([1], [5], None)):
        assert steps(unfit) is None
