"""The table `[agent_policy]` of headwater.toml."""

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from headwater.settings.methods import MethodSettings
from headwater.settings.schema import Settings
from headwater.settings.table import SMALL_CHAT_MODEL, Count, Listed, OneOrMore, Positive
from headwater.settings.training import TrainingSettings
from headwater.settings.user_code import NAME_OF_CODE

Level = Literal["trajectory", "step", "group"]


class AgentPolicySettings(TrainingSettings, MethodSettings):
    """Train a language model to act, from episodes. `epochs` counts the passes of cloning."""

    model: str = SMALL_CHAT_MODEL
    """The Hugging Face causal language model to start from, by name or folder."""
    environment: str | None = None
    """Where the agent acts: `sql`, or your own as `file.py:Class`. Unset: learn from logs alone."""
    sources: OneOrMore = []
    """The sources to take episodes from. Unset: all but those that another method claims."""
    expert_reward: float = 1.0
    """An episode with at least this reward, or with none, is a demonstration."""
    same_task: Literal["prompt", "segment"] = "prompt"
    """What two logged episodes must share to be compared: `prompt` or `segment`."""
    levels: Annotated[list[Level], Listed] = list(get_args(Level))
    """The preferences that follow cloning: any of `trajectory`, `step` and `group`, or none."""
    segmentation: Literal["fixed", "entropy", "model"] = "fixed"
    """How a demonstration is cut into groups of steps: `fixed`, `entropy` or `model`."""
    groups: Count = 3
    """The number of groups in an episode, with `fixed` segmentation."""
    group_steps: Count | None = None
    """The number of steps in a group, with `fixed` segmentation. It overrides `groups`."""
    segmenter: str | None = None
    """The language model that finds sub-tasks, with `model` segmentation. Unset: `model`."""
    curriculum: bool = True
    """Begin with the groups that are short and easy to tell apart."""
    rollouts: Count = 5
    """Continuations from which a group's value is estimated."""
    beta: Positive = 0.3
    """DPO's beta. A higher value keeps the policy closer to the cloned one."""
    steps: Count | None = None
    """Optimizer steps on preferences. Unset: a pass over the largest level, and at least 3."""
    preference_rate: Positive | None = None
    """The learning rate on preferences. Unset: a fifth of `learning_rate`."""
    max_episodes: Count | None = None
    """Demonstrations to clone, and tasks to be judged on. Unset: all of them."""
    explored: Count | None = None
    """Demonstrations to explore from. Unset: 8 on a CPU, all on a GPU."""
    max_steps: Count = 10
    """The most actions in a rollout, unless its demonstration has more."""
    max_new_tokens: Count = 64
    """The most tokens in an action."""
    max_length: Annotated[int, Field(ge=16)] = 4096
    """The most tokens in an episode. A longer one loses its last steps."""
    temperature: Positive = 1.0
    """The sampling temperature while exploring."""
    step_seconds: Positive = 30.0
    """How long the environment may take over an action."""

    @model_validator(mode="after")
    def _names_an_environment(self) -> Self:
        name = self.environment
        if name is not None and name != "sql" and not re.match(NAME_OF_CODE, name):
            raise ValueError('environment must be "sql" or "file.py:Class"')
        return self

    def validate_in(self, project: Settings) -> None:
        project.require_sources(self.sources, "agent_policy.sources")
