"""Find or minimize personal data outside a run, in a file or a prompt. Nothing is stored."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from headwater.assets.data.minimizing import detector_for, searcher_for
from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.paths import ABSENT, look_up
from headwater.curation.intake.rows import Fields, UnreadableError, fold
from headwater.curation.intake.values import decode
from headwater.curation.minimize.scoring import is_kept, is_removed
from headwater.curation.minimize.spans import Findings
from headwater.curation.minimize.stage import UNREAD_LANGUAGE, rewrite
from headwater.curation.minimize.texts import COLUMNS
from headwater.errors import HeadwaterError, InputError
from headwater.settings.loading import settings_or_defaults
from headwater.settings.schema import Settings
from headwater.storage.cache import Cache

_CHUNK = 1024  # rows


def scan_file(
    settings: Settings, folder: Path, path: Path, field: str, all_types: bool
) -> Iterator[dict[str, Any]]:
    """Yield each row's line, spans and marks. Raise if no row turns out to have the field."""
    detect = detector_for(settings, folder, Cache())
    names = {fold(field), fold(field.split(".")[0])}
    rows = read_rows(path, path.name, lambda header: not names.isdisjoint(header))
    pending: list[dict[str, Any]] = []  # until some row proves to have the field
    seen = False
    while chunk := list(islice(rows, _CHUNK)):
        values = [
            row if isinstance(row, UnreadableError) else look_up(row, field) for _, row in chunk
        ]
        seen = seen or any(v is not ABSENT and not isinstance(v, UnreadableError) for v in values)
        by_path = [dict(_texts_in(value)) for value in values]
        findings = detect({str(i): [*texts.values()] for i, texts in enumerate(by_path)}, all_types)
        scanned = zip(chunk, values, by_path, findings.values(), strict=True)
        for (line, row), value, texts, spans in scanned:
            result: dict[str, Any] = {"line": line, "spans": []}
            if isinstance(value, UnreadableError) or spans is None:
                result["problem"] = "detector_error" if spans is None else str(value)
            elif language := detect.unread_language([*texts.values()]):
                result["unread_language"] = language
            if not isinstance(row, UnreadableError) and spans is not None:
                changed = [
                    [s for s in found if detect.actions[s.type] != "retain"] for found in spans
                ]
                result |= _scored_marks(row, [*texts.values()], changed)
            for (dotted, text), in_text in zip(texts.items(), spans or (), strict=False):
                result["spans"] += [
                    span._asdict()
                    | {"action": detect.actions[span.type], "text": text[span.start : span.end]}
                    | ({"path": dotted} if dotted else {})
                    for span in in_text
                ]
            pending.append(result)
        if seen:
            yield from pending
            pending = []
    if not seen:
        advice = "Check its name, and use dots for a nested field."
        raise InputError(f"No row of {path.name} has the field {field!r}. {advice}")


def _scored_marks(row: Fields, texts: Sequence[str], findings: Findings) -> dict[str, Any]:
    """Judge the values in a row's `remove` and `keep`: each is a list, or has one value a line."""
    marks = []
    for name, is_met in {"remove": is_removed, "keep": is_kept}.items():
        values = decode(row.get(name))
        lines = values if isinstance(values, list) else str(values or "").splitlines()
        for value in filter(None, (str(line).strip() for line in lines)):
            is_there = any(value in text for text in texts)
            met = is_met(value, texts, findings) if is_there else None
            marks.append({"mark": name, "text": value, "met": met})
    return {"marks": marks} if marks else {}


def _texts_in(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the text of everything in a value, such as a list of messages."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_in(child, f"{path}.{key}".lstrip("."))
    elif isinstance(value, str | int | float):
        yield path, str(value)


def minimize_prompt(
    folder: Path,
    prompt: str,
    answer: str | None,
    choices: Sequence[str],
    reply: str | None,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    """Run the least-disclosure search on one prompt, and report each value's action."""
    if not prompt.strip() or (answer and reply):
        raise InputError("Give a prompt, and either an answer or a reply.")
    if choices and answer not in choices:
        raise InputError("With choices, the answer is one of them. Add it as a choice.")
    utility = "answer" if answer else "likelihood" if reply else "judge"
    settings = settings_or_defaults(folder, {**overrides, "minimize.search.utility": utility})
    cache = Cache()
    searcher = searcher_for(settings, folder, cache, choices)
    row = dict.fromkeys(COLUMNS) | {
        "id": "prompt",
        "kind": "rating",
        "label": 1.0,
        "prompt": [{"role": "user", "content": prompt}],
        "a": [{"role": "assistant", "content": answer or reply or ""}],
    }
    [draft] = rewrite([row], detector_for(settings, folder, cache), searcher)
    if draft.fault and draft.fault.startswith(UNREAD_LANGUAGE):
        raise InputError("The tagger cannot read the prompt's language. See minimize.languages.")
    if draft.fault:
        raise HeadwaterError(
            f"The prompt is withheld ({draft.fault}). If it is too long for the model, shorten it."
        )
    replacements = draft.rewriter.replacements
    values = [
        {"type": value.type, "text": text, "action": action, "replacement": replacements.get(value)}
        for value, (text, action) in draft.rewriter.decisions.items()
        if text in prompt
    ]
    disclosure = searcher.tally.summary() if searcher else []
    return {"prompt": draft.row["prompt"][0]["content"], "values": values, "disclosure": disclosure}
