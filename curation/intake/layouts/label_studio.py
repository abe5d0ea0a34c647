"""Label Studio's JSON export: a task's `data`, and each annotator's verdict on it."""

from contextlib import suppress
from typing import Any

from headwater.curation.intake.layouts.base import MESSAGES, REPLY, Layout, has, pair, prompt_of
from headwater.curation.intake.layouts.chats import judged
from headwater.curation.intake.layouts.comparisons import sides_of
from headwater.curation.intake.messages import Scale, parse_messages
from headwater.curation.intake.rows import Fields, UnreadableError, first, folded
from headwater.curation.intake.values import as_list, parse_thumb, parse_winner
from headwater.records.schema import Row


def _objects(value: Any) -> list[Fields]:
    return [item for item in as_list(value or []) if isinstance(item, dict)]


def _task(row: Fields, scale: Scale) -> list[Row]:
    if not isinstance(row.get("data"), dict):
        raise UnreadableError("missing_field")
    data, found = folded(row["data"]) | row, []  # mapped fields are on the row
    for annotation in _objects(row.get("annotations")):
        if not annotation.get("was_cancelled"):
            who = annotation.get("completed_by")
            about = {"annotators": who.get("id") if isinstance(who, dict) else who, "rows": [data]}
            answers = [
                r["value"]
                for r in _objects(annotation.get("result"))
                if isinstance(r.get("value"), dict)
            ]
            found += [record | about for record in _annotated(data, answers, scale)]
    if not found:
        raise UnreadableError("no_label")
    return found


def _annotated(data: Fields, answers: list[Fields], scale: Scale) -> list[Row]:
    picks = [a["selected"] for a in answers if "selected" in a] + [
        c for a in answers for c in as_list(a.get("choices") or [])
    ]
    context = prompt_of(data) or parse_messages(first(data, *MESSAGES), "user", scale)
    if len(sides := sides_of(data)) == 2:
        (x, a), (y, b) = sides.items()
        for pick in picks:
            with suppress(UnreadableError):  # an answer to some other question
                label = parse_winner(pick, (x, y))
                return [
                    pair(
                        context,
                        parse_messages(a, "assistant"),
                        parse_messages(b, "assistant"),
                        label,
                    )
                ]
        return []
    # Several answers are about several turns or qualities, and no one of them is the chat's label.
    verdict = {"rating": answers[0].get("rating")} if len(answers) == 1 else {}
    if len(answers) == len(picks) == 1:
        with suppress(UnreadableError):
            verdict = {"label": parse_thumb(picks[0])}
    reply = parse_messages(first(data, *REPLY), "assistant") if has(data, REPLY) else []
    return judged(context + reply, verdict, scale)


LABEL_STUDIO = Layout("label-studio", lambda row: has(row, "data", "annotations"), _task)
