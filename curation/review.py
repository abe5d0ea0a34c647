"""Present rows to a reviewer, and read the files in which their answers come back.

A pair's two replies stand in an order that depends on their content alone. It hides the present
label, and an answer means the same whenever it returns.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from headwater.curation.features.contrasts import is_in_order
from headwater.curation.intake.formats.detection import read_strictly
from headwater.curation.intake.paths import search
from headwater.curation.intake.rows import Fields, UnreadableError, identifiers, is_blank
from headwater.curation.intake.values import as_list
from headwater.curation.relabelling import oriented
from headwater.errors import InputError
from headwater.records.schema import Row

ANSWERS = ("a", "b", "neither")  # of a pair
_ANSWERS_BY_KIND = {"pair": ANSWERS, "rating": ("good", "bad", "neither")}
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
    """Return a row as the text that a reviewer is shown."""
    sides = {"prompt": row["prompt"], "reply": row["a"]}
    if row["kind"] == "pair":
        first, second = ("a", "b") if is_in_order(row) else ("b", "a")
        sides = {"prompt": row["prompt"], "reply_a": row[first], "reply_b": row[second]}
    return {"id": row["id"]} | {name: _transcript(turns) for name, turns in sides.items()}


def action_for(row: Row, answer: str) -> str:
    """Return the correction that an answer means, relative to the row's label in its source."""
    if answer not in (answers := _ANSWERS_BY_KIND.get(row["kind"], ("good", "neither"))):
        raise InputError(
            f"The answer for the {row['kind']} {row['id']} is one of {', '.join(answers)}."
        )
    if answer == "neither":
        return "drop"
    if row["kind"] not in _ANSWERS_BY_KIND:
        return "keep"
    return "keep" if (oriented(row, row["label"]) > 0.5) == (answer in ("a", "good")) else "flip"


def read_answers(path: Path) -> Iterator[Answer]:
    """Read a table with `id` and `better`, or Label Studio's export. Blanks are skipped."""

    def parse(_: int, row: Fields) -> Answer | None:
        try:
            return _from_task(row) if isinstance(row.get("data"), dict) else _from_table(row)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UnreadableError("not_an_answer") from None

    remedy = "It needs the `id` that was exported, and in `better` a, b, neither or nothing."
    return filter(None, read_strictly(path, path.name, {"id", "better"}.issubset, parse, remedy))


def _from_table(row: Fields) -> Answer | None:
    if "id" in row and is_blank(row.get("better")):
        return None
    [row_id] = identifiers(row["id"])
    by = identifiers(row.get("by", row.get("annotator")))[:1]
    return Answer(row_id, _parse_answer(row["better"]), *by)


def _from_task(task: Fields) -> Answer | None:
    """Read a Label Studio task. Where several people answered, the majority decides."""
    answers = []
    for annotation in as_list(task.get("annotations") or []):
        by = identifiers(search("completed_by.id || completed_by", annotation))[:1]
        for result in [] if annotation.get("was_cancelled") else annotation["result"]:
            if result.get("from_name") == "better":
                [choice] = result["value"].get("choices") or [result["value"]["selected"]]
                answers.append(Answer(str(task["data"]["id"]), _parse_answer(choice), *by))
    tally = Counter(answer.better for answer in answers)
    return next((answer for answer in answers if 2 * tally[answer.better] > len(answers)), None)


def _parse_answer(value: Any) -> str:
    word = " ".join(str(value).lower().replace("_", " ").split())
    if (answer := _SPELLINGS.get(word, word)) not in ANSWERS:
        raise UnreadableError("unknown_answer")
    return answer


def _transcript(turns: list[Row]) -> str:
    texts = [(turn["role"].title(), turn["content"] + (turn["tool_calls"] or "")) for turn in turns]
    return texts[0][1] if len(texts) == 1 else "\n\n".join(map(": ".join, texts))
