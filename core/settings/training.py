"""The settings of the models, and of the training loop that they share."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from headwater.settings.labels import Knob
from headwater.settings.table import SMALL_CHAT_MODEL, Count, Name, Positive, Share, Table

RecipeName = Literal["sft", "dpo", "kto", "online_dpo", "drift", "spin", "iterative_dpo"]
Recipes = Annotated[
    list[RecipeName],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(min_length=1),
]


class Tuning(Table):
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
    shards: Annotated[int, Field(ge=1, le=64)] = 1
    """Train this many parts, each on its own people, so that an erasure retrains only theirs."""

    @model_validator(mode="after")
    def _can_merge(self) -> Self:
        if self.shards > 1 and self.weights == "all":
            raise ValueError('shards merge as adapters, so they need weights = "lora"')
        return self


class RewardModel(Tuning):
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
    knobs: dict[Name, Knob] = {}

    @property
    def uses_features(self) -> bool:
        return self.per_annotator or bool(self.knobs)


class Policy(Tuning):
    """The tuned language model."""

    model: str = SMALL_CHAT_MODEL
    """A Hugging Face causal language model, by name or folder."""
    recipe: Recipes = ["dpo"]
    """`sft`, `dpo`, `kto`, `online_dpo`, `drift`, `spin` or `iterative_dpo`, or a list to chain."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is float32 on a CPU, where bfloat16 pays only with AVX-512 BF16 or AMX."""
    merge: Literal["sum", "mean"] = "sum"
    """How the shards' updates combine. Take `mean` where each shard alone trains to the full."""
    loss: Literal["sigmoid", "ipo", "simpo"] = "sigmoid"
    """The loss on pairs."""
    beta: Positive | None = None
    """How firmly the loss holds the policy to its reference. Unset: 0.1, or 2 for `simpo`."""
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
    """For `online_dpo`: replies per prompt, of which the best and the worst are paired."""
    max_new_tokens: Count = 128
    """The length of a sampled reply."""
    temperature: Positive = 0.7
    """Of sampled replies."""
    top_p: Annotated[Share, Field(gt=0)] = 0.9
    """Of sampled replies."""

    @property
    def needs_reward_model(self) -> bool:
        return not {"online_dpo", "iterative_dpo"}.isdisjoint(self.recipe)

    @property
    def writes_text(self) -> bool:
        return self.needs_reward_model or not {"drift", "spin"}.isdisjoint(self.recipe)


class Dissatisfaction(Table):
    """How a user's next message is read, where a reply in a chat has no rating."""

    judge: str | None = None
    """A language model to ask. Unset: phrases of complaint and of thanks decide."""


class RecipeComparison(Table):
    """With this table, online DPO is compared with offline DPO under the settings of `[policy]`."""

    judge: str | None = None
    """A language model to compare replies. Unset: a reward model fitted to the held-out pairs."""
    prompts: Count = 32
    """Held-out prompts that each policy answers."""
    seeds: Count = 1
    """Times that each recipe is trained."""
