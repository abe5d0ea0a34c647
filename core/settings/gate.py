"""The settings of the release gate."""

import operator
import re
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from headwater.settings.table import OneOrMore, Positive, Share, Table

SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

_THRESHOLD = re.compile(rf"\s*(\w+)\.([^\s<>=]+)\s*([<>]=?)\s*({NUMBER})\s*")


@dataclass(frozen=True)
class Threshold:
    """A requirement on one metric, such as `evaluation.policy.accuracy_low >= 0.6`."""

    asset: str
    metric: str
    sign: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _THRESHOLD.fullmatch(text)):
            raise ValueError(
                "require takes an asset's metric, a sign and a number, such as"
                ' "evaluation.policy.accuracy_low >= 0.6"'
            )
        return cls(match[1], match[2], match[3], float(match[4]))

    def is_met_by(self, value: float) -> bool:
        return bool(SIGNS[self.sign](value, self.bound))

    def __str__(self) -> str:
        return f"{self.asset}.{self.metric} {self.sign} {self.bound:g}"


class Gate(Table):
    """What a candidate must show to become champion."""

    margin: Share = 0.05
    """How far a candidate's accuracy or reward may fall below the best clean model's."""
    max_length_rise: Annotated[float, Field(ge=0)] = 0.25
    """The largest rise in the length of a policy's answers, as a share of the base model's."""
    max_repetition_rise: Share = 0.2
    """The largest rise, over the base model, in the share of a policy's text that is repetition."""
    max_stop_fall: Share = 0.5
    """The largest fall, from the base model, in the share of answers that end before the limit."""
    max_empty_rise: Share = 0.2
    """The largest rise, over the base model, in the share of answers that are empty."""
    max_leak_rise: Share = 0.1
    """The largest rise in the share of answers with personal data, or with a placeholder for it."""
    max_divergence: Positive = 2.0
    """The largest divergence of a policy's answers from its base model, in nats per token."""
    allow_approximate: bool = False
    """Let an approximately unlearned policy be the champion."""
    require: OneOrMore = []
    """Thresholds on any asset's metrics, such as `evaluation.policy.accuracy_low >= 0.6`."""

    @property
    def thresholds(self) -> list[Threshold]:
        return [Threshold.parse(text) for text in self.require]

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        _ = self.thresholds
        return self
