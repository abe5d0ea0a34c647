"""The table `[control_policy]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import Count, OneOrMore, Positive

ROUND_STEPS = 20  # a round takes this many steps in the environment, and as many critic updates


class ControlPolicySettings(MethodSettings):
    """Train a policy for a continuous Gymnasium environment, by SAC with a transformer critic."""

    retired = {"polyak": 0.02, "round_steps": 20}

    environment: str
    """A Gymnasium id such as `Pendulum-v1`, or `file.py:Class`. Needs the extra `control`."""
    sources: OneOrMore = []
    """The sources whose logged episodes fill the replay buffer before training begins."""
    steps: Count = 10_000
    """Steps to take in the environment, including the warm-up."""
    warm_up: Annotated[int, Field(ge=16)] = 500
    """Random steps before any update. They also set the scale of observations and rewards."""
    window: Annotated[int, Field(ge=1, le=64)] = 8
    """The most actions that the critic reads at once."""
    target: Literal["hard", "polyak"] = "hard"
    """`hard` values a round's states once, with no target critic. `polyak` keeps an average."""
    actor_updates: Count = 8
    """Updates of the actor in each round of 20 steps."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.98
    """The factor by which a reward is discounted for each step."""
    batch_size: Count = 64
    """Windows in an update of the critic."""
    learning_rate: Positive = 2e-3
    """AdamW's step size."""
    width: Annotated[int, Field(ge=8, le=4096, multiple_of=4)] = 32
    """The hidden size of the critic, which has four heads. The actor is twice as wide."""
    layers: Annotated[int, Field(ge=1, le=32)] = 2
    """Transformer layers in the critic."""
    max_episode_steps: Count = 1000
    """The time limit of an episode, if the environment sets none."""
    test_episodes: Count = 30
    """Episodes that each policy plays for the gate."""
    step_seconds: Positive = 30.0
    """How long the environment may take over a step."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    """How often the state is saved, for a killed run to resume from."""

    @model_validator(mode="after")
    def _has_steps_to_learn_in(self) -> Self:
        if self.steps < self.warm_up + ROUND_STEPS:
            raise ValueError(f"steps must exceed warm_up by {ROUND_STEPS} or more")
        return self

    def validate_in(self, project: Settings) -> None:
        project.require_sources(self.sources, "control_policy.sources")

    @property
    def claims(self) -> list[str]:
        return self.sources
