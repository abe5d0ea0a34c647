"""The `Rule` type, and helpers for writing patterns.

Every pattern is bounded or can start only at the edge of a token, so scanning takes linear time.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from headwater.curation.minimize.spans import Span

Finder = Callable[[str], Iterator[Span]]


@dataclass(frozen=True)
class Rule:
    types: tuple[str, ...]
    # An RE2 pattern that occurs in every text where `find` finds anything. All triggers are tried
    # in one pass, which spares most texts most rules.
    trigger: str
    find: Finder


def rule(*types: str, trigger: str) -> Callable[[Finder], Rule]:
    return lambda find: Rule(types, trigger, find)


def follows(cue: re.Pattern[str], text: str, position: int, reach: int = 48) -> bool:
    """Return whether a cue, whose pattern ends in `$`, stands just before a position."""
    return cue.search(text, max(0, position - reach), position) is not None


def any_of(words: str) -> str:
    """Build a pattern that matches any of these words. `_` stands for a space inside one."""
    longest_first = sorted(words.split(), key=len, reverse=True)
    return f"(?:{'|'.join(longest_first).replace('_', '[ ]')})"
