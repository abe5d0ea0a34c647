"""Pairs as a reviewer sees them, and the files in which their answers come back.

The two replies stand in an order that depends on their content alone. It hides the present label,
and an answer means the same whenever it returns.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from headwater.curation.features.contrasts import is_in_order
from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import Fields, UnreadableError, identifiers, is_blank
from headwater.curation.intake.values import as_list
from headwater.curation.relabelling import oriented
from headwater.errors import InputError
from headwater.records.schema import Row

ANSWERS = ("a", "b", "neither")
_SPELLINGS = {"left": "a", "right": "b", "reply a": "a", "reply b": "b", "tie": "neither"}

LABEL_STUDIO_VIEW = """\
<View>
  <Style>.lsf-richtext__container { white-space: pre-wrap; }</Style>
  <Header value="Prompt"/><Text name="prompt" value="$prompt"/>
  <Header value="Reply A"/><Text name="reply_a" value="$reply_a"/>
  <Header value="Reply B"/><Text name="reply_b" value="$reply_b"/>
  <Header value="Which is better?"/>
  <Choices name="better" toName="prompt" choice="single" showInline="true">
    <Choice value="A"/><Choice value="B"/><Choice value="Neither"/>
  </Choices>
</View>
"""


class Answer(NamedTuple):
    id: str
    better: str  # one of ANSWERS
    by: str | None = None


def as_question(row: Row) -> Row:
    first, second = "ab" if is_in_order(row) else "ba"  # type: ignore[misc]
    sides = {"prompt": row["prompt"], "reply_a": row[first], "reply_b": row[second]}
    return {"id": row["id"]} | {name: _transcript(turns) for name, turns in sides.items()}


def action_for(row: Row, better: str) -> str:
    """A correction speaks of the label that the row had in its source."""
    if better == "neither":
        return "drop"
    return "keep" if (oriented(row, row["label"]) > 0.5) == (better == "a") else "flip"


def read_answers(path: Path) -> Iterator[Answer]:
    """From a table with `id` and `better`, or Label Studio's export. Blanks are passed over."""
    for line, row in read_rows(path, path.name, {"id", "better"}.issubset):
        try:
            if isinstance(row, UnreadableError):
                raise row
            if answer := _from_task(row) if isinstance(row.get("data"), dict) else _from_table(row):
                yield answer
        except (UnreadableError, KeyError, TypeError, ValueError, AttributeError):
            raise InputError(
                f"{path.name}, line {line} is no answer to a review. It needs the `id` that was"
                f" exported, and in `better` one of {', '.join(ANSWERS)}, or nothing."
            ) from None


def _from_table(row: Fields) -> Answer | None:
    if "id" in row and is_blank(row.get("better")):
        return None
    [row_id] = identifiers(row["id"])
    return Answer(
        row_id, _spelt(row["better"]), *identifiers(row.get("by", row.get("annotator")))[:1]
    )


def _from_task(task: Fields) -> Answer | None:
    """Where several people answered, the majority of them decides."""
    given = []
    for annotation in as_list(task.get("annotations") or []):
        who = annotation.get("completed_by")
        by = identifiers(who.get("id") if isinstance(who, dict) else who)[:1]
        for result in [] if annotation.get("was_cancelled") else annotation["result"]:
            if result.get("from_name") == "better":
                [choice] = result["value"].get("choices") or [result["value"]["selected"]]
                given.append(Answer(str(task["data"]["id"]), _spelt(choice), *by))
    tally = Counter(answer.better for answer in given)
    return next((answer for answer in given if 2 * tally[answer.better] > len(given)), None)


def _spelt(value: Any) -> str:
    word = " ".join(str(value).lower().replace("_", " ").split())
    if (answer := _SPELLINGS.get(word, word)) not in ANSWERS:
        raise UnreadableError
    return answer


def _transcript(turns: list[Row]) -> str:
    said = [(turn["role"], turn["content"] + (turn["tool_calls"] or "")) for turn in turns]
    return said[0][1] if len(said) == 1 else "\n\n".join(f"{r.title()}: {text}" for r, text in said)
