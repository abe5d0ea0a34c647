"""The settings of the evaluation, and of the user's own tests."""

from typing import Annotated

from pydantic import Field

from headwater.settings.table import Count, OneOrMore, Private, Table


class EvaluationSettings(Table):
    """The comparison on held-out feedback."""

    max_pairs: Count | None = None
    """Judge the policy on at most this many comparisons. Unset: all of them."""
    prompts: Annotated[int, Field(ge=0)] = 40
    """The prompts that the policy answers. It answers more if the gate needs more evidence."""
    own_prompts: Private[OneOrMore] = []
    """Prompts of your own that the policy answers in every evaluation."""
    max_new_tokens: Count = 128
    """The most tokens in one of the policy's answers."""
    judge: str | None = None
    """A language model that compares the candidate's answers, and applies the suites' rubrics."""


class Suite(Table):
    """Your own tests of the policy: prompts, each with checks on the answer."""

    path: str
    """The file of test cases, relative to the project."""
    max_new_tokens: Count = 256
    """The most tokens in an answer."""
