"""Find the fields that look like a reply, a rating, a person, a time or a consent, and went unused.

A field is unused if its row gave nothing of its kind: a second time or a second score is no loss.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from headwater.curation.intake.conversations.envelopes import is_speaker, role_of
from headwater.curation.intake.conversations.messages import as_message
from headwater.curation.intake.labels import has_no_opinion, thumb_word
from headwater.curation.intake.rows import Fields, UnreadableError, fold, folded, is_blank
from headwater.curation.intake.values import decode, is_false, is_true, parse_number, parse_time
from headwater.curation.intake.vocabulary import (
    CONTENT,
    FEEDBACK,
    MESSAGES,
    PROMPT,
    REPLY,
    THUMBS,
    TIME,
)
from headwater.curation.intake.votes import has_votes
from headwater.records.schema import CONVERSATION, Row
from headwater.settings.sources import Source

Kind = Literal["reply", "rating", "votes", "person", "time", "consent"]

_WRITER = "model|bot|ai|assistant|llm|agent|generated|final|new|human|better|improved|revised"
# These match a name in lower case, with an underscore between its words.
_LOOKS_LIKE: dict[Kind, str] = {
    "consent": r"(.*_)?(consent(ed|s)?|opt(ed)?_?(in|out)|do_not_train|allow_training)(_.*)?",
    "reply": rf"(({_WRITER}|regenerated|rewritten|suggested|alternative|ideal)_)?"
    r"(response|reply|answer|output|completion|correction|rewrite)(_text|_content)?"
    r"|expected(_output|_response|_answer)?",
    "rating": r"(.*_)?(rating|ratings|stars?|thumbs?(_up|_down)?|(un)?helpful(ness)?|(dis)?liked?"
    r"|(up|down)?voted?|feedback|score|reaction|csat|nps|satisf(ied|action)|quality|useful"
    r"|is_good|is_correct|verdict|grade|flag)(_value|_type|_score|_\d_.*)?",
    "person": r"(.*_)?((user|customer|author|member|visitor|student|patient|person|client_user)"
    r"_?(id|identifier|uuid|name|email|key|ref|hash)|email|created_by|submitted_by|owner_id|(?<=_)user)",
    "time": r"(.*_)?(time|date|timestamp|datetime|at|on|day|when)(_utc|_ms)?",
}
_OPTS_OUT = re.compile("out|not")
# Three numbers, or a month's name and a year.
_A_DATE = re.compile(r"\s*\d{1,4}[./-]\d{1,2}[./-]\d{1,4}\b|.{0,20}[^\W\d]{3}.{0,8}\b(19|20)\d\d\b")
_DAY_COUNT = re.compile(r"[345]\d{4}([.,]\d+)?")  # as a spreadsheet stores a date
_PLAIN_NAME = re.compile(r"[\w .,=:?/()-]{1,60}")  # any other key may be somebody's data
_CONTENT = {*CONTENT, *PROMPT, *REPLY, "tools", "tool_calls", "function_call", "arguments"}
_MAX_DEPTH = 3


class UnusedFields:
    """Lists what a source's settings leave unread in each row."""

    def __init__(self, source: Source) -> None:
        paths = [*source.key_field, *source.keep, *source.fields.values(), source.segment_field]
        self._ignored = {fold(path) for path in [*source.ignore, *paths] if path} - {*FEEDBACK}
        self._ignored |= set(map(fold, source.ignore))
        # The names inside a mapping's expressions, which may have read a reply or a rating.
        self._mentioned = set(map(fold, re.findall(r"\w+", " ".join(source.fields.values()))))
        self._mentioned -= {*FEEDBACK}
        rated_by = source.fields.keys() & {"label", "rating", "turn_ratings", "winner"}
        self._declared = {
            "rating": bool(rated_by or source.labels),
            "person": bool(source.subject_field),
            "time": bool(source.time_field),
            "consent": bool(source.consent_field),
        }

    def __call__(
        self, records: list[Row], rows: Sequence[Fields]
    ) -> Iterator[tuple[Kind, str, Any]]:
        """Yield the kind, path and value of each unused field in the rows behind some records."""
        is_rated = any(record["label"] is not None for record in records)
        is_doubtful = records[0]["kind"] != "pair" and all(map(_has_only_a_score, rows))
        present = {
            "rating": any(map(_has_rated_turn, records)) or (is_rated and not is_doubtful),
            "person": any(record["named"] for record in records),
            "time": any(record["time"] for record in records),
        }
        sought = {k for k in _LOOKS_LIKE if not (present.get(k) or self._declared.get(k))}
        is_episode = records[0]["kind"] == "episode"  # what is nested there describes its task
        for row in rows:
            for kind, path, value in self._walk(row, sought, "", 0):
                if kind == "rating" and path == "score":  # it is always read
                    continue
                if is_episode and "." in path and kind != "consent":
                    continue
                if kind != "reply" or not _is_said(value, records):
                    yield kind, path, value

    def _walk(
        self, fields: Fields, sought: set[Kind], prefix: str, depth: int
    ) -> Iterator[tuple[Kind, str, Any]]:
        for name, value in fields.items():
            kinds, plain = _kinds_of(str(name)), fold(str(name))
            is_nested = isinstance(value, dict | list) or str(value)[:1] in ("[", "{")
            if kinds == frozenset() and fold(prefix).endswith(FEEDBACK) and _is_vote(plain, value):
                kinds = frozenset({"rating"})
            if kinds is None or not (kinds or is_nested):
                continue
            path = f"{prefix}{name}"
            if plain in self._ignored or fold(path) in self._ignored:
                continue
            if "[]" in prefix:
                kinds = kinds & {"rating", "person", "time"}
            elif depth:
                kinds = kinds - {"reply"}
            if not isinstance(value := decode(value) if is_nested else value, dict | list):
                if plain in self._mentioned:
                    kinds = kinds - {"reply", "rating"}
                if not is_blank(value):
                    yield from ((k, path, value) for k in kinds & sought if _is_a(k, plain, value))
            elif (
                "rating" in kinds & sought
                and plain not in self._mentioned
                and _is_list_of_votes(value)
                and path not in FEEDBACK
            ):
                yield "votes", path, None
            elif path in FEEDBACK and has_votes(value):
                yield from self._within(value, sought - {"rating"}, path, depth + 1)
            elif depth < _MAX_DEPTH and plain not in _CONTENT and sought - {"reply"}:
                yield from self._within(value, sought, path, depth + 1)

    def _within(
        self, value: Any, sought: set[Kind], path: str, depth: int
    ) -> Iterator[tuple[Kind, str, Any]]:
        if isinstance(value, dict):
            yield from self._walk(value, sought, f"{path}.", depth)
        elif fold(path) in MESSAGES or "messages" in fold(path):
            for turn in (turn for turn in value if isinstance(turn, dict) and len(turn) > 2):
                kinds: set[Kind] = {
                    "time",
                    "person" if role_of(folded(turn)) == "user" else "rating",
                }
                yield from self._walk(turn, sought & kinds, f"{path}[].", depth)
        elif len(value) == 1 and _kinds_of(path.rpartition(".")[2]):  # such as a score's [1]
            parent, _, name = path.rpartition(".")
            if not isinstance(value[0], list):
                found = self._walk({name: value[0]}, sought, parent and f"{parent}.", depth)
                yield from ((k, p.replace(path, f"{path}.0", 1), v) for k, p, v in found)


@lru_cache(4096)
def _kinds_of(name: str) -> frozenset[Kind] | None:
    """Return the kinds of field that a name suggests, or None if it is no field's name."""
    if not _PLAIN_NAME.fullmatch(name):
        return None
    words = fold(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    glued = re.sub(
        r"(?<=[a-z]{3})(?=(rating|feedback|score|consent|identifier|timestamp)$)", "_", words
    )
    return frozenset(k for k, pattern in _LOOKS_LIKE.items() if re.fullmatch(pattern, glued))


def _is_a(kind: Kind, name: str, value: Any) -> bool:
    """Whether a value is of the kind that its name suggests."""
    with suppress(UnreadableError):
        match kind:
            case "reply":
                # A lone word under a usual name may be a quiz's key, such as `answer: B`.
                is_text = isinstance(value, str) and not has_no_opinion(value)
                return is_text and (" " in value.strip() or name not in REPLY)
            case "consent":
                return is_true(value) or is_false(value) or str(value).isalpha()
            case "person":
                return not isinstance(value, bool) and not is_speaker(str(value))
            case "time":
                is_named = name in TIME or name.endswith("_at")  # so it is no duration
                is_day_count = is_named and name != "time" and _DAY_COUNT.fullmatch(str(value))
                return bool(is_day_count or _A_DATE.match(str(value)) or parse_time(value))
        is_thumb = thumb_word(value) is not None
        return not has_no_opinion(value) and (is_thumb or parse_number(value) is not None)
    return False


def _is_vote(name: str, value: Any) -> bool:
    """Whether a field inside `feedback` may be the vote, whatever it is called."""
    is_plain = isinstance(value, bool | int | float | Decimal) or thumb_word(value) is not None
    return is_plain and not name.endswith(("id", "index"))


def _is_list_of_votes(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(v, dict) and has_votes(v) for v in value)


def _has_rated_turn(record: Row) -> bool:
    return any("score" in turn for turn in record["a"])


def _has_only_a_score(row: Fields) -> bool:
    """Whether a row is rated by `score` alone, which may be a machine's beside a person's vote."""
    return "score" in row and row.keys().isdisjoint((*THUMBS, *FEEDBACK, "rating", "stars"))


def _is_said(text: str, records: list[Row]) -> bool:
    said = [turn["content"] for record in records for part in CONVERSATION for turn in record[part]]
    wanted = as_message("assistant", text)["content"]
    return wanted in said or any(
        wanted in turn or (2 * len(turn) > len(wanted) and turn in wanted) for turn in said
    )


def options_for(kind: Kind, path: str) -> list[dict[str, Any]]:
    """List the settings that would put an unused field to use."""
    messages, _, in_message = path.partition("[].")
    match kind:
        case "reply":
            return [{"fields.completion": path}, {"fields.edited": path}]
        case "rating" if in_message:
            quoted = ".".join(f'"{name}"' for name in in_message.split("."))
            return [{"fields.messages": f"{messages}[].merge(@, {{rating: {quoted}}})"}]
        case "rating":
            return [{"fields.rating": path}]
        case "votes":
            return [{"fields.feedback": path}]
        case "person":
            return [{"subject_field": path}, {"annotator_field": path}]
        case "time":
            return [{"time_field": path.replace("[]", "[0]")}]
    return [{"consent_field": f"!truth({path})" if _OPTS_OUT.search(path) else path}]
