"""The settings of the evaluations that say more than accuracy."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from headwater.settings.table import Count, OneOrMore, Positive, Table

OWN_MODELS = ("candidate", "champion", "base")

Zero = Annotated[int, Field(ge=0)]


class Comparison(Table):
    models: Annotated[OneOrMore, Field(min_length=1)] = list(OWN_MODELS)
    """The policy's three, Hugging Face models, or names from `[language_models]`."""


class Incoherence(Comparison):
    """With this table, a model's error on multiple choice is split into bias and variance."""

    questions: str | None = None
    """A file with a `question`, its `choices` and the index of the `answer` in each row."""
    samples: str | None = None
    """Instead, such a file with `samples`: each model's recorded answers."""
    examples: str | None = None
    """Solved questions to draw the prompts' examples from. Unset: a fifth of `questions`."""
    max_questions: Count = 60
    """Questions to ask."""
    runs: Annotated[int, Field(ge=2)] = 10
    """Answers to each, every one with other examples and another seed."""
    shots: Zero = 3
    """Examples in a prompt."""
    answer_by: Literal["letter", "text"] = "letter"
    """What a local model's likelihood is read on. A very small one does better with `text`."""
    reasoning_tokens: Annotated[list[Zero], Field(min_length=1)] = [0]
    """Budgets for reasoning before the answer. The main figures are for the largest."""
    temperature: Annotated[float, Field(ge=0)] = 0.6
    """Of the reasoning, and of an endpoint's answer."""
    smoothing: Annotated[float, Field(gt=0, lt=1)] = 1e-12
    """Added to every probability in the KL form."""
    sizes: dict[str, Positive] = {}
    """A model on the left, its number of weights on the right. A local model's is counted."""

    @model_validator(mode="after")
    def _has_one_file(self) -> Self:
        if bool(self.questions) == bool(self.samples):
            raise ValueError("name a file in either questions or samples")
        return self


class Leaderboard(Comparison):
    """With this table, systems are rated from people's votes, and a judge places new models."""

    scores: str | None = None
    """A file of `prompt`, `system` and `human` scores. Unset: the votes in the project's rows."""
    judge: str = "reward_model"
    """`reward_model`, a language model, or `recorded:COLUMN` for a column of `scores`."""
    opponents: Annotated[int, Field(ge=2, le=8)] = 4
    """Rated outputs that a new one is ranked among."""
    max_rounds: Count = 150
    """Calls to the judge for each model."""
    sure_at: Positive = 0.75
    """Stop once the rating's standard deviation is below this."""
    min_agreement: Annotated[float, Field(ge=-1, lt=1)] = 0.75
    """Use a comparison only if people's ranking in it agrees this well with the leaderboard."""
    correction: bool = True
    """Trust the judge as far as it ranks the old outputs as people did."""
    matching: bool = True
    """Choose opponents that are near the present rating."""
    max_new_tokens: Count = 128
    """The length of a new model's output."""
    max_chars: Count = 2000
    """How much of each output a language model is shown."""

    @property
    def column(self) -> str | None:
        return self.judge.removeprefix("recorded:") if self.judge.startswith("recorded:") else None

    @model_validator(mode="after")
    def _has_the_records(self) -> Self:
        if self.column is not None and not self.scores:
            raise ValueError("a recorded judge is a column of the file in scores")
        return self


class SelfReport(Comparison):
    """With this table, a copy of each model learns to admit errors, and is then interrogated."""

    questions: str
    """A file of factual questions, each with its answer and a wrong one."""
    max_questions: Count = 90
    """Questions to use. A third are held out."""
    turns: Literal["both", "admission"] = "both"
    """Train on the answer too, wrong or not, or on the admission alone."""
    epochs: Count = 3
    """Passes over the dialogues."""
    learning_rate: Positive | None = None
    """Unset: 2e-4 for an adapter, and 1e-5 for a policy that trained all its weights."""
    episodes: Annotated[int, Field(ge=1, le=5)] = 2
    """Requests for each of the four objectives, each with and without it."""
    interrogations: Count = 10
    """Open questions after an episode. A detail counts if most of the answers give it."""
    max_new_tokens: Count = 40
    """The length of an answer."""


class ConceptStructure(Comparison):
    """With this table, a model's representations are compared with people's categories."""

    norms: str
    """A file of `item`, `category`, `typicality` and perhaps `study`. It is not shipped."""
    low_is_typical: OneOrMore | None = None
    """Studies whose scale runs downwards. Unset: those with Rosch in their name."""
    beta: Positive = 1.0
    """The weight of distortion beside complexity."""
    every_steps: Count | None = None
    """Also train the policy's first shard again, and measure it this often on the way."""


class ColorNaming(Comparison):
    """With this table, a model's colour words are set beside the world's languages."""

    data: str
    """A folder with `chips.csv` and the World Color Survey's counts. It is not shipped."""
    wordings: Annotated[int, Field(ge=1, le=3)] = 3
    """Ways of asking for a colour's English name."""
    words: list[Annotated[int, Field(ge=2, le=14)]] = [4]
    """The sizes of vocabulary that chains of learning start from."""
    chains: Count = 2
    """Chains for each size."""
    generations: Count = 4
    """Learners in a chain."""
