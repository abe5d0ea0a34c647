"""The layout of Label Studio's JSON export: a task's `data`, and each annotator's answers."""

from contextlib import suppress
from typing import Any

from headwater.curation.intake.layouts.base import MESSAGES, REPLY, Layout, has, pair, prompt_of
from headwater.curation.intake.layouts.chats import chat_or_rating
from headwater.curation.intake.layouts.comparisons import replies_by_side
from headwater.curation.intake.messages import parse_messages
from headwater.curation.intake.rows import Fields, UnreadableError, first, folded
from headwater.curation.intake.values import Scale, as_list, parse_thumb, parse_winner
from headwater.records.schema import Row


def annotator_id(annotation: Fields) -> Any:
    annotator = annotation.get("completed_by")
    return annotator.get("id") if isinstance(annotator, dict) else annotator


def _objects(value: Any) -> list[Fields]:
    return [element for element in as_list(value or []) if isinstance(element, dict)]


def _read_task(row: Fields, scale: Scale) -> list[Row]:
    if not isinstance(row.get("data"), dict):
        raise UnreadableError("missing_field")
    data, records = folded(row["data"]) | row, []  # mapped fields are on the row
    for annotation in _objects(row.get("annotations")):
        if not annotation.get("was_cancelled"):
            values = [result.get("value") for result in _objects(annotation.get("result"))]
            origin = {"annotators": annotator_id(annotation), "rows": [data]}
            records += [record | origin for record in _read_answers(data, _objects(values), scale)]
    if not records:
        raise UnreadableError("no_label")
    return records


def _read_answers(data: Fields, answers: list[Fields], scale: Scale) -> list[Row]:
    picks = [answer["selected"] for answer in answers if "selected" in answer]
    picks += [choice for answer in answers for choice in as_list(answer.get("choices") or [])]
    context = prompt_of(data) or parse_messages(first(data, *MESSAGES), "user", scale)
    if len(replies := replies_by_side(data)) == 2:
        (side_a, a), (side_b, b) = replies.items()
        for pick in picks:
            with suppress(UnreadableError):  # an answer to some other question
                label = parse_winner(pick, (side_a, side_b))
                return [pair(context, parse_messages(a), parse_messages(b), label)]
        return []
    # Several answers are about several turns or qualities, and no one of them is the chat's label.
    feedback = {"rating": answers[0].get("rating")} if len(answers) == 1 else {}
    if len(answers) == len(picks) == 1:
        with suppress(UnreadableError):
            feedback = {"label": parse_thumb(picks[0])}
    reply = parse_messages(first(data, *REPLY)) if has(data, REPLY) else []
    return chat_or_rating(context + reply, feedback, scale)


LABEL_STUDIO = Layout("label-studio", lambda row: has(row, "data", "annotations"), _read_task)
