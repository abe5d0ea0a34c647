"""The settings of the models, and of the training loop that they share."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.labels import Knob
from headwater.settings.table import SMALL_CHAT_MODEL, Count, Listed, Name, Positive, Private, Table
from headwater.settings.user_code import NAME_OF_CODE

RecipeName = Literal[
    "auto", "sft", "dpo", "kto", "online_dpo", "drift", "spin", "iterative_dpo", "ppo", "grpo",
    "none",
]  # fmt: skip
Regularizer = Literal["kl", "forward_kl", "js", "chi2", "tv", "alpha", "wasserstein", "none"]
VERIFIERS = ("exact", "number", "pattern")
Recipes = Annotated[list[RecipeName], Listed, Field(min_length=1)]


class TrainingSettings(Table):
    weights: Literal["lora", "all"] = "lora"
    """What trains: a `lora` adapter on each linear layer but the output head, or `all` weights."""
    rank: Count = 8
    """The LoRA adapter's rank. Its alpha is twice this."""
    layers: Count | None = None
    """Train only this many of the top layers. Unset: all of them."""
    epochs: Count = 1
    """Passes over the training examples."""
    batch_size: Count = 4
    """Examples per optimizer step. Those that share a prompt stay together, even beyond this."""
    learning_rate: Positive = 2e-4
    """AdamW's peak learning rate. With `weights = "all"`, try a tenth or less."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """How the learning rate decays: `linear`, `cosine` or `constant`."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of steps over which the learning rate rises to its peak."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    """Seconds between saves of the training state, from which a killed run resumes."""


class Sharded(TrainingSettings):
    shards: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of shards, each trained on different people. An erasure retrains only theirs."""
    period: Literal["day", "week", "month"] | None = None
    """Give each `day`, `week` or `month` of the rows' time its own shards, and train it once."""

    @property
    def is_divided(self) -> bool:
        return self.shards > 1 or self.period is not None

    @model_validator(mode="after")
    def _validate_shards(self) -> Self:
        if self.is_divided and self.weights == "all":
            raise ValueError(
                'shards and periods merge as adapters, so they need weights = "lora".'
                " To train all weights, remove both settings"
            )
        return self


class RewardModelSettings(Sharded):
    """The Bradley-Terry reward model. The training loop and shards are for `transformer`."""

    kind: Literal["embedding", "transformer", "none"] = "embedding"
    """`embedding` is a linear head on a frozen encoder, `transformer` tunes it, `none` skips it."""
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    """The reward model's Hugging Face encoder, by name or folder."""
    l2: Positive | None = None
    """The L2 penalty on an `embedding` model's embedding weights. Unset: by cross-validation."""
    max_length: Annotated[int, Field(ge=16)] | None = None
    """The most tokens that a `transformer` reward model reads. Unset: as many as it can."""
    per_annotator: bool = False
    """Also store each annotator's weights on the preference features. Needs kind `embedding`."""
    knobs: Private[dict[Name, Knob]] = {}

    @property
    def uses_features(self) -> bool:
        return self.per_annotator or bool(self.knobs)


class Wasserstein(Table):
    """The geometry behind `policy.regularizer = "wasserstein"`."""

    cost: Literal["cosine", "euclidean"] = "cosine"
    """The distance between two tokens' input embeddings: `cosine` or `euclidean`."""
    epsilon: Positive | None = None
    """Sinkhorn's blur, in units of `cost`. Unset: 0.4 of a typical nearest-token distance."""
    support: Annotated[int, Field(ge=2, le=1024)] = 32
    """The number of likeliest tokens compared at each position. All others share one bin."""
    iterations: Annotated[int, Field(ge=1, le=10_000)] = 30
    """Iterations of Sinkhorn's algorithm."""


class PolicySettings(Sharded):
    """The tuned language model."""

    model: str = SMALL_CHAT_MODEL
    """The Hugging Face causal language model to tune, by name or folder."""
    recipe: Recipes = ["auto"]
    """`auto` uses all the feedback. Or a recipe such as `dpo`, a list to chain, or `none`."""
    trainer: Annotated[list[str], Field(min_length=1)] | None = None
    """Your own training command, as a list of arguments, which runs in place of a recipe."""
    learning_rate: Positive | None = None  # type: ignore[assignment]
    """AdamW's peak learning rate. Unset: lower for a wider model, more steps, or all weights."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The training precision. `auto` is bfloat16 on a GPU, and on a CPU where that is faster."""
    load_in_4bit: bool = False
    """Hold the base model's weights in 4 bits (QLoRA), to train, judge and serve in less memory."""
    thinking: bool = False
    """Let a reasoning model think before it answers, when it is sampled, judged and served."""
    max_unsupported: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Stop if the model's chat template cannot express more than this share of the examples."""
    merge: Literal["auto", "sum", "mean"] = "auto"
    """How shards' updates combine: `sum`, `mean`, or `auto`, a sum that shrinks as they agree."""
    loss: Literal["sigmoid", "ipo", "simpo"] = "sigmoid"
    """The loss on preference pairs: `sigmoid` (DPO's), `ipo` or `simpo`."""
    beta: Positive | None = None
    """The pull towards the reference model. Unset: 0.1; 2 for `simpo`; 0.05 for `ppo`, `grpo`."""
    gamma: Annotated[float, Field(ge=0)] = 0.5
    """The target reward margin of the `simpo` loss."""
    bad_weight: Positive | None = None
    """`kto`'s weight on a bad reply, relative to a good one. Unset: the two kinds weigh alike."""
    max_pairs: Count | None = None
    """Examples per recipe and period, divided among the shards. Unset: all of them."""
    max_length: Annotated[int, Field(ge=16)] | None = None
    """The most tokens in a prompt and its reply. Old turns are cut. Unset: the model's context."""
    rounds: Count | None = None
    """Rounds of sampling and training. Unset: 1 for `online_dpo`, 2 for the others that sample."""
    samples: Annotated[int, Field(ge=2)] = 4
    """Replies that `online_dpo`, `ppo` and `grpo` sample for each prompt."""
    max_new_tokens: Count = 128
    """The most tokens in a sampled reply."""
    temperature: Positive = 0.7
    """The temperature at which replies are sampled."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The nucleus from which replies are sampled. `ppo` and `grpo` use the whole distribution."""
    reward: str = "reward_model"
    """The reward in `ppo`, `grpo`: `reward_model`, `exact`, `number`, `pattern`, `file.py:name`."""
    reward_pattern: Private[str | None] = None
    """The regex that the reward `pattern` seeks in a reply. A group must capture the answer."""
    updates: Count | None = None
    """Optimizer steps on each batch of samples. Unset: 1 for `grpo`, 2 for `ppo`."""
    clip: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The clip range of `ppo` and `grpo`: how far a token's probability ratio may move from 1."""
    mask_unfinished: bool = False
    """In `ppo` and `grpo`, do not train on a reply that reaches `max_new_tokens`."""
    regularizer: Regularizer = "kl"
    """`ppo`'s and `grpo`'s penalty: kl, wasserstein, forward_kl, js, chi2, tv, alpha or none."""
    wasserstein: Wasserstein = Wasserstein()
    experts: Annotated[int, Field(ge=1, le=64)] | None = None
    """Routed adapters on each feed-forward layer. Unset: 4 with a routing reward, or plain LoRA."""
    routing_reward: Literal["none", "smooth", "relative", "loss"] = "none"
    """Even out the experts in `ppo` and `grpo`: by a `loss`, or a `smooth` or `relative` reward."""
    routing_weight: Annotated[float, Field(ge=0)] = 0.2
    """The weight of `routing_reward`, relative to the task's reward."""

    @property
    def reinforces(self) -> bool:
        return not {"ppo", "grpo"}.isdisjoint(self.recipe)

    @property
    def verifies(self) -> bool:
        """Whether the reward is a rule or a function, which can also score held-out prompts."""
        return self.reinforces and self.reward != "reward_model"

    @property
    def needs_reward_model(self) -> bool:
        ranks_samples = not {"online_dpo", "iterative_dpo"}.isdisjoint(self.recipe)
        return ranks_samples or (self.reinforces and not self.verifies)

    @property
    def writes_text(self) -> bool:
        return not {"auto", "sft", "dpo", "kto"}.issuperset(self.recipe)

    @property
    def expert_count(self) -> int | None:
        return self.experts or (None if self.routing_reward == "none" else 4)

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        built_in = ("reward_model", *VERIFIERS)
        if self.reward not in built_in and not re.match(NAME_OF_CODE, self.reward):
            raise ValueError(f"reward must be {', '.join(built_in)} or file.py:function")
        if "none" in self.recipe and len(self.recipe) > 1:
            raise ValueError('the recipe "none" cannot be chained with others')
        if self.reward == "pattern" and self.reward_pattern is None:
            raise ValueError('reward = "pattern" needs reward_pattern')
        if not self.reinforces and (self.regularizer, self.routing_reward) != ("kl", "none"):
            raise ValueError('regularizer and routing_reward need the recipe "ppo" or "grpo"')
        if self.load_in_4bit and (self.weights == "all" or self.expert_count):
            raise ValueError('load_in_4bit needs weights = "lora", without experts')
        if self.expert_count and (self.weights == "all" or self.is_divided):
            raise ValueError(
                'experts need weights = "lora" and, as they do not merge, shards = 1 and no period'
            )
        return self


class Dissatisfaction(Table):
    """How a user's next message is read, where a reply in a chat has no rating."""

    judge: str | None = None
    """A language model to judge the user's next message. Unset: phrases of complaint and thanks."""
