"""Let a policy go on from any point of an episode. Many go at once, to share the model's work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from headwater.errors import InputError
from headwater.hashing import digest
from headwater.methods.agent_policy.settings import AgentPolicySettings
from headwater.methods.agent_policy.text_environment import Outcome
from headwater.models.isolation import FaultError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.progress import log
from headwater.records.episodes import Episode, Turn, as_messages

Act = Callable[[str, Sequence[str]], Outcome]  # an environment's step, which may raise FaultError

_PATIENCE = 3  # faults


@dataclass
class Run:
    episode: Episode  # whose task it is
    prefix: tuple[Turn, ...]
    most: int | None = None  # further turns
    turns: list[Turn] = field(default_factory=list)
    reward: float | None = 0.0  # None after a fault
    done: bool = False


class Explorer:
    def __init__(
        self, policy: CausalModel, act: Act, settings: AgentPolicySettings, seed: int
    ) -> None:
        self._policy, self._act, self._settings, self._seed = policy, act, settings, seed
        self._renderer = policy.renderer(settings.max_length)
        self.calls = self.faults = 0

    def play(self, runs: Sequence[Run], temperature: float, task: str) -> None:
        """A run that is out of steps or of room ends with the reward that it has."""
        how, seen = Sampling(self._settings.max_new_tokens, temperature), dict[str, int]()
        seeds = {}
        for run in runs:  # by content, and by its number among those that are alike
            key = digest([self._seed, task, run.episode.prompt, run.prefix, run.most])
            seen[key] = seen.get(key, 0) + 1
            seeds[id(run)] = int(digest([key, seen[key]])[:15], 16)
        while going := [(run, prompt) for run in runs if (prompt := self._prompt(run))]:
            requests = [
                Request(prompt, seeds[id(run)] if temperature else 0) for run, prompt in going
            ]
            for (run, _), sample in zip(
                going, self._policy.sample(requests, how, task), strict=True
            ):
                self._step(run, sample.text)

    def _prompt(self, run: Run) -> tuple[int, ...] | None:
        so_far, settings = [*run.prefix, *run.turns], self._settings
        run.done |= len(so_far) >= max(settings.max_steps, len(run.episode.turns))
        if run.done or len(run.turns) == run.most:
            return None
        try:
            messages = run.episode.prompt + as_messages(so_far)
            return self._renderer.prompt(
                messages, settings.max_new_tokens, run.episode.origin.tools, cut=False
            )
        except UnusableError:
            run.done = True
            return None

    def _step(self, run: Run, action: str) -> None:
        self.calls += 1
        try:
            actions = [turn.action for turn in [*run.prefix, *run.turns]]
            observation, run.reward, run.done = self._act(run.episode.task, [*actions, action])
            run.turns.append(Turn(action, observation))
        except FaultError as fault:
            run.reward, run.done, self.faults = None, True, self.faults + 1
            what = (
                f"On the task of the row {run.episode.origin.id}, agent_policy.environment {fault}."
            )
            if self.faults >= _PATIENCE and 2 * self.faults > self.calls:
                raise InputError(
                    f"{what} Over half of its steps failed. HEADWATER_DEBUG=1 shows tracebacks."
                ) from None
            if self.faults == 1:
                log.warning(f"{what} Such rollouts are left out, and counted.")
