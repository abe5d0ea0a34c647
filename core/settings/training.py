"""The settings of the models, and of the training loop that they share."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.labels import Knob
from headwater.settings.table import (
    SMALL_CHAT_MODEL,
    Count,
    Listed,
    Name,
    Positive,
    Private,
    Share,
    Table,
)
from headwater.settings.user_code import NAME_OF_CODE

RecipeName = Literal[
    "sft", "dpo", "kto", "online_dpo", "drift", "spin", "iterative_dpo", "ppo", "grpo", "none"
]
Regularizer = Literal["kl", "forward_kl", "js", "chi2", "tv", "alpha", "wasserstein", "none"]
VERIFIERS = ("exact", "number", "pattern")
Recipes = Annotated[list[RecipeName], Listed, Field(min_length=1)]


class TrainingSettings(Table):
    weights: Literal["lora", "all"] = "lora"
    """Train a LoRA adapter on every linear layer but the output head, or the weights themselves."""
    rank: Count = 8
    """The adapter's rank. Its alpha is twice this."""
    layers: Count | None = None
    """Train only this many of the top layers. Unset: all of them."""
    epochs: Count = 1
    """Passes over the examples."""
    batch_size: Count = 4
    """Examples per optimizer step. Those that share a prompt stay together, even beyond this."""
    learning_rate: Positive = 2e-4
    """AdamW's highest step size. With `weights = "all"`, try a tenth or less."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the step size falls."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of steps over which it first rises."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    """How often the state is saved, for a killed run to resume from."""


class Sharded(TrainingSettings):
    shards: Annotated[int, Field(ge=1, le=64)] = 1
    """Train this many parts, each on its own people, so that an erasure retrains only theirs."""

    @model_validator(mode="after")
    def _can_merge(self) -> Self:
        if self.shards > 1 and self.weights == "all":
            raise ValueError('shards merge as adapters, so they need weights = "lora"')
        return self


class RewardModelSettings(Sharded):
    """The Bradley-Terry reward model. The settings of the training loop are for `transformer`."""

    kind: Literal["embedding", "transformer", "none"] = "embedding"
    """A linear head on frozen embeddings, a fine-tuned encoder, or no reward model at all."""
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A Hugging Face model, by name or folder."""
    l2: Positive = 3.0
    """For `embedding`: the strength of the penalty on the weights."""
    max_length: Annotated[int, Field(ge=16)] = 256
    """For `transformer`: tokens in the last user message and the reply together."""
    per_annotator: bool = False
    """For `embedding`: also store each annotator's own weights on the preference features."""
    knobs: Private[dict[Name, Knob]] = {}

    @property
    def uses_features(self) -> bool:
        return self.per_annotator or bool(self.knobs)


class Wasserstein(Table):
    """The geometry behind `policy.regularizer = "wasserstein"`."""

    cost: Literal["cosine", "euclidean"] = "cosine"
    """The distance between two tokens' input embeddings."""
    epsilon: Positive | None = None
    """The blur, in units of that distance. Unset: 0.4 of a token's usual distance to the next."""
    support: Annotated[int, Field(ge=2, le=1024)] = 32
    """The likeliest tokens at each place. All others share one bin."""
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 30
    """Of Sinkhorn's algorithm."""


class PolicySettings(Sharded):
    """The tuned language model."""

    model: str = SMALL_CHAT_MODEL
    """A Hugging Face causal language model, by name or folder."""
    recipe: Recipes = ["dpo"]
    """A recipe or a list to chain, such as `sft`, `dpo`, `kto`, `ppo` or `grpo`; or `none`."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is float32 on a CPU, where bfloat16 pays only with AVX-512 BF16 or AMX."""
    merge: Literal["sum", "mean"] = "sum"
    """How the shards' updates combine. Take `mean` where each shard alone trains to the full."""
    loss: Literal["sigmoid", "ipo", "simpo"] = "sigmoid"
    """The loss on pairs."""
    beta: Positive | None = None
    """How firmly it is held to its reference. Unset: 0.1; 2 for `simpo`; 0.05 for `ppo`, `grpo`."""
    gamma: Annotated[float, Field(ge=0)] = 0.5
    """For `simpo`: the margin that it aims for."""
    bad_weight: Positive = 1.0
    """For `kto`: the weight of a bad reply beside a good one's."""
    max_pairs: Count | None = None
    """Examples per recipe, divided among the shards. Unset: 128 on a CPU, all of them on a GPU."""
    max_length: Annotated[int, Field(ge=16)] = 1024
    """Tokens in a prompt and one reply. The oldest turns are cut to fit."""
    rounds: Count | None = None
    """Rounds of sampling and training. Unset: 1 for `online_dpo`, 2 for the others that sample."""
    samples: Annotated[int, Field(ge=2)] = 4
    """For `online_dpo`, `ppo` and `grpo`: replies per prompt."""
    max_new_tokens: Count = 128
    """The length of a sampled reply."""
    temperature: Positive = 0.7
    """Of sampled replies."""
    top_p: Annotated[Share, Field(gt=0)] = 0.9
    """Of sampled replies. `ppo` and `grpo` draw from the whole distribution."""
    reward: str = "reward_model"
    """For `ppo`, `grpo`: `reward_model`, `exact`, `number`, `pattern`, or `file.py:function`."""
    reward_pattern: Private[str | None] = None
    """For `pattern`: what a reply must hold. What a group captures must also be the answer."""
    updates: Count | None = None
    """Optimizer steps on each batch of samples. Unset: 1 for `grpo`, 2 for `ppo`."""
    clip: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """How far those steps may gain by moving a token's probability, as a share of it."""
    mask_unfinished: bool = False
    """For `ppo` and `grpo`: do not train on a reply that reaches `max_new_tokens`."""
    regularizer: Regularizer = "kl"
    """For both: `kl`, `wasserstein`, `forward_kl`, `js`, `chi2`, `tv`, `alpha` or `none`."""
    wasserstein: Wasserstein = Wasserstein()
    experts: Annotated[int, Field(ge=1, le=64)] | None = None
    """Routed adapters on each feed-forward layer. Unset: 4 with a routing reward, or plain LoRA."""
    routing_reward: Literal["none", "smooth", "relative"] = "none"
    """For `ppo` and `grpo`: also reward replies that the experts share out firmly and evenly."""
    routing_weight: Annotated[float, Field(ge=0)] = 0.2
    """That reward's size, beside the task's."""

    @property
    def reinforces(self) -> bool:
        return not {"ppo", "grpo"}.isdisjoint(self.recipe)

    @property
    def verifies(self) -> bool:
        """It is rewarded by a rule or a function, which can also judge it on held-out prompts."""
        return self.reinforces and self.reward != "reward_model"

    @property
    def needs_reward_model(self) -> bool:
        ranks = not {"online_dpo", "iterative_dpo"}.isdisjoint(self.recipe)
        return ranks or (self.reinforces and not self.verifies)

    @property
    def writes_text(self) -> bool:
        return not {"sft", "dpo", "kto"}.issuperset(self.recipe)

    @property
    def expert_count(self) -> int | None:
        return self.experts or (None if self.routing_reward == "none" else 4)

    @model_validator(mode="after")
    def _can_reinforce(self) -> Self:
        if self.reward not in ("reward_model", *VERIFIERS) and not re.match(
            NAME_OF_CODE, self.reward
        ):
            raise ValueError(
                'reward is "reward_model", "exact", "number", "pattern" or "file.py:function"'
            )
        if "none" in self.recipe and len(self.recipe) > 1:
            raise ValueError('the recipe "none" stands alone')
        if self.reward == "pattern" and self.reward_pattern is None:
            raise ValueError('reward = "pattern" needs reward_pattern')
        if not self.reinforces and (self.regularizer, self.routing_reward) != ("kl", "none"):
            raise ValueError('regularizer and routing_reward need the recipe "ppo" or "grpo"')
        if self.expert_count and (self.weights == "all" or self.shards > 1):
            raise ValueError(
                'experts need weights = "lora", and shards = 1 since they do not merge'
            )
        return self


class Dissatisfaction(Table):
    """How a user's next message is read, where a reply in a chat has no rating."""

    judge: str | None = None
    """A language model to ask. Unset: phrases of complaint and of thanks decide."""
