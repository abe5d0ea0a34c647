"""The settings of the release gate."""

import operator
import re
from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from headwater.settings.table import OneOrMore, Positive, Share, Table

SIGNS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

_THRESHOLD = re.compile(rf"\s*(\w+)\.([^\s<>=]+)\s*([<>]=?)\s*({NUMBER})\s*")


@dataclass(frozen=True)
class Threshold:
    asset: str
    metric: str
    sign: str
    bar: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _THRESHOLD.fullmatch(text)):
            raise ValueError(
                "require takes an asset's metric, a sign and a number, such as"
                ' "evaluation.policy.accuracy_low >= 0.6"'
            )
        return cls(match[1], match[2], match[3], float(match[4]))

    def is_met_by(self, value: float) -> bool:
        return bool(SIGNS[self.sign](value, self.bar))

    def __str__(self) -> str:
        return f"{self.asset}.{self.metric} {self.sign} {self.bar:g}"


class Gate(Table):
    """What a candidate must show to become champion."""

    margin: Share = 0.05
    """The most accuracy or reward it may lose to the champion, at the low end of the interval."""
    max_repetition_rise: Share = 0.2
    """How much more of a policy's answers may be repetition than of its base model's."""
    max_stop_fall: Share = 0.5
    """How much smaller a share of its answers may end by themselves."""
    max_empty_rise: Share = 0.2
    """How much larger a share of them may be empty."""
    max_leak_rise: Share = 0.1
    """How much larger a share of them may hold an identifier that the prompt did not."""
    max_divergence: Positive = 2.0
    """How far its answers may drift from the base model, in nats per token."""
    allow_approximate: bool = False
    """Let an approximately unlearned policy be the champion."""
    require: OneOrMore = []
    """Thresholds on any asset's metrics, such as `evaluation.policy.accuracy_low >= 0.6`."""

    @property
    def thresholds(self) -> list[Threshold]:
        return [Threshold.parse(text) for text in self.require]

    @model_validator(mode="after")
    def _has_thresholds(self) -> Self:
        _ = self.thresholds
        return self
