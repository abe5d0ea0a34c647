"""Plain measures of how a reply is written, which an embedding barely shows.

Each is scaled to vary by about 1 between replies. None is scaled by a statistic of the data, so a
reply's measures depend on it and its prompt alone.
"""

import math
import re
from collections.abc import Collection

NAMES = (
    "new_words", "repeated_words", "repeated_phrases", "copied_words", "copied_phrases",
    "question_covered", "extreme_length", "lines", "numbers", "symbols", "capitalized", "finished",
    "asks",
)  # fmt: skip

_WORD = re.compile(r"[\u3040-\u9fff]|\w+")
_FINISHED = re.compile(r"[.!?。！？][^\w.!?]{0,8}$|```$")


def style(prompt: str, question: str, reply: str) -> list[float]:
    """Return the measures in `NAMES`. `prompt` is every earlier turn, and `question` the last."""
    reply = reply.strip()
    prompt_words, question_words, words = (
        _WORD.findall(text.casefold()) for text in (prompt, question, reply)
    )
    vocabulary, phrases, prompt_phrases = set(words), _phrases(words), set(_phrases(prompt_words))
    return [
        math.log1p(len(vocabulary.difference(prompt_words))),
        2 * _share(len(words) - len(vocabulary), words),
        4 * _share(len(phrases) - len(set(phrases)), phrases),
        2 * _share(len(vocabulary.intersection(prompt_words)), vocabulary),
        2 * _share(sum(phrase in prompt_phrases for phrase in phrases), phrases),
        2 * _share(len(vocabulary.intersection(question_words)), set(question_words)),
        (math.log1p(len(reply)) - 5) ** 2 / 4,
        math.log1p(reply.count("\n")),
        math.log1p(len(re.findall(r"\d+", reply))) / 2,
        4 * _share(len(re.findall(r"[^\w\s]", reply)), reply),
        float(reply[:1].isupper()),
        float(bool(_FINISHED.search(reply))),
        float("?" in reply),
    ]


def _phrases(words: list[str]) -> list[tuple[str, ...]]:
    return list(zip(words, words[1:], words[2:], strict=False))


def _share(count: int, whole: Collection[object]) -> float:
    return count / max(len(whole), 1)
