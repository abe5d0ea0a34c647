"""Score the detector on texts whose personal data, and whose look-alikes, someone has marked."""

import re
from collections.abc import Iterator, Sequence

from headwater.curation.minimize.spans import Findings


def is_removed(value: str, texts: Sequence[str], findings: Findings) -> bool:
    """Return whether no letter or digit of a value is left, wherever it stands as a whole."""
    return all(inside <= found for inside, found in _occurrences(value, texts, findings))


def is_kept(value: str, texts: Sequence[str], findings: Findings) -> bool:
    """Return whether a value is untouched in some place. In others, it may be part of a name."""
    return any(not inside & found for inside, found in _occurrences(value, texts, findings))


def _occurrences(
    value: str, texts: Sequence[str], findings: Findings
) -> Iterator[tuple[set[int], set[int]]]:
    """Yield the positions of each occurrence's letters and digits, and of its text's findings."""
    whole = re.compile(rf"(?<![A-Za-z\d]){re.escape(value)}(?![A-Za-z\d])")
    pattern = whole if any(map(whole.search, texts)) else re.compile(re.escape(value))
    for text, spans in zip(texts, findings, strict=True):
        found = {position for span in spans for position in range(span.start, span.end)}
        for match in pattern.finditer(text):
            yield {position for position in range(*match.span()) if text[position].isalnum()}, found
