"""A Headwater method in a package of its own: the words that mark preferred replies.

Install it with `pip install ./examples/plugin`, and add `[winning_words]` to headwater.toml.
"""

import math
import re
from collections import Counter

from pydantic import PositiveInt

from headwater.methods import Attempt, Build, Check, Context, Method, MethodSettings, Private

ENOUGH_PAIRS = Check("enough_pairs", "There are at least 30 decided pairs.", blocking=False)


class WinningWordsSettings(MethodSettings):
    top: PositiveInt = 10
    """How many words to list on each side."""
    ignore: Private[list[str]] = []
    """Words to leave out. They may be names, so lineage gets only their keyed hash."""


class WinningWords(Method[WinningWordsSettings]):
    """The words that are most over-represented in chosen replies, and in rejected ones."""

    name = "winning_words"
    version = 1  # raise it whenever the same rows and settings could give another result
    settings_class = WinningWordsSettings
    inputs = ("relabelled",)
    checks = (ENOUGH_PAIRS,)

    def compute(self, context: Context, attempt: Attempt):
        rows = context.rows("relabelled").filter(kind="pair", split="train")
        pairs = [row for row in rows.iter_rows(named=True) if row["label"] != 0.5]
        chosen, rejected = Counter(), Counter()
        for pair in pairs:
            winner, loser = ("a", "b") if pair["label"] > 0.5 else ("b", "a")
            chosen.update(words_in(pair[winner]))
            rejected.update(words_in(pair[loser]))

        words = sorted((chosen.keys() | rejected.keys()) - set(self.settings.ignore))
        log_odds = {word: math.log((chosen[word] + 1) / (rejected[word] + 1)) for word in words}
        ranked, top = sorted(words, key=log_odds.get), self.settings.top
        findings = {
            "chosen": {word: round(log_odds[word], 2) for word in ranked[::-1][:top]},
            "rejected": {word: round(log_odds[word], 2) for word in ranked[:top]},
        }
        # Metrics go to MLflow, so they hold no text. Findings stay where erasure reaches them.
        return self.report(context, attempt, {"pairs": len(pairs), "words": len(words)}, findings)

    def check(self, context: Context, build: Build):
        pairs = build.metrics["pairs"]
        return [ENOUGH_PAIRS.result(pairs >= 30, f"There are {pairs:,.0f} decided pairs.")]


def words_in(messages: list[dict]) -> set[str]:
    return {word for turn in messages for word in re.findall(r"\w+", turn["content"].lower())}
