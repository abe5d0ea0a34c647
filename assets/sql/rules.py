"""Put rows through the dbt project, with the user's own rules, in a scratch copy of it."""

import glob
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from headwater.assets.sql.dbt import DATABASE, parsed_project
from headwater.curation.filtering.texts import for_rules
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
) -> Path:
    """`texts` are of the rows to judge. The outline has every row, with any earlier `reason`."""
    project = Path(shutil.copytree(parsed_project(), folder / "dbt"))
    _add_rules(project / "models" / "rules", rules)
    values: dict[str, Any] = settings.model_dump()
    lists = {name: pl.List(pl.String) for name, value in values.items() if isinstance(value, list)}
    frames = {"outline": outline, "settings": pl.DataFrame([values], schema_overrides=lists)}
    for name, frame in frames.items():
        frame.write_parquet(project / f"{name}.parquet")
    (project / "raw").mkdir()
    for_rules(False, SCHEMA.to_frame())["texts"].write_parquet(project / "raw" / "none.parquet")
    for at, path in enumerate(texts):
        path.rename(project / "raw" / f"{at}.parquet")
    with duckdb.connect(project / DATABASE) as db:
        db.execute("create schema input")
        place = glob.escape(str(project)).replace("'", "''")
        for name, files in {"raw": "raw/*", **{name: name for name in frames}}.items():
            # DuckDB would take a folder named `year=2025` for a column.
            reading = f"read_parquet('{place}/{files}.parquet', hive_partitioning = false)"
            db.execute(f"create view input.{name} as from {reading}")
    return project


def read_results(project: Path) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Each remaining row's `id` and `split`, the decisions on the others, and the broken rules."""
    with duckdb.connect(project / DATABASE, read_only=True) as db:
        splits = db.table("screened").select("id", "split").pl()
        return splits, db.table("filter_decisions").pl(), db.table("broken_rules").pl()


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
