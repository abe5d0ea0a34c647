"""A small test of general knowledge, which shows whether tuning made a model forget.

The questions in ability.txt were written for this project by a language model. They are easy, so
that even a small model has something to lose.
"""

from pathlib import Path

import numpy as np

from headwater.models.policy.causal_model import CausalModel
from headwater.records.schema import Message
from headwater.stats.intervals import Floats

_QUESTIONS = Path(__file__).with_name("ability.txt")  # question|right answer|wrong answer


def right_answers(policy: CausalModel) -> Floats:
    """Return 1 for each question whose right answer the policy finds likelier than the wrong."""
    renderer, pairs = policy.renderer(), []
    for line in _QUESTIONS.read_text("utf-8").splitlines():
        question, *answers = line.split("|")
        replies = [[Message(role="assistant", content=answer)] for answer in answers]
        pairs.append(renderer.continuations([Message(role="user", content=question)], replies))
    sequences = [sequence for pair in pairs for sequence in pair]
    [scores] = policy.score([sequences], "Testing general ability")
    return np.array([scores[right] > scores[wrong] for right, wrong in pairs], float)
