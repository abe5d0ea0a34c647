"""Build the review queue, and write people's decisions into the project's files."""

import json
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from headwater.assets.graph import graph_of
from headwater.assets.steps.relabelled import corrections_file
from headwater.audit.export import (
    record_export,
    require_no_erasure,
    require_writable,
    write_csv,
    writing,
)
from headwater.curation.corrections import read_corrections
from headwater.curation.review import (
    LABEL_STUDIO_VIEW,
    Answer,
    action_for,
    as_question,
    read_answers,
)
from headwater.errors import InputError
from headwater.orchestration.scaffold import edit_settings
from headwater.records.chunks import columns_of, gather
from headwater.records.schema import Row
from headwater.steps.contract import Context
from headwater.steps.freshness import require_sound
from headwater.storage.store import FINDINGS

_CORRECTIONS = "corrections.jsonl"


def review_queue(
    context: Context,
    limit: int,
    export: Path | None = None,
    force: bool = False,
    kind: str = "pair",
) -> list[Row]:
    """Return the unreviewed rows, least likely label first, and optionally export them."""
    from headwater.assets.data.label_issues import find_doubtful_replies, find_label_issues

    if export and export.suffix.lower() not in (".csv", ".json"):
        raise InputError("A review is exported as .csv, or as .json for Label Studio.")
    with context.workspace.locked():  # it fills the cache, which an erasure may be emptying
        if export:
            require_no_erasure(context)
            require_writable(context, export, force)
        build = context.current("relabelled")
        require_sound(graph_of(context), context, ("relabelled",), "review", checks=False)
        path = corrections_file(context)
        reviewed = list(read_corrections(path, path.name) if path else ())
        is_reviewed = pl.element().struct.field("id").is_in(reviewed)
        find = find_label_issues if kind == "pair" else partial(find_doubtful_replies, kind=kind)
        has_answer = pl.col("votes").list.eval(is_reviewed).list.any() | pl.col("id").is_in(
            reviewed
        )
        issues = find(context, context.rows(build))
        rows = issues.filter(~has_answer.fill_null(False)).head(limit)
        questions = list(map(as_question, rows.to_dicts()))
        if export:
            _export(questions, export)
            record_export(context, build, export, rows=rows)
    return [
        pair | {"chance": chance} for pair, chance in zip(questions, rows["chance"], strict=True)
    ]


def record_answers(
    context: Context, answers: Mapping[str, str] | str | PathLike[str], by: str | None
) -> dict[str, int]:
    """Append answers to the corrections, and count them by action. `unknown` rows are gone."""
    if isinstance(answers, Mapping):
        latest = {id_: Answer(id_, better) for id_, better in answers.items()}
    else:
        latest = {answer.id: answer for answer in read_answers(Path(answers))}
    chunks = context.chunks("unlearned")
    rows = gather(chunks, columns_of(chunks, "id").filter(pl.col("id").is_in(list(latest))))
    known = {row["id"]: row for row in rows.to_dicts()}
    lines = [
        {"id": id_, "action": action_for(known[id_], answer.better), "by": answer.by or by}
        for id_, answer in latest.items()
        if id_ in known
    ]
    if lines:
        with _corrections(context).open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            gap = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(gap + "".join(f"{json.dumps(line)}\n" for line in lines).encode())
    counts = Counter(line["action"] for line in lines)
    counts["unknown"] = len(latest) - len(lines)
    return {name: counts[name] for name in ("keep", "flip", "drop", "unknown")}


def approve_feature(
    context: Context, feature: int, name: str, prefer: str | None, weight: float | None
) -> dict[str, Any]:
    """Save a rule or a knob by the feature's description, as its number changes with each refit."""
    if (prefer is None) == (weight is None):
        raise InputError("Give either a preference, for a rule, or a weight, for a knob.")
    folder = context.folder(context.current("preference_features"))
    features = json.loads((folder / FINDINGS).read_bytes())["features"]
    if not 1 <= feature <= len(features):
        raise InputError(f"The features are numbered from 1 to {len(features)}.")
    if (chosen := features[feature - 1])["weak"]:
        raise InputError(
            f"Feature {feature}'s name failed its test, so it would not say what is being changed."
            " Try a preference_features.namer, or fewer features."
        )
    tables = ["relabel", "rules"] if prefer else ["reward_model", "knobs"]
    effect: dict[str, Any] = {"prefer": prefer} if prefer else {"weight": weight}
    approval = {"description": chosen["name"], **effect}
    now = datetime.now(UTC).replace(microsecond=0)
    edit_settings(context.workspace.folder, [*tables, name], approval | {"approved": now})
    return {"setting": ".".join([*tables, name]), **approval}


def _export(questions: list[Row], path: Path) -> None:
    with writing(path) as draft:
        if path.suffix.lower() == ".csv":
            write_csv([question | {"better": "", "by": ""} for question in questions], draft)
        else:
            tasks = [{"data": question} for question in questions]
            draft.write_text(json.dumps(tasks, ensure_ascii=False, indent=1), encoding="utf-8")
            if not (view := path.with_suffix(".xml")).exists():
                with writing(view) as view_draft:
                    view_draft.write_text(LABEL_STUDIO_VIEW)


def _corrections(context: Context) -> Path:
    """Return the corrections file, creating and declaring one if the project has none."""
    if path := corrections_file(context):
        if path.suffix.lower() != ".jsonl" or b"\0" in path.read_bytes()[:100]:
            raise InputError(
                f"Answers are added as UTF-8 JSON Lines, and {path.name} is not that. Convert it."
            )
        return path
    if (path := context.workspace.folder / _CORRECTIONS).exists():
        raise InputError(
            f"{path} exists, and is not in use. Name it in relabel.corrections, or move it."
        )
    path.touch()
    edit_settings(context.workspace.folder, ["relabel"], {"corrections": _CORRECTIONS})
    return path
