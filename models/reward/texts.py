"""What a reward model reads of a conversation."""

from collections.abc import Sequence

import numpy as np

from headwater.lessons import Messages, Pair
from headwater.statistics import Floats


def question_text(prompt: Messages) -> str:
    return next((m["content"] for m in reversed(prompt) if m["role"] == "user"), "")


def reply_text(side: Messages) -> str:
    said = (m["content"] + (m.get("tool_calls") or "") for m in side if m["role"] == "assistant")
    return "\n".join(said)


def length_differences(pairs: Sequence[Pair]) -> Floats:
    lengths = [[len(reply_text(pair.chosen)), len(reply_text(pair.rejected))] for pair in pairs]
    logs = np.log1p(np.array(lengths, np.float64).reshape(-1, 2))
    return np.asarray(logs[:, 0] - logs[:, 1])
