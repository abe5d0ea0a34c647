"""Put every kind of feedback into one form: something that should outrank something else."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from headwater.records.examples import Example, Messages, Origin, Pair, Reply


@dataclass(frozen=True)
class Comparison:
    """A preference pair, a good reply against a bad one, or a reply that has no counterpart."""

    examples: tuple[Example] | tuple[Reply, Reply]  # with two, the good one is first
    origin: Origin  # of the row that it is reported under
    cluster: str  # comparisons that share this are not independent

    @classmethod
    def of(cls, example: Example) -> "Comparison":
        return cls((example,), example.origin, example.origin.opening)

    @property
    def sides(self) -> list[tuple[Messages, Messages]]:
        return [side for example in self.examples for side in example.sides]


def comparisons(pairs: Iterable[Pair], replies: Iterable[Reply]) -> list[Comparison]:
    """Return the pairs, and then each source's good replies set against its bad ones.

    If a source lacks either, each of its replies stands alone.
    """
    found = list(map(Comparison.of, pairs))
    for of_source in by_source(replies):
        judged = with_implied_approval(of_source)
        good, bad = ([reply for reply in judged if reply.good is kind] for kind in (True, False))
        found += _matched(good, bad) if good and bad else map(Comparison.of, of_source)
    return found


def examples_in(compared: Iterable[Comparison]) -> list[Example]:
    """List each example once, though a reply may be in several comparisons."""
    return list({id(e): e for comparison in compared for e in comparison.examples}.values())


def by_source(replies: Iterable[Reply]) -> list[list[Reply]]:
    groups = defaultdict(list)
    for reply in replies:
        groups[reply.origin.source].append(reply)
    return [groups[source] for source in sorted(groups)]


def with_implied_approval(replies: Sequence[Reply]) -> list[Reply]:
    """Count unrated replies as good until the good ones are as many as the bad.

    People complain more than they praise, so silence may be the only approval that there is.
    """
    lacking = sum(1 if reply.good is False else -1 for reply in replies if reply.good is not None)
    unrated = [index for index, reply in enumerate(replies) if reply.good is None]
    approved = set(unrated[: max(lacking, 0)])
    return [replace(r, good=True) if index in approved else r for index, r in enumerate(replies)]


def _matched(good: list[Reply], bad: list[Reply]) -> list[Comparison]:
    """Match like with like, by segment, time and prompt. The rarer kind is used several times."""

    def likeness(reply: Reply) -> tuple[str, ...]:
        return str(reply.origin.segment), str(reply.origin.time), reply.origin.opening

    rare, common = (sorted(kind, key=likeness) for kind in sorted([bad, good], key=len))
    matches = []
    for index, reply in enumerate(common):
        other = rare[index * len(rare) // len(common)]
        ranked = (reply, other) if reply.good else (other, reply)
        matches.append(Comparison(ranked, reply.origin, other.origin.opening))
    return matches
