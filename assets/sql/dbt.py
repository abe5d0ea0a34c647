"""Run the packaged dbt projects through dagster-dbt, in folders that can be written to."""

import json
import logging
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from dagster_dbt import DbtCliResource
from packaging.version import Version

from headwater.errors import HeadwaterError, InputError
from headwater.hashing import digest, digest_package
from headwater.steps.contract import Check
from headwater.storage.paths import user_cache

FILTERING, LINEAGE = "headwater.dbt_project.filtering", "headwater.dbt_project.lineage"
DATABASE = "scratch.duckdb"  # as in profiles.yml
LAST_MODEL = "screened"

# These are raised before any row is read, so they quote SQL and never data.
_STATIC_ERROR = re.compile(r"(?:Parser|Binder|Catalog) Error: [^\n\\]{1,200}")
_OWN_RULE = re.compile(r"models/rules/rule_(\w+)\.sql")


class _Dbt(DbtCliResource):
    """Without two preliminaries, which take as long as the build."""

    @cached_property
    def _cli_version(self) -> Version:
        """`dbt --version` would also ask the package index for the latest release."""
        return Version(version("dbt-core"))

    def _initialize_dbt_core_adapter(self, args: Sequence[str]) -> None:  # type: ignore[override]
        """It serves only to fetch columns' metadata."""


def parsed_project(package: str = FILTERING) -> Path:
    """A copy of a dbt project with its manifest, parsed once per release. It holds no data."""
    cache = user_cache()
    versions = [digest_package(package), version("dbt-core"), version("dbt-duckdb")]
    folder = cache / f"dbt-{digest(versions)[:16]}"
    if not folder.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(dir=cache)
        except OSError:
            raise HeadwaterError(
                f"Cannot write to {cache}. Set XDG_CACHE_HOME to a folder of yours."
            ) from None
        with scratch:
            draft = Path(scratch.name, "dbt")
            sources = Path(str(files(package)))
            # File by file, since an installed package's folders may be read-only.
            for source in [*sources.rglob("*.sql"), *sources.rglob("*.yml")]:
                (copy := draft / source.relative_to(sources)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(source, copy)
            invoke(draft, "parse")
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another process got there first
                    raise
    return folder


def manifest(package: str = FILTERING) -> dict[str, Any]:
    return dict(json.loads((parsed_project(package) / "target" / "manifest.json").read_bytes()))


def data_tests(manifest: dict[str, Any]) -> dict[str, tuple[str, Check]]:
    """Each dbt test by its id, with the model that it is about."""
    tests = {}
    for test_id, node in manifest["nodes"].items():
        if node["resource_type"] == "test":
            model = manifest["nodes"][node["attached_node"]]["name"]
            tests[test_id] = model, Check(node["name"], f"A dbt test on `{model}`.")
    return tests


def invoke(project: Path, *arguments: str) -> list[dict[str, Any]]:
    """Run dbt and return its results. Its output is dropped: a database error can quote rows."""
    executable = shutil.which("dbt", path=sysconfig.get_path("scripts")) or "dbt"
    logging.getLogger("dagster.builtin").setLevel(logging.WARNING)
    dbt = _Dbt(project_dir=str(project), profiles_dir=str(project), dbt_executable=executable)
    flags = ["--log-level-file", "none", "--target", "scratch"]
    process = dbt.cli(
        [*arguments, *flags], target_path=project / "target", raise_on_error=False
    ).process
    output, _ = process.communicate()
    results_file = project / "target" / "run_results.json"
    results = json.loads(results_file.read_bytes())["results"] if results_file.exists() else []
    if process.returncode:
        _blame_own_rule(output.decode(errors="replace"))
        broken = [r["unique_id"].split(".")[2] for r in results if r["status"] in ("error", "fail")]
        raise HeadwaterError(
            f"dbt {arguments[0]} failed{' in ' + ', '.join(broken) if broken else ''}."
            " Its output may quote your data, so it is hidden; set HEADWATER_DEBUG=1 to see it."
        ) from RuntimeError(output.decode(errors="replace"))
    return list(results)


def _blame_own_rule(output: str) -> None:
    events = (
        json.loads(line).get("info", {}) for line in output.splitlines() if line.startswith("{")
    )
    errors = "\n".join(event["msg"] for event in events if event.get("level") == "error")
    if rule := _OWN_RULE.search(errors):
        cause = _STATIC_ERROR.search(errors)
        raise InputError(
            f"rules/{rule[1]}.sql does not run{f' ({cause[0]})' if cause else ''}. A rule selects"
            " the `id` of each row to drop from {{ ref('stg_feedback') }}."
        ) from RuntimeError(errors)
