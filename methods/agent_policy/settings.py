"""The table `[agent_policy]` of headwater.toml."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import SMALL_CHAT_MODEL, Count, Listed, OneOrMore, Positive
from headwater.settings.training import TrainingSettings
from headwater.settings.user_code import NAME_OF_CODE

Level = Literal["trajectory", "step", "group"]


LEVELS: tuple[Level, ...] = ("trajectory", "step", "group")


class AgentPolicySettings(TrainingSettings, MethodSettings):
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

    def validate_in(self, project: Settings) -> None:
        project.require_sources(self.sources, "agent_policy.sources")
