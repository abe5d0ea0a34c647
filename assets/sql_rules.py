"""Put rows through the dbt project, with the user's own rules, in a scratch copy of it."""

import re
import shutil
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from headwater.assets.dbt import DATABASE, parsed_project
from headwater.curation.filtering.language import detect_languages
from headwater.curation.filtering.texts import plain_texts
from headwater.errors import InputError
from headwater.records import opening_prompt
from headwater.settings.schema import Filter

_RULE_NAME = re.compile(r"[a-z0-9_]{1,50}")


def prepare_project(
    folder: Path, rows: pl.DataFrame, settings: Filter, seed: int, rules: list[Path]
) -> Path:
    project = Path(shutil.copytree(parsed_project(), folder / "dbt"))
    _add_rules(project / "models" / "rules", rules)
    texts = plain_texts(rows).hstack(rows.select(opening_prompt()))
    language = (
        detect_languages(texts["prompt"] + "\n" + texts["chosen"])
        if settings.languages
        else pl.lit(None, pl.String)
    )
    values: dict[str, Any] = settings.model_dump() | {"seed": seed}
    lists = {name: pl.List(pl.String) for name, value in values.items() if isinstance(value, list)}
    inputs = {
        "raw": rows,
        "texts": texts.with_columns(language=language),
        "settings": pl.DataFrame([values], schema_overrides=lists),
    }
    with duckdb.connect(project / DATABASE) as db:
        db.execute("create schema input")
        for name, frame in inputs.items():
            db.from_arrow(frame.to_arrow()).create(f"input.{name}")
    return project


def read_results(project: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each remaining row's `id` and `split`, and the decisions on the others."""
    with duckdb.connect(project / DATABASE, read_only=True) as db:
        return db.table("screened").select("id", "split").pl(), db.table("filter_decisions").pl()


def _add_rules(models: Path, rules: list[Path]) -> None:
    """A rule's reason is its file's name, so that no rule can put text into the ledger."""
    selects = []
    for rule in rules:
        if not _RULE_NAME.fullmatch(rule.stem):
            raise InputError(
                f"Rename rules/{rule.name}, using lower-case letters, digits and underscores."
            )
        sql = rule.read_text("utf-8-sig", errors="replace").strip().removesuffix(";")
        (models / f"rule_{rule.stem}.sql").write_text(f"select id from (\n{sql}\n)", "utf-8")
        selects.append(
            f"select id, 'rule_{rule.stem}' as reason from {{{{ ref('rule_{rule.stem}') }}}}"
        )
    if selects:
        (models / "project_rules.sql").write_text("\nunion all\n".join(selects))
