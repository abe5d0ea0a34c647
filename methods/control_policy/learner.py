"""T-SAC as batches for the one training loop. A round plays, then fits critics and actor."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from headwater.methods.control_policy.logs import Step
from headwater.methods.control_policy.networks import Actor, Critics
from headwater.methods.control_policy.playing import Act, Player, Simulation, at_random, seed_for
from headwater.methods.control_policy.replay import Replay, n_step_targets
from headwater.methods.control_policy.settings import ControlPolicySettings
from headwater.methods.control_policy.simulator import Spaces, Vector
from headwater.models.loading import one_thread, seeded
from headwater.models.training import Batch, Report, train
from headwater.settings.training import TrainingSettings

WEIGHTS = "actor.safetensors"

_FIRST_ALPHA = 0.02


class SoftActorCritic(nn.Module):
    def __init__(
        self,
        simulation: Simulation,
        settings: ControlPolicySettings,
        seed: int,
        device: torch.device,
        logged: Sequence[Step] = (),
    ) -> None:
        super().__init__()
        spaces: Spaces = simulation.call("spaces")
        self.settings, self._seed, self._device = settings, seed, device
        sizes, bounds = (
            (spaces.observations, len(spaces.low)),
            map(torch.tensor, (spaces.low, spaces.high)),
        )
        with seeded(seed):
            self.actor = Actor(spaces.observations, next(bounds), next(bounds), 2 * settings.width)
            self.critics = Critics(*sizes, settings.width, settings.layers, settings.window)
        self.targets = deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor(_FIRST_ALPHA).log())
        self.register_buffer("reward_scale", torch.ones(()))
        self.replay, self._logged = Replay(len(logged) + settings.steps, *sizes), len(logged)
        for step in logged:
            self.replay.add(*step)
        self.player = Player(simulation, self.replay, seed)
        self.to(device)

    reward_scale: Tensor

    def learn(self, report: Report, file: Path | None = None) -> None:
        settings, replay = self.settings, self.replay
        self.player.play(at_random(replay.actions.shape[1], self._seed), settings.warm_up)
        self._set_scales()
        if file and file.exists():
            self.player.forget_the_moment()
            self.player.finished.clear()
        batch = partial(Batch, ids=["of the replay"], tokens=1, ends_round=False)
        round_ = [batch(partial(self._critic_losses, at)) for at in range(settings.round_steps)]
        round_ += [batch(self._actor_losses)] * (settings.actor_updates - 1)
        round_.append(batch(self._actor_losses, ends_round=True))

        def on_episodes(*_: object) -> None:
            while self.player.finished:
                step, earned = self.player.finished.pop(0)
                report(
                    {"return": earned, "alpha": self.log_alpha.exp().item()}, step - self._logged
                )

        rounds = (settings.steps - settings.warm_up) // settings.round_steps
        how = TrainingSettings(learning_rate=settings.learning_rate, schedule="constant")
        how = how.model_copy(update={"checkpoint_seconds": settings.checkpoint_seconds})
        memory = {f"replay.{name}": own for name, own in vars(replay).items()}
        memory |= {"counts": self.player.counts, **self.state_dict()}
        with one_thread():
            train(
                self, round_ * rounds, how, on_episodes, file, "Training (control)", memory=memory
            )

    def curve(self) -> list[tuple[int, float]]:
        """Each episode that it played to some end: its last step, and its return."""
        ends = (self.replay.last[self._logged :].nonzero()[:, 0] + 1).tolist()
        rewards = self.replay.rewards[self._logged :]
        return [
            (end, float(rewards[start:end].sum()))
            for start, end in zip([0, *ends], ends, strict=False)
        ]

    @torch.no_grad()
    def values(self, observations: Tensor) -> Tensor:
        """The smaller of the targets' values for one drawn action. There is no entropy in it."""
        states = self.actor.standardized(observations.to(self._device))
        return self.targets(states, self.actor(states, self._random)[0][:, None]).amin(0)[:, 0]  # type: ignore[no-any-return]

    def prepare_round(self) -> None:
        """The states that this round's windows lead to are valued once, for all its updates."""
        settings, replay = self.settings, self.replay
        count = settings.round_steps * settings.batch_size
        steps, counted = replay.windows(count, settings.window, self._random)
        needed, values = steps[counted].unique(), torch.zeros(int(replay.size))
        values[needed] = torch.cat(
            [self.values(own) for own in replay.after[needed].split(2048)]
        ).cpu()
        rewards = replay.rewards[steps] / self.reward_scale.item()
        targets = n_step_targets(rewards, replay.terminal[steps], values[steps], settings.discount)
        parts = (replay.before[steps[:, 0]], replay.actions[steps], targets, counted)
        self._windows = [own.to(self._device).split(settings.batch_size) for own in parts]

    def _critic_losses(self, update: int) -> Iterator[Tensor]:
        if not update:
            self._random = torch.Generator().manual_seed(
                seed_for(self._seed, int(self.replay.size))
            )
            self.player.play(acting(self.actor, self._random), self.settings.round_steps)
            if self.settings.target == "hard":
                self._follow(1.0)
            self.prepare_round()
        if self.settings.target == "polyak":
            self._follow(self.settings.polyak)
        observations, actions, targets, counted = (own[update] for own in self._windows)
        errors = self.critics(self.actor.standardized(observations), actions) - targets
        yield (errors.square() * counted).sum() / counted.sum()

    def _actor_losses(self) -> Iterator[Tensor]:
        drawn = torch.randint(
            int(self.replay.size), [2 * self.settings.batch_size], generator=self._random
        )
        states = self.actor.standardized(self.replay.before[drawn].to(self._device))
        actions, log_densities = self.actor(states, self._random)
        self.critics.requires_grad_(False)
        values = self.critics(states, actions[:, None]).amin(0)
        self.critics.requires_grad_()
        surplus = actions.shape[1] - log_densities.detach().mean()  # over the target entropy
        alpha = self.log_alpha.exp().detach()
        yield alpha * log_densities.mean() - values.mean() + 0.01 * self.log_alpha * surplus

    @torch.no_grad()
    def _follow(self, share: float) -> None:
        torch._foreach_lerp_([*self.targets.parameters()], [*self.critics.parameters()], share)

    def _set_scales(self) -> None:
        """So that states and values are near 1, which a normalized transformer can reach."""
        size = int(self.replay.size)
        seen, rewards = self.replay.before[:size], self.replay.rewards[:size]
        self.actor.centre.copy_(seen.mean(0))
        self.actor.spread.copy_(seen.std(0).where(seen.std(0) > 1e-6, 1.0))
        horizon = min(1 / (1 - self.settings.discount), size / max(1, int(self.replay.last.sum())))
        self.reward_scale.fill_(float(rewards.abs().mean()) * horizon / 2 or 1.0)


def acting(actor: Actor, random: torch.Generator | None = None) -> Act:
    @torch.no_grad()
    def act(observation: Vector) -> Vector:
        state = actor.standardized(torch.tensor(observation, device=actor.centre.device))
        return actor(state, random)[0].cpu().numpy()  # type: ignore[no-any-return]

    return act


def save_actor(actor: Actor, folder: Path) -> None:
    save_file(actor.state_dict(), folder / WEIGHTS)


def load_actor(folder: Path) -> Actor:
    tensors = load_file(folder / WEIGHTS)
    width, observations = tensors["layers.0.weight"].shape
    (actor := Actor(observations, tensors["low"], tensors["high"], width)).load_state_dict(tensors)
    return actor
