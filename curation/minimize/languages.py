"""Notice text in a language that the taggers cannot read, where they would miss names."""

import re
from collections.abc import Collection, Sequence

from headwater.curation.filtering.language import language_of
from headwater.curation.minimize.lexicon import Lexicon

_SENTENCE = re.compile(r"[^.!?\n。]{12,}")
# A word of running text: no name, and no part of code or of a link.
_PLAIN_WORD = re.compile(r"(?<![^\s\"“¿¡])[a-zß-ɏ]{2,}(?![^\s,\"”])")
_OTHER_SCRIPT = re.compile(r"[\u0370-\u1dff\u3040-\ud7af]")
_FEWEST_WORDS, _FEWEST_LETTERS = 5, 10


def unread_language(texts: Sequence[str], read: Collection[str], lexicon: Lexicon) -> str | None:
    """Return the code of a language outside `read` in which some sentence is clearly written."""
    for text in texts:
        if suspects := [s for s in _SENTENCE.findall(text) if _is_unfamiliar(s, lexicon)]:
            language = language_of(". ".join(suspects))
            if language and language not in read:
                return language
    return None


def _is_unfamiliar(sentence: str, lexicon: Lexicon) -> bool:
    """Return whether the tagger's vocabulary lacks much of a sentence."""
    if not sentence.isascii():
        letters = len(_OTHER_SCRIPT.findall(sentence))
        if letters >= _FEWEST_LETTERS and 3 * letters > len(sentence):
            return True
    words = _PLAIN_WORD.findall(sentence)
    return len(words) >= _FEWEST_WORDS and 2 * sum(map(lexicon.is_ordinary, words)) <= len(words)
