"""The settings of the two policies that learn from episodes."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.table import SMALL_CHAT_MODEL, Count, Listed, OneOrMore, Positive, Table
from headwater.settings.training import Tuning
from headwater.user_code import NAME_OF_CODE

Level = Literal["trajectory", "step", "group"]
LEVELS: tuple[Level, ...] = ("trajectory", "step", "group")


class AgentPolicy(Tuning):
    """With this table, a language model learns to act from episodes. `epochs` are of cloning."""

    model: str = SMALL_CHAT_MODEL
    """A Hugging Face causal language model, by name or folder."""
    environment: str | None = None
    """`sql`, or your own as `file.py:Class`. Unset: it learns from the logs alone."""
    sources: OneOrMore = []
    """Those to take episodes from. Unset: all but `control_policy`'s."""
    expert_reward: float = 1.0
    """An episode with at least this reward, or with none, is a demonstration."""
    same_task: Literal["prompt", "segment"] = "prompt"
    """What two logged episodes must share to be compared."""
    levels: Annotated[list[Level], Listed] = list(LEVELS)
    """The preferences that follow cloning: `trajectory`, `step` and `group`, or none."""
    segmentation: Literal["fixed", "entropy", "model"] = "fixed"
    """How a demonstration is cut into groups."""
    groups: Count = 3
    """For `fixed`: groups in an episode."""
    group_steps: Count | None = None
    """For `fixed`: steps in a group, in place of `groups`."""
    segmenter: str | None = None
    """For `model`: the language model that says where a sub-task begins. Unset: `model`."""
    curriculum: bool = True
    """Begin with the groups that are short and easy to tell apart."""
    rollouts: Count = 5
    """Continuations from which a group's worth is estimated."""
    beta: Positive = 0.3
    """How firmly the preferences hold the policy to its clone."""
    steps: Count | None = None
    """Optimizer steps on preferences. Unset: a pass over the largest set, and at least 3."""
    preference_rate: Positive | None = None
    """Their step size. Unset: a fifth of `learning_rate`."""
    max_episodes: Count | None = None
    """Demonstrations to clone, and tasks to be judged on. Unset: 128 on a CPU, all on a GPU."""
    explored: Count | None = None
    """Demonstrations to explore from. Unset: 8 on a CPU, all on a GPU."""
    max_steps: Count = 10
    """Actions in a rollout."""
    max_new_tokens: Count = 64
    """The length of an action."""
    max_length: Annotated[int, Field(ge=16)] = 4096
    """Tokens in an episode. A longer one loses its last steps."""
    temperature: Positive = 1.0
    """Of exploring."""
    step_seconds: Positive = 30.0
    """How long the environment may take over an action."""

    @model_validator(mode="after")
    def _names_an_environment(self) -> Self:
        if self.environment not in (None, "sql") and not re.match(
            NAME_OF_CODE, self.environment or ""
        ):
            raise ValueError('environment is "sql" or "file.py:Class"')
        return self


class ControlPolicy(Table):
    """With this table, SAC with a transformer critic learns a continuous Gymnasium environment."""

    environment: str
    """A Gymnasium id such as `Pendulum-v1`, or `file.py:Class`. Needs the extra `control`."""
    sources: OneOrMore = []
    """Those whose logged episodes fill the replay before it begins."""
    steps: Count = 10_000
    """In the environment, with the warm-up."""
    warm_up: Annotated[int, Field(ge=16)] = 500
    """Steps at random before any update. They also set the scale of observations and rewards."""
    window: Annotated[int, Field(ge=1, le=64)] = 8
    """The most actions that the critic reads at once."""
    target: Literal["hard", "polyak"] = "hard"
    """Copy the critic after each round, or follow it slowly."""
    polyak: Annotated[float, Field(gt=0, le=1)] = 0.02
    """For `polyak`: the share of the way that the target moves with each update."""
    round_steps: Count = 20
    """Steps in the environment in a round, and as many updates of the critic."""
    actor_updates: Count = 8
    """In a round."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.98
    """For each step."""
    batch_size: Count = 64
    """Windows in an update."""
    learning_rate: Positive = 2e-3
    """AdamW's step size."""
    width: Annotated[int, Field(ge=8, le=4096, multiple_of=4)] = 32
    """Of the critic, which has four heads. The actor is twice as wide."""
    layers: Annotated[int, Field(ge=1, le=32)] = 2
    """Of the critic."""
    max_episode_steps: Count = 1000
    """Where the environment sets no limit of its own."""
    test_episodes: Count = 30
    """That each policy plays for the gate."""
    step_seconds: Positive = 30.0
    """How long the environment may take over a step."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    """How often the state is saved, for a killed run to resume from."""

    @model_validator(mode="after")
    def _has_steps_to_learn_in(self) -> Self:
        if self.steps < self.warm_up + self.round_steps:
            raise ValueError("steps must exceed warm_up by round_steps or more")
        return self
