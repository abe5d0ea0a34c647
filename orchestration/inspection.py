"""Minimizing outside a run: a file's field, or one prompt. Nothing is stored."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from headwater.assets.data.minimizing import detector_for, searcher_for
from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import ABSENT, UnreadableError, fold, look_up
from headwater.curation.minimize.stage import rewrite
from headwater.curation.minimize.texts import COLUMNS
from headwater.errors import HeadwaterError, InputError
from headwater.settings.schema import Settings
from headwater.storage.cache import Cache

_CHUNK = 1024  # rows


def scan_file(
    settings: Settings, folder: Path, path: Path, field: str, all_types: bool
) -> Iterator[dict[str, Any]]:
    detect, names = (
        detector_for(settings, folder, Cache()),
        {fold(field), fold(field.split(".")[0])},
    )
    rows = read_rows(path, path.name, lambda header: not names.isdisjoint(header))
    held: list[dict[str, Any]] = []  # until some row proves to have the field
    seen = False
    while chunk := list(islice(rows, _CHUNK)):
        values = [
            row if isinstance(row, UnreadableError) else look_up(row, field) for _, row in chunk
        ]
        seen = seen or any(v is not ABSENT and not isinstance(v, UnreadableError) for v in values)
        parts = {str(at): dict(_texts_in(value)) for at, value in enumerate(values)}
        found = detect({at: [*texts.values()] for at, texts in parts.items()}, all_types)
        for (line, _), value, texts, spans in zip(
            chunk, values, parts.values(), found.values(), strict=True
        ):
            result: dict[str, Any] = {"line": line, "spans": []}
            if isinstance(value, UnreadableError) or spans is None:
                result["problem"] = "detector_error" if spans is None else str(value)
            for (place, text), own in zip(texts.items(), spans or (), strict=False):
                result["spans"] += [
                    span._asdict()
                    | {"action": detect.actions[span.type], "text": text[span.start : span.end]}
                    | ({"path": place} if place else {})
                    for span in own
                ]
            held.append(result)
        if seen:
            yield from held
            held = []
    if not seen:
        raise InputError(
            f"No row of {path.name} has the field {field!r}."
            " Check its name; dots reach into objects."
        )


def _texts_in(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a value, such as a list of messages, after its dotted path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_in(item, f"{place}.{key}".lstrip("."))
    elif isinstance(value, str | int | float):
        yield place, str(value)


def minimize_prompt(
    settings: Settings, folder: Path, prompt: str, reply: str, choices: Sequence[str]
) -> dict[str, Any]:
    cache = Cache()
    searcher = searcher_for(settings, folder, cache, choices)
    row = dict.fromkeys(COLUMNS) | {
        "id": "prompt",
        "kind": "rating",
        "label": 1.0,
        "prompt": [{"role": "user", "content": prompt}],
        "a": [{"role": "assistant", "content": reply}],
    }
    [draft] = rewrite([row], detector_for(settings, folder, cache), searcher)
    if draft.fault:
        raise HeadwaterError(
            f"The prompt is withheld ({draft.fault}). If it is too long for the model, shorten it."
        )
    rewritten = draft.row["prompt"][0]["content"]
    values = [
        {
            "type": value.type,
            "text": said,
            "action": action,
            "replacement": draft.rewriter.replacements.get(value),
        }
        for value, (said, action) in draft.rewriter.decisions.items()
        if said in prompt
    ]
    return {
        "prompt": rewritten,
        "values": values,
        "disclosure": searcher.tally.summary() if searcher else [],
    }
