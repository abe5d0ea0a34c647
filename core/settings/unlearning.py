"""The settings of unlearning, and of the two tests of what a model still holds."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.table import Count, Listed, OneOrMore, Positive, Share, Table

Algorithm = Literal["npo", "simnpo", "grad_diff", "rmu"]


class UnlearnedPolicySettings(Table):
    """With this table, a model is made to forget. It also tunes `erase --method unlearn`."""

    retired = {"check_every": 2, "patience": 40, "steering": 2.0}

    method: Algorithm = "npo"
    """The unlearning algorithm: `npo`, `simnpo`, `grad_diff` or `rmu`."""
    model: str | None = None
    """The Hugging Face model that is to forget, by name or folder. Unset: the project's policy."""
    forget: str | None = None
    """A file of questions and answers to forget. Unset: the policy's rows that are now barred."""
    retain: str | None = None
    """A file of questions and answers to retain. Unset: the policy's other rows."""
    holdout: str | None = None
    """A file of unseen questions like those to forget. Unset, without files: the test split."""
    steps: Count = 80
    """The largest number of optimizer steps."""
    batch_size: Count = 8
    """Examples to forget in a step, beside as many to retain."""
    learning_rate: Positive | None = None
    """The learning rate. Unset: 1e-5 for whole weights, and 2e-4 for an adapter."""
    utility_floor: Share = 0.9
    """Keep only weights that leave the retained answers this share of their initial probability."""
    stop_at_holdout: bool = True
    """Stop once the answers to forget are as unlikely as those of the holdout."""
    beta: Positive | None = None
    """How fast the loss on a forgotten answer fades. Unset: 0.1 for `npo`, 4.5 for `simnpo`."""
    forget_weight: Positive | None = None
    """The weight of the loss on what is to be forgotten. Unset: 1, or 0.125 for `simnpo`."""
    retain_weight: Annotated[float, Field(ge=0)] = 1.0
    """The weight of the loss on what is retained. With 0, `grad_diff` is gradient ascent."""
    layer: Count | None = None
    """The layer that `rmu` steers, from 1. Unset: a quarter of the way up the trained layers."""
    weights: Literal["lora", "all"] = "all"
    """What trains in a named `model`: `lora` or `all`. The project's policy keeps its choice."""
    layers: Count | None = None
    """Train only this many of a named `model`'s top layers. Unset: all of them."""
    max_length: Annotated[int, Field(ge=16)] = 1024
    """The most tokens in a question and its answer together."""

    @model_validator(mode="after")
    def _validate_files(self) -> Self:
        needs_files = self.model or self.holdout or self.forget or self.retain
        if needs_files and not (self.forget and self.retain):
            raise ValueError("set both forget and retain, or unset them with model and holdout")
        return self


class ForgettingSettings(Table):
    """With this table, a model is tested for what it remembers of its data."""

    retired = {"min_k": 0.4}

    model: str | None = None
    """The asset or Hub model to test. Unset: `unlearned_policy` if it has files, else `policy`."""
    members: str | None = None
    """A file of the model's training data. Unset: what it was to forget, or the policy's rows."""
    holdout: str | None = None
    """A file of unseen data like `members`. Unset: `unlearned_policy`'s, or the test split."""
    control: str | None = None
    """The model retrained without the members: `policy`, or a Hugging Face name or folder."""
    reference: str | None = None
    """The pretrained model that `model` was tuned from. Unset: the policy's base, for a policy."""
    utility: OneOrMore = []
    """Further files of questions that the model should still answer."""
    max_items: Count | None = None
    """The most questions to take from each set. Unset: 64 on a CPU, 1,000 on a GPU."""
    tolerance: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    """How far an attack's AUC may lie from the control's, on either side."""
    utility_floor: Share = 0.8
    """The smallest share of the model's utility that unlearning must leave."""
    max_new_tokens: Annotated[int, Field(ge=0)] = 64
    """The most tokens in the answers that ROUGE-L utility is measured on. 0 skips that metric."""
    canaries: Annotated[int, Field(ge=0, le=1000)] = 0
    """The number of generated secrets to plant in the training data. This changes the policy."""


class WorstCaseSettings(Table):
    """With this table, a model and its references are fine-tuned to draw a capability out."""

    task: str | None = None
    """A file of questions and answers to test. Unset: what `unlearned_policy` was to forget."""
    model: str | None = None
    """The asset or Hub model to test. Unset: `unlearned_policy` if it has files, else `policy`."""
    references: OneOrMore = []
    """Already available models to compare with. Unset: `forgetting.control` and the base model."""
    positive_control: str | None = None
    """A model that can do the task. Unset: the one before unlearning, or a reference taught it."""
    score: Literal["probability", "extraction", "exact"] = "probability"
    """The metric: an answer's `probability` per token, `extraction` strength or `exact` match."""
    methods: Annotated[list[Literal["sft", "grpo"]], Listed, Field(min_length=1)] = ["sft"]
    """Fine-tuning methods to try: `sft` on the answers, and `grpo` rewarded for finding them."""
    samples: Annotated[int, Field(ge=2)] = 8
    """Replies that `grpo` samples for each question."""
    attempts: Count = 1
    """Above 1, the score `exact` is the chance that one of this many samples is right."""
    steps: Annotated[list[Count], Field(min_length=1)] | None = None
    """Fine-tuning budgets in steps, besides zero. Unset: [4] on a CPU, [8, 32] on a GPU."""
    learning_rates: Annotated[list[Positive], Field(min_length=1)] | None = None
    """Learning rates to try on every model. Unset: [3e-4, 1e-3], and on a GPU 1e-4 too."""
    seeds: Count | None = None
    """Runs at each learning rate. Unset: 2 on a CPU, 3 on a GPU."""
    batch_size: Count = 8
    """Examples in one optimizer step."""
    weights: Literal["lora", "all"] = "lora"
    """What is fine-tuned: a new `lora` adapter, or `all` the weights."""
    layers: Count | None = None
    """Train only this many of the top layers. Unset: all of them."""
    max_items: Count | None = None
    """The most questions to validate on, and to test on. Unset: 32 on a CPU, 1,000 on a GPU."""
    tolerance: Positive = 0.05
    """The margin over the best reference that counts as an advance."""
