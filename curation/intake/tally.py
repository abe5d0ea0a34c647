"""Judge a file as a whole, from facts about its rows that hold none of their text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from headwater.curation.intake.labels import LabelTally, as_numbers
from headwater.curation.intake.questions import AmbiguousFileError, Option
from headwater.curation.intake.scales import Scale, assumed_scale, likely_scales, scale_of
from headwater.curation.intake.unused import Kind, options_for
from headwater.curation.intake.values import NUMBERED_WINNER, NUMBERINGS
from headwater.errors import InputError
from headwater.settings.sources import Source

_MIN_LABELS = 20  # with fewer, how often each number wins says nothing
_MOST_OFFERED = 4  # unused fields, in one question
_MORE_IS_BETTER = re.compile(
    "feedback|thumb|rat(e|ing)|score|star|vote|like|help|useful|quality|correct|accura|relevan"
    "|satisf|good|reaction|approv|label"
)
_MORE_IS_WORSE = re.compile(
    "toxic|halluc|harm|error|bias|latency|cost|risk|dislike|down|unhelp|incorrect|inaccura|irrelev"
    "|dissatis|frustrat|wrong|bad|1[ _=]*best"
)
_DAY_FORMATS = ("%d/%m/%Y", "%m/%d/%Y")


@dataclass
class Tally:
    rows: int = 0
    seen: list[str] = field(default_factory=list)  # the declared fields that some row has
    labels: LabelTally = field(default_factory=LabelTally)
    people_fields: dict[str, str] = field(default_factory=dict)  # with the role of their ids
    columns: list[int] = field(default_factory=list)  # as codes, since a name may be personal
    # The first row that showed the file to be ambiguous: its line, its fault and the options.
    unclear: tuple[int, str, list[dict[str, Any]]] | None = None
    # By path: the field's kind, its first line, and for an unparsed date the formats to offer.
    unused: dict[str, tuple[Kind, int, list[str]]] = field(default_factory=dict)
    has_records: bool = False
    suggestion: dict[str, Any] | None = None  # a mapping for the first row that gave none
    unused_ratings: LabelTally = field(default_factory=LabelTally)

    def add(self, other: "Tally") -> None:
        self.rows += other.rows
        self.seen = sorted({*self.seen, *other.seen})
        self.labels.add(other.labels)
        self.people_fields = self.people_fields | other.people_fields
        self.columns = sorted({*self.columns, *other.columns})
        self.unclear = self.unclear or other.unclear
        self.has_records |= other.has_records
        self.suggestion = self.suggestion or other.suggestion
        self.unused |= {
            path: facts for path, facts in other.unused.items() if path not in self.unused
        }
        self.unused_ratings.add(other.unused_ratings)

    def require_clear(self, name: str) -> None:
        if self.unclear:
            line, fault, options = self.unclear
            raise AmbiguousFileError(f"{name}, line {line} {fault}", options)

    def judge(self, name: str, source: Source, declared: Sequence[str]) -> None:
        """Refuse a file that seems to be misread, or only partly read."""
        # A misspelt field would leave people impossible to find, without anyone noticing.
        if self.rows and (missing := [path for path in declared if path not in self.seen]):
            if missing[0] in (join.path for join in source.join.values()):
                remedy = "Correct the join's `on`."
                raise InputError(f"No row of {name} matches a row of {missing[0]}. {remedy}")
            remedy = "Correct its name in the source's settings."
            raise InputError(f"No row of {name} has the declared field {missing[0]!r}. {remedy}")
        self.require_clear(name)
        if self.suggestion and not self.has_records:
            fault = f"No row of {name} can be read without a mapping."
            raise AmbiguousFileError(fault, [self.suggestion])
        # Beside replies 1 and 2, a 0 is a tie only if it is far rarer than either of them.
        wins = [self.labels.numbered.get(number, 0) for number in "012"]
        if wins[0] and (sum(wins) < _MIN_LABELS or 2 * wins[0] >= min(wins[1:])):
            raise AmbiguousFileError(f"{name} {NUMBERED_WINNER}", NUMBERINGS[:2])
        if self.unused:
            raise self._ask_about_unused(name, source)

    def _ask_about_unused(self, name: str, source: Source) -> AmbiguousFileError:
        kind, line, _ = next(iter(self.unused.values()))
        paths = [path for path, facts in self.unused.items() if facts[0] == kind]
        options: list[Option] = []
        for path in paths[:_MOST_OFFERED]:
            details: list[Option] = [{"time_format": f} for f in self.unused[path][2]]
            values, is_reversed = self.unused_ratings.values.get(path), _is_more_worse(path)
            if kind == "rating" and (values or is_reversed):
                scales = likely_scales("rating", values or [0, 1])[:2]
                details = [_scale_option(s[::-1] if is_reversed else s) for s in scales]
            options += [{**o, **d} for o in options_for(kind, path) for d in details or [{}]]
        options.append({"ignore": [*source.ignore, *paths]})
        looks, thing = "looks" if len(paths) == 1 else "look", f"a {kind}".removesuffix("s")
        fault = f"has {', '.join(paths)}, which {looks} like {thing}"
        return AmbiguousFileError(f"{name}, line {line} {fault} and went unused.", options)


def formats_like(date: str) -> list[str]:
    """Suggest `strptime` formats for a date whose day and month could be either way round."""
    match = re.fullmatch(r"\s*\d\d?([./-])\d\d?\1(\d{2,4})(,? )?([\d:]*)( ?[AaPp][Mm])?\s*", date)
    if not match:
        return []
    clock = ["%I" if match[5] else "%H", "%M", "%S"][: match[4].count(":") + 1] if match[4] else []
    rest = (match[3] or "") + ":".join(clock) + re.sub("(?i)[ap]m", "%p", match[5] or "")
    year = "%Y" if len(match[2]) == 4 else "%y"
    return [day.replace("/", match[1]).replace("%Y", year) + rest for day in _DAY_FORMATS]


def judge_labels(
    name: str, source: Source, files: Sequence[tuple[LabelTally, Mapping[str, Scale]]]
) -> None:
    """Refuse labels whose scale or direction is unclear, given all of a source's files.

    Each file comes with the scales that it was read with.
    """
    total = LabelTally()
    for tally, _ in files:
        total.add(tally)
    _require_one_score(name, source, total)
    for field_name, values in total.values.items():
        used = {assumed_scale(field_name, s) for t, s in files if field_name in t.values}
        if used != {scale_of(field_name, values)} and not source.rating_scale:
            low, high = as_numbers((values[0], values[-1]))
            span = f"that are all {low}" if low == high else f"from {low} to {high}"
            fault = f"{name} has ratings in {field_name} {span}, which do not show their scale."
            options = list(map(_scale_option, likely_scales(field_name, values)))
            if low == 0 and high > 2:  # 0 may stand for no rating
                scale = likely_scales(field_name, values[1:])[0]
                options.append({"labels": {**source.labels, "0": ""}} | _scale_option(scale))
            raise AmbiguousFileError(fault, options)


def _require_one_score(name: str, source: Source, total: LabelTally) -> None:
    used = [score for score, role in total.names.items() if role != "skipped"]
    options: list[Option] = [{"score_name": score} for score in list(total.names)[:10]]
    if source.score_name:
        if total.names and not used:
            fault = f"No score in {name} has the name {source.score_name!r}."
            raise AmbiguousFileError(fault, options)
    elif len(used) > 1:
        fault = f"{name} has several scores or questions, and only one can be the label."
        raise AmbiguousFileError(fault, options)
    elif used and total.names[score := used[0]] == "rating" and not _is_more_better(score):
        scale = likely_scales(score, total.values.get(score, [0, 1]))[0]
        options = [{"score_name": score} | _scale_option(s) for s in (scale, scale[::-1])]
        fault = f"{name} has the score {score}, and it is not clear that more is better."
        raise AmbiguousFileError(fault, [*options, {"ignore": [*source.ignore, score]}])


def _is_more_better(score: str) -> bool:
    return bool(_MORE_IS_BETTER.search(score) and not _is_more_worse(score))


def _is_more_worse(score: str) -> bool:
    return bool(_MORE_IS_WORSE.search(score.casefold()))


def _scale_option(scale: Sequence[float]) -> dict[str, Any]:
    return {"rating_scale": as_numbers((scale[0], scale[1]))}
