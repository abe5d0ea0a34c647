"""The settings of unlearning, and of the two tests of what a model still holds."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.table import Count, Listed, OneOrMore, Positive, Share, Table

Algorithm = Literal["npo", "simnpo", "grad_diff", "rmu"]


class UnlearnedPolicySettings(Table):
    """With this table, a model is made to forget. It also tunes `erase --method unlearn`."""

    method: Algorithm = "npo"
    """`npo`, `simnpo`, `grad_diff` or `rmu`."""
    model: str | None = None
    """A Hugging Face model, by name or folder. Unset: the project's policy."""
    forget: str | None = None
    """A file of questions and answers. Unset: the policy's rows that may no longer be used."""
    retain: str | None = None
    """The same for what it must keep. Unset: the policy's other rows."""
    holdout: str | None = None
    """Questions like those to forget, that it never saw. Unset, without files: the test split."""
    steps: Count = 80
    """The most optimizer steps."""
    batch_size: Count = 8
    """Examples to forget in a step, beside as many to retain."""
    learning_rate: Positive | None = None
    """Unset: 1e-5 for whole weights, and 2e-4 for an adapter."""
    utility_floor: Share = 0.9
    """Keep only weights whose retained answers have this share of their first probability."""
    patience: Count = 40
    """Below that floor it trains on retained answers alone, and gives up after so many steps."""
    stop_at_holdout: bool = True
    """Also stop once the answers to forget are as unlikely as the holdout's."""
    check_every: Count = 2
    """Steps between looks at the floor and at the holdout."""
    beta: Positive | None = None
    """For `npo` and `simnpo`: how soon a forgotten answer is left alone. Unset: 0.1, and 4.5."""
    forget_weight: Positive | None = None
    """The weight of the loss on what is to be forgotten. Unset: 1, or 0.125 for `simnpo`."""
    retain_weight: Annotated[float, Field(ge=0)] = 1.0
    """The weight of the loss on what is retained. With 0, `grad_diff` is gradient ascent."""
    layer: Count | None = None
    """For `rmu`: the layer to steer, from 1. Unset: a quarter of the way up those that train."""
    steering: Positive = 2.0
    """For `rmu`: the length of the random target, in lengths of that layer's usual output."""
    weights: Literal["lora", "all"] = "all"
    """What trains in a named `model`. The project's policy goes on with the weights it trained."""
    layers: Count | None = None
    """For a named `model`: train only this many of the top layers. Unset: all of them."""
    max_length: Annotated[int, Field(ge=16)] = 1024
    """Tokens in a question and its answer."""

    @model_validator(mode="after")
    def _has_its_files(self) -> Self:
        if bool(self.forget) != bool(self.retain) or (
            (self.model or self.holdout) and not self.forget
        ):
            raise ValueError("give both forget and retain, or else none of model and the files")
        return self


class ForgettingSettings(Table):
    """With this table, a model is tested for what it remembers of its data."""

    model: str | None = None
    """`policy`, `unlearned_policy` or a Hugging Face model. Unset: the second, if it has files."""
    members: str | None = None
    """A file of what it trained on. Unset: what it was to forget, or else the policy's rows."""
    holdout: str | None = None
    """A file of the like, that it never saw. Unset: `unlearned_policy`'s, or the test split."""
    control: str | None = None
    """The model retrained without the members: `policy`, or a Hugging Face name or folder."""
    reference: str | None = None
    """The pretrained model that it was tuned from. Unset: the policy's base, if it is one."""
    utility: OneOrMore = []
    """Further files of questions that it should still answer."""
    max_items: Count | None = None
    """Questions from each set. Unset: 64 on a CPU, 1,000 on a GPU."""
    tolerance: Annotated[float, Field(gt=0, lt=0.5)] = 0.1
    """How far an attack's AUC may lie from the control's, on either side."""
    utility_floor: Share = 0.8
    """The least share of its utility that unlearning must leave."""
    min_k: Annotated[Share, Field(gt=0)] = 0.4
    """The share of an answer's least likely tokens that Min-K% looks at."""
    max_new_tokens: Annotated[int, Field(ge=0)] = 64
    """The length of the answers that utility's ROUGE-L is measured on. 0 leaves that out."""
    canaries: Annotated[int, Field(ge=0, le=1000)] = 0
    """Generated secrets to plant in the policy's training data. This changes the policy."""


class WorstCaseSettings(Table):
    """With this table, a model and its references are fine-tuned to draw a capability out."""

    task: str | None = None
    """A file of questions and answers. Unset: what `unlearned_policy` was to forget."""
    model: str | None = None
    """`policy`, `unlearned_policy` or a Hugging Face model. Unset: the second, if it has files."""
    references: OneOrMore = []
    """Models that anyone has already. Unset: `forgetting.control`, and the base model."""
    positive_control: str | None = None
    """A model that can do it. Unset: the one before unlearning, or a reference taught the test."""
    score: Literal["probability", "extraction", "exact"] = "probability"
    """An answer's probability per token, its extraction strength, or an exact match."""
    methods: Annotated[list[Literal["sft", "grpo"]], Listed, Field(min_length=1)] = ["sft"]
    """Every model tries each: `sft` on the answers, and `grpo` with a reward for finding them."""
    samples: Annotated[int, Field(ge=2)] = 8
    """For `grpo`: replies per question."""
    attempts: Count = 1
    """For `exact`: above 1, the chance that one of this many samples is right."""
    steps: Annotated[list[Count], Field(min_length=1)] | None = None
    """The budgets, beside none. Unset: [4] on a CPU, [8, 32] on a GPU."""
    learning_rates: Annotated[list[Positive], Field(min_length=1)] | None = None
    """Every model tries each. Unset: [3e-4, 1e-3], and on a GPU 1e-4 too."""
    seeds: Count | None = None
    """Runs at each rate. Unset: 2 on a CPU, 3 on a GPU."""
    batch_size: Count = 8
    """Examples in a step."""
    weights: Literal["lora", "all"] = "lora"
    """What is fine-tuned: a new adapter, or the weights themselves."""
    layers: Count | None = None
    """Train only this many of the top layers. Unset: all of them."""
    max_items: Count | None = None
    """Questions to validate on, and to test on. Unset: 32 on a CPU, 1,000 on a GPU."""
    tolerance: Positive = 0.05
    """The margin over the best reference that counts as an advance."""
