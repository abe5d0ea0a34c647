"""T-SAC (arXiv 2503.03660): Soft Actor-Critic with a transformer critic and N-step targets.

A round plays, then updates the critics, then the actor. README.md lists the departures.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from headwater.methods.control_policy.environment import Environment
from headwater.methods.control_policy.logged_episodes import Transition
from headwater.methods.control_policy.networks import Actor, Critics
from headwater.methods.control_policy.replay import Replay, n_step_targets
from headwater.methods.control_policy.rollouts import Player, actor_policy, random_policy, seed_for
from headwater.methods.control_policy.settings import ROUND_STEPS, ControlPolicySettings
from headwater.models.loading import one_thread, seeded
from headwater.models.training import Batch, Report, train
from headwater.settings.training import TrainingSettings

_INITIAL_ALPHA = 0.02  # the weight of the entropy bonus
_POLYAK = 0.02  # the share of the way to the critics that a `polyak` target moves in each update


class SoftActorCritic(nn.Module):
    """The actor, the critics and any target critics, with the replay buffer that trains them."""

    def __init__(
        self,
        env: Environment,
        settings: ControlPolicySettings,
        seed: int,
        device: torch.device,
        logged: Sequence[Transition] = (),
    ) -> None:
        super().__init__()
        self.settings, self._seed, self._device = settings, seed, device
        spaces = env.call("spaces")
        sizes = spaces.observations, len(spaces.low)
        low, high = torch.tensor(spaces.low), torch.tensor(spaces.high)
        with seeded(seed):
            self.actor = Actor(spaces.observations, low, high, 2 * settings.width)
            self.critics = Critics(*sizes, settings.width, settings.layers, settings.window)
        self.targets = None
        if settings.target == "polyak":
            self.targets = deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor(_INITIAL_ALPHA).log())
        self.reward_scale = nn.Buffer(torch.ones(()))
        self.replay, self._logged = Replay(len(logged) + settings.steps, *sizes), len(logged)
        for transition in logged:
            self.replay.add(*transition)
        self.player = Player(env, self.replay, seed)
        self.to(device)

    def learn(self, report: Report, checkpoint: Path | None = None) -> None:
        """Warm up with random actions and train, resuming from `checkpoint` if it exists."""
        settings, player = self.settings, self.player
        player.play(random_policy(self.replay.actions.shape[1], self._seed), settings.warm_up)
        self._set_scales()
        if checkpoint and checkpoint.exists():
            player.prepare_to_resume()
        batch = partial(Batch, ids=["of the replay"], tokens=1, ends_round=False)
        one_round = [batch(partial(self._critic_losses, update)) for update in range(ROUND_STEPS)]
        one_round += [batch(self._actor_losses)] * (settings.actor_updates - 1)
        one_round.append(batch(self._actor_losses, ends_round=True))
        batches = one_round * ((settings.steps - settings.warm_up) // ROUND_STEPS)

        def on_update(*_: object) -> None:
            while player.finished:
                step, total = player.finished.pop(0)
                report({"return": total, "alpha": self.log_alpha.exp().item()}, step - self._logged)

        rate, seconds = settings.learning_rate, settings.checkpoint_seconds
        loop = TrainingSettings(learning_rate=rate, schedule="constant", checkpoint_seconds=seconds)
        memory = {f"replay.{name}": tensor for name, tensor in vars(self.replay).items()}
        memory |= {"counts": player.counts, **self.state_dict()}
        with one_thread():
            train(self, batches, loop, on_update, checkpoint, "Training (control)", memory=memory)

    def learning_curve(self) -> list[tuple[int, float]]:
        """Return the last step and the return of each episode that was played and has ended."""
        ends = (self.replay.last[self._logged :].nonzero()[:, 0] + 1).tolist()
        rewards = self.replay.rewards[self._logged :]
        return [(end, float(rewards[start:end].sum())) for start, end in pairwise([0, *ends])]

    @torch.no_grad()
    def sample_windows(self) -> None:
        """Draw a round's windows with their N-step targets, valuing each state they reach once."""
        settings, replay = self.settings, self.replay
        steps, mask = replay.windows(ROUND_STEPS * settings.batch_size, settings.window, self._rng)
        values, critics = torch.zeros(int(replay.size)), self.targets or self.critics
        for chunk in steps[mask].unique().split(2048):
            # The smaller of the two critics' values for one sampled action, with no entropy bonus.
            states = self.actor.standardize(replay.after[chunk].to(self._device))
            actions = self.actor(states, self._rng)[0]
            values[chunk] = critics(states, actions[:, None]).amin(0)[:, 0].cpu()
        rewards = replay.rewards[steps] / self.reward_scale.item()
        targets = n_step_targets(rewards, replay.terminal[steps], values[steps], settings.discount)
        windows = (replay.before[steps[:, 0]], replay.actions[steps], targets, mask)
        self._windows = [tensor.to(self._device).split(settings.batch_size) for tensor in windows]

    def _critic_losses(self, update: int) -> Iterator[Tensor]:
        if update == 0:  # a round begins
            self._rng = torch.Generator().manual_seed(seed_for(self._seed, int(self.replay.size)))
            self.player.play(actor_policy(self.actor, self._rng), ROUND_STEPS)
            self.sample_windows()
        if self.targets:
            with torch.no_grad():
                following: list[Tensor] = [*self.targets.parameters()]
                torch._foreach_lerp_(following, [*self.critics.parameters()], _POLYAK)
        observations, actions, targets, mask = (batches[update] for batches in self._windows)
        errors = self.critics(self.actor.standardize(observations), actions) - targets
        yield (errors.square() * mask).sum() / mask.sum()

    def _actor_losses(self) -> Iterator[Tensor]:
        """Yield the sum of the actor's loss and that of the entropy weight, alpha."""
        count = 2 * self.settings.batch_size
        steps = torch.randint(int(self.replay.size), [count], generator=self._rng)
        states = self.actor.standardize(self.replay.before[steps].to(self._device))
        actions, log_densities = self.actor(states, self._rng)
        self.critics.requires_grad_(False)
        values = self.critics(states, actions[:, None]).amin(0)
        self.critics.requires_grad_()
        excess_entropy = actions.shape[1] - log_densities.detach().mean()  # over its target
        alpha = self.log_alpha.exp().detach()
        yield alpha * log_densities.mean() - values.mean() + 0.01 * self.log_alpha * excess_entropy

    def _set_scales(self) -> None:
        """Scale states and values to be near 1, which a normalized transformer can reach."""
        size = int(self.replay.size)
        observations, rewards = self.replay.before[:size], self.replay.rewards[:size]
        self.actor.centre.copy_(observations.mean(0))
        self.actor.spread.copy_(observations.std(0).where(observations.std(0) > 1e-6, 1.0))
        horizon = min(1 / (1 - self.settings.discount), size / max(1, int(self.replay.last.sum())))
        self.reward_scale.fill_(float(rewards.abs().mean()) * horizon / 2 or 1.0)
