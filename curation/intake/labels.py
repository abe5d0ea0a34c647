"""Read thumbs, ratings and winners as a source's settings say, and note what each field holds."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from headwater.curation.intake.questions import UnclearError
from headwater.curation.intake.rows import (
    Fields,
    UnreadableError,
    fold,
    is_blank,
)
from headwater.curation.intake.scales import Scale, assumed_scale, likely_scales
from headwater.curation.intake.values import (
    is_false,
    is_thumb,
    is_true,
    normalize_label,
    parse_number,
    parse_thumb,
    parse_winner,
)
from headwater.curation.intake.vocabulary import EDITED, FEEDBACK, STARS, THUMBS
from headwater.curation.intake.votes import Vote, votes_in
from headwater.settings.sources import Source

RATING_FIELDS = (*THUMBS, *FEEDBACK, *STARS)

_AN_EDIT = re.compile(r"correct(ed|ion)|edit|expected|improved|rewrit|revis")
_NO_OPINION = ("none", "null", "nan", "n_a", "na", "neutral", "skip", "skipped", "unrated")
_VERDICTS = dict.fromkeys(["correct", "useful", "accept", "accepted", "approved", "t"], 1.0)
_VERDICTS |= dict.fromkeys(["incorrect", "wrong", "not_useful", "not_helpful", "reject"], 0.0)
_VERDICTS |= dict.fromkeys(["rejected", "f"], 0.0)
_MOST_VALUES = 12  # noted of a field, besides its extremes


class Rating(NamedTuple):
    score: float  # from 0 to 1
    is_thumb: bool
    voter: str | None


@dataclass
class LabelTally:
    """What a file's labels were, to judge its scales and directions as a whole."""

    values: dict[str, list[float]] = field(default_factory=dict)  # by field, without a set scale
    # What each named score or question gave: a `rating` or a `winner`, unless it was `skipped`.
    names: dict[str, str] = field(default_factory=dict)
    numbered: dict[str, int] = field(default_factory=dict)  # winners, beside replies 1 and 2

    def note(self, name: str, values: Sequence[float]) -> None:
        if not set(values) <= set(known := self.values.get(name, [])):
            ordered = sorted({*known, *values})
            self.values[name] = ordered[:_MOST_VALUES] + ordered[_MOST_VALUES:][-1:]

    def add(self, other: "LabelTally") -> None:
        for name, values in other.values.items():
            self.note(name, values)
        self.names = self.names | other.names
        for label, count in other.numbered.items():
            self.numbered[label] = self.numbered.get(label, 0) + count


@dataclass
class Labels:
    """Reads one file's labels. `scales` are those that its first rows showed, by field."""

    source: Source
    scales: Mapping[str, Scale]
    tally: LabelTally

    def __post_init__(self) -> None:
        self._meanings = {normalize_label(k): meaning for k, meaning in self.source.labels.items()}
        self._ignored = set(map(fold, self.source.ignore))

    def ratings(self, fields: Fields) -> list[Rating]:
        """Return the ratings in the first field that has any: one for each person who voted."""
        for name in RATING_FIELDS:
            if name in fields and (name not in self._ignored or name in self.source.fields):
                ratings = (self._rating(vote) for vote in self.votes(fields, name))
                if found := [rating for rating in ratings if rating]:
                    return found
        for name in filter(fields.__contains__, FEEDBACK):
            if name not in self._ignored and any(map(self._is_code, self.votes(fields, name))):
                fault = f"has a word in {name} that is not known to mean good or bad."
                meanings = {"labels": {**self.source.labels, "THE WORD": False}}
                raise UnclearError(fault, meanings, {"ignore": [*self.source.ignore, name]})
        return []

    def of_turn(self, turn: Fields) -> float | None:
        """Return the mean rating of one reply in a chat."""
        if not is_blank(exported := turn.get("turn_score")):  # as Headwater writes it
            return _scaled(parse_number(exported), (0, 1), "turn_score")
        ratings = self.ratings(turn)
        return fmean(rating.score for rating in ratings) if ratings else None

    def score(self, value: Any, name: str = "rating") -> float | None:
        rating = self._rating(Vote(value, name))
        return rating.score if rating else None

    def winner(self, value: Any, sides: tuple[str, str], models: Sequence[Any] = ()) -> float:
        """Return 1 if the first side won, 0 if the second did, and 0.5 for a tie."""
        label = parse_winner(value := self._meaning(value), sides, models)
        if sides == ("1", "2") and (number := normalize_label(value)).isdecimal():
            self.tally.numbered[number] = self.tally.numbered.get(number, 0) + 1
        return label

    def winners(self, fields: Fields, sides: tuple[str, str]) -> list[tuple[float, str | None]]:
        """Return the winner and the voter of each vote in `feedback` that picks a side."""
        winners = []
        for vote in self.votes(fields):
            with suppress(UnreadableError):  # an answer to some other question
                best = vote.value[0] if isinstance(vote.value, list) else vote.value  # a ranking
                winners.append((self.winner(best, sides), vote.voter))
                self._note_name(vote, "winner")
        return winners

    def edit(self, fields: Fields) -> tuple[Any, str | None] | None:
        """Return a person's correction of the reply, and who made it, if there is one."""
        edits: list[tuple[Any, str | None]] = [
            (fields[name], None) for name in EDITED if name in fields
        ]
        for name in filter(fields.__contains__, FEEDBACK):
            votes = votes_in(fields[name], name)
            edits += [(v.value, v.voter) for v in votes if v.is_named and _AN_EDIT.search(v.field)]
        return next((edit for edit in edits if _is_reply(edit[0])), None)

    def votes(self, fields: Fields, name: str = "feedback") -> list[Vote]:
        """List a field's votes. Of several by one person on one question, the latest counts."""
        wanted, latest = self.source.score_name and fold(self.source.score_name), {}
        for number, vote in enumerate(votes_in(fields.get(name), name)):
            if vote.is_named and wanted and vote.field != wanted:
                self._note_name(vote, "skipped")
            elif not vote.is_named or vote.field not in self._ignored:
                latest[vote.field, vote.voter or number] = vote
        return list(latest.values())

    def _meaning(self, value: Any) -> Any:
        return self._meanings.get(normalize_label(value), value) if self._meanings else value

    def _is_code(self, vote: Vote) -> bool:
        """Whether a vote that gave no rating is a single word, and so no comment."""
        value = self._meaning(vote.value)
        is_word = isinstance(value, str) and len(value.split()) == 1 and not vote.is_named
        return is_word and not has_no_opinion(value)

    def _note_name(self, vote: Vote, role: str = "rating") -> None:
        if vote.is_named:
            self.tally.names[vote.field] = role

    def _rating(self, vote: Vote) -> Rating | None:
        value = self._meaning(vote.value)
        if has_no_opinion(value):
            return None
        if (thumb := thumb_word(value)) is not None:  # a word counts whatever the scale
            self._note_name(vote)
            declared = self.source.rating_scale or (0, 1)
            is_reversed = declared[0] > declared[1] and (is_true(value) or is_false(value))
            return Rating(1 - thumb if is_reversed else thumb, True, vote.voter)
        try:
            number = parse_number(value)
        except UnreadableError:
            if vote.is_named or vote.field in (*FEEDBACK, "value"):
                return None  # a comment, or an answer to some other question
            if vote.field in THUMBS:
                raise UnreadableError("label_is_not_up_or_down") from None
            raise
        if number is None:
            return None
        self._note_name(vote)
        scale = self._scale(vote.field, number)
        is_thumbs = vote.field in THUMBS or (vote.field != "score" and scale in ((0, 1), (-1, 1)))
        return Rating(_scaled(number, scale, vote.field) or 0.0, is_thumbs, vote.voter)

    def _scale(self, name: str, number: float) -> Scale:
        """Return the field's scale. Until the whole file is judged, an assumed one is stretched."""
        declared = self.source.rating_scale
        # Beside stars, a thumb is still 1 or 0.
        if declared and (name not in THUMBS or name in self.source.fields or min(declared) < 1):
            return declared
        self.tally.note(name, [number])
        low, high = assumed_scale(name, self.scales)
        return min(low, number), max(high, number)


def has_no_opinion(value: Any) -> bool:
    return is_blank(value) or normalize_label(value) in _NO_OPINION


def thumb_word(value: Any) -> float | None:
    """Return 1 or 0 for a word such as "up" or "incorrect", and None for any other value."""
    if isinstance(value, str) and value.startswith(("👍", "👎")):
        return float(value.startswith("👍"))
    if (word := normalize_label(value))[-1:].isdigit():
        return None
    return parse_thumb(value) if is_thumb(value) else _VERDICTS.get(word)


def _scaled(number: float | None, scale: Scale, name: str) -> float | None:
    if number is None:
        return None
    if not min(scale) <= number <= max(scale):
        options = likely_scales(name, [number, *scale])
        fault = f"has a rating in {name} that is outside its rating_scale."
        raise UnclearError(fault, *({"rating_scale": as_numbers(scale)} for scale in options))
    return (number - scale[0]) / (scale[1] - scale[0]) + 0.0


def as_numbers(scale: Scale) -> list[float]:
    return [int(end) if end == int(end) else end for end in scale]


def _is_reply(value: Any) -> bool:
    is_text = isinstance(value, str) and not has_no_opinion(value) and thumb_word(value) is None
    return is_text or (isinstance(value, dict | list) and bool(value))
