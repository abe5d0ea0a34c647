"""The table `[control_policy]` of headwater.toml."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import Count, OneOrMore, Positive


class ControlPolicySettings(MethodSettings):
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

    def validate_in(self, project: Settings) -> None:
        project.require_sources(self.sources, "control_policy.sources")

    @property
    def claims(self) -> list[str]:
        return self.sources
