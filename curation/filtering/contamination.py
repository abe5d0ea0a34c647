"""Find the rows that contain a question from an evaluation file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from headwater.curation.filtering.shingles import ngrams, tokenize
from headwater.curation.intake.conversations.messages import parse_prompt
from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.paths import ABSENT, look_up
from headwater.curation.intake.rows import UnreadableError, first, fold, is_blank
from headwater.curation.intake.values import decode
from headwater.curation.intake.vocabulary import MESSAGES, PROMPT
from headwater.errors import InputError

_PHRASE = 8  # tokens
_COVERED = 0.5  # of a question's phrases
_BOILERPLATE = 10  # a phrase in more questions than this is their template, not their content
_USUAL_FIELDS = (*PROMPT, "problem", "turns", "text", *MESSAGES)


def read_questions(path: Path, name: str, fields: Sequence[str]) -> list[str]:
    """Read an evaluation file's questions. A `.txt` file holds one per line."""
    if path.suffix == ".txt":
        questions = path.read_text("utf-8-sig", errors="replace").splitlines()
    else:
        questions = list(_questions(path, name, fields))
    if not any(questions):
        raise InputError(f"{name} has no questions. Set filter.decontaminate_field to their field.")
    return [question.encode(errors="replace").decode() for question in questions]


def _questions(path: Path, name: str, fields: Sequence[str]) -> Iterator[str]:
    columns = {fold(field) for field in fields or _USUAL_FIELDS}
    for line, row in read_rows(path, name, lambda names: bool(columns & set(names))):
        try:
            if isinstance(row, UnreadableError):
                raise row
            for value in [look_up(row, field) for field in fields] or [first(row, *_USUAL_FIELDS)]:
                value = decode(value)
                if isinstance(value, list) and all(isinstance(turn, str) for turn in value):
                    yield from value
                elif value is not ABSENT and not is_blank(value):
                    yield from (m["content"] for m in parse_prompt(value) if m["role"] == "user")
        except UnreadableError as problem:
            raise InputError(f"{name}, line {line} is unreadable ({problem}). Repair it.") from None


def find_contaminated(rows: pl.DataFrame, questions: Sequence[str]) -> pl.Series:
    """Return the ids of rows that have half of a question's phrases in one message.

    A question too short to have phrases must match a whole user message.
    """
    is_long = pl.col("content").str.count_matches(r"\w+") >= _PHRASE
    messages = rows.select("id", message=pl.concat_list("prompt", "a", "b")).explode("message")
    messages = messages.unnest("message").filter((pl.col("role") == "user") | is_long)
    phrases = _phrases(pl.Series(questions, dtype=pl.String).unique(), "question").unique()
    rare = pl.len().over("phrase") <= _BOILERPLATE
    phrases = phrases.filter(rare | ~rare.any().over("question"))
    phrases = phrases.with_columns(of=pl.len().over("question"))
    hits = _phrases(messages["content"], "message").join(phrases, on="phrase").unique()
    counts = hits.group_by("message", "question", "of").len()
    covered = counts.filter(pl.col("len") >= _COVERED * pl.col("of"))
    return messages["id"].gather(covered["message"]).unique()


def _phrases(texts: pl.Series, owner: str) -> pl.DataFrame:
    hashes, owners = ngrams(tokenize(texts)[0], _PHRASE)
    return pl.DataFrame({"phrase": hashes, owner: owners})
