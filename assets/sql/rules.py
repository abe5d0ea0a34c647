"""Prepare a scratch copy of the filter's dbt project, with the user's rules, and read it back."""

import glob
import re
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from headwater.assets.sql.dbt import DATABASE, parsed_project
from headwater.curation.filtering.texts import dbt_input
from headwater.errors import InputError
from headwater.records.schema import SCHEMA
from headwater.settings.schema import FilterSettings

_RULE_NAME = re.compile(r"[a-z0-9_]{1,50}")


def prepare_project(
    folder: Path,
    texts: Sequence[Path],
    outline: pl.DataFrame,
    settings: FilterSettings,
    rules: list[Path],
    kept: Collection[str] = (),
) -> Path:
    """Copy the dbt project into `folder`, load its inputs, and return its path.

    `texts` hold the rows to judge. `outline` lists every row, with any cached `reason`.
    """
    project = Path(shutil.copytree(parsed_project(), folder / "dbt"))
    _add_rules(project / "models" / "rules", rules)
    values: dict[str, Any] = settings.model_dump()
    lists = {name: pl.List(pl.String) for name, value in values.items() if isinstance(value, list)}
    frames = {"outline": outline, "settings": pl.DataFrame([values], schema_overrides=lists)}
    for name, frame in frames.items():
        frame.write_parquet(project / f"{name}.parquet")
    (project / "raw").mkdir()
    dbt_input(False, kept, SCHEMA.to_frame())["texts"].write_parquet(
        project / "raw" / "none.parquet"
    )
    for number, path in enumerate(texts):
        path.rename(project / "raw" / f"{number}.parquet")
    with duckdb.connect(project / DATABASE) as db:
        db.execute("create schema input")
        root = glob.escape(str(project)).replace("'", "''")
        for name, files in {"raw": "raw/*", **{name: name for name in frames}}.items():
            # DuckDB would take a folder named `year=2025` for a column.
            scan = f"read_parquet('{root}/{files}.parquet', hive_partitioning = false)"
            db.execute(f"create view input.{name} as from {scan}")
    return project


def read_results(project: Path) -> dict[str, pl.DataFrame]:
    """Return the kept rows' `splits`, the others' `decisions`, and what is cached of each row."""
    queries = {
        "splits": "select id, split from screened",
        "decisions": "from filter_decisions",
        "broken": "from broken_rules",
        "poor": "select id, turn, reason from poor_replies where not spoils_row",
    }
    with duckdb.connect(project / DATABASE, read_only=True) as db:
        return {name: db.sql(query).pl() for name, query in queries.items()}


def _add_rules(models: Path, rules: list[Path]) -> None:
    """Write each rule as a dbt model. Its reason is its name, so no text reaches the ledger."""
    selects = []
    for rule in rules:
        if not _RULE_NAME.fullmatch(rule.stem):
            raise InputError(
                f"Rename rules/{rule.name}, using lower-case letters, digits and underscores."
            )
        sql = rule.read_text("utf-8-sig", errors="replace").strip().removesuffix(";")
        model = f"rule_{rule.stem}"
        (models / f"{model}.sql").write_text(f"select id from (\n{sql}\n)", "utf-8")
        selects.append(f"select id, '{model}' as reason from {{{{ ref('{model}') }}}}")
    if selects:
        (models / "project_rules.sql").write_text("\nunion all\n".join(selects))
