"""Run the packaged dbt projects, from copies in writable folders."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from headwater.compute.standby import Standby
from headwater.errors import HeadwaterError, InputError
from headwater.hashing import digest, digest_package
from headwater.steps.contract import Check
from headwater.storage.paths import user_cache

FILTERING, LINEAGE = "headwater.dbt_project.filtering", "headwater.dbt_project.lineage"
DATABASE = "scratch.duckdb"  # as in profiles.yml
LAST_MODEL = "screened"

# These are raised before any row is read, so they quote SQL and never data.
_STATIC_ERROR = re.compile(r"(?:Parser|Binder|Catalog) Error: [^\n\\]{1,200}")
_USER_RULE = re.compile(r"models/rules/rule_(\w+)\.sql")
_MODULES = ("dbt.cli.main", "dbt.task.build", "dbt.adapters.duckdb", __name__)
_started_early: list[Standby] = []


def parsed_project(package: str = FILTERING) -> Path:
    """Return a cached copy of a dbt project, parsed once per release. The copy holds no data."""
    cache = user_cache()
    versions = [digest_package(package), version("dbt-core"), version("dbt-duckdb")]
    folder = cache / f"dbt-{digest(versions)[:16]}"
    if not folder.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(dir=cache)
        except OSError:
            message = f"Cannot write to {cache}. Set XDG_CACHE_HOME to a folder of yours."
            raise HeadwaterError(message) from None
        with scratch:
            draft = Path(scratch.name, "dbt")
            sources = Path(str(files(package)))
            # File by file, since an installed package's folders may be read-only.
            for source in [*sources.rglob("*.sql"), *sources.rglob("*.yml")]:
                copy = draft / source.relative_to(sources)
                copy.parent.mkdir(parents=True, exist_ok=True)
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
    """Map each dbt test's id to the name of the model that it tests, and to its check."""
    tests = {}
    for test_id, node in manifest["nodes"].items():
        if node["resource_type"] == "test":
            model = manifest["nodes"][node["attached_node"]]["name"]
            tests[test_id] = model, Check(node["name"], f"A dbt test on `{model}`.")
    return tests


@contextmanager
def dbt_standing_by() -> Iterator[None]:
    """Start dbt now, so that it is ready for the first `invoke`."""
    _started_early.append(Standby(*_MODULES))
    try:
        yield
    finally:
        while _started_early:
            _started_early.pop().kill()


def invoke(project: Path, *arguments: str) -> list[dict[str, Any]]:
    """Run dbt and return its results. Its output is hidden: a database error can quote rows."""
    project, target = project.resolve(), project.resolve() / "target"
    command: list[str | Path] = [*arguments, "--no-send-anonymous-usage-stats"]
    command += ["--project-dir", project, "--profiles-dir", project, "--target", "scratch"]
    command += ["--target-path", target, "--log-path", target]
    command += ["--log-level", "error", "--log-level-file", "none"]
    errors = _in_another_process(project, list(map(str, command)))
    results_file = target / "run_results.json"
    results = json.loads(results_file.read_bytes())["results"] if results_file.exists() else []
    if errors is not None:
        _blame_user_rule(errors)
        broken = [r["unique_id"].split(".")[2] for r in results if r["status"] in ("error", "fail")]
        raise HeadwaterError(
            f"dbt {arguments[0]} failed{' in ' + ', '.join(broken) if broken else ''}."
            " Its output may quote your data, so it is hidden; set HEADWATER_DEBUG=1 to see it."
        ) from RuntimeError(errors)
    return list(results)


def _in_another_process(project: Path, command: list[str]) -> str | None:
    """Give each command its own process, since dbt keeps global state and its database open."""
    with closing(_started_early.pop() if _started_early else Standby(*_MODULES)) as process:
        return process.call(_run, project, command)


def _run(project: Path, command: list[str]) -> str | None:
    """Run a dbt command in this process, and return its errors if it fails."""
    from dbt.cli.main import dbtRunner

    os.chdir(project)
    events: list[Any] = []
    result = dbtRunner(callbacks=[events.append]).invoke(command)
    errors = [event.info.msg for event in events if event.info.level == "error"]
    return None if result.success else "\n".join([*errors, str(result.exception or "")])


def _blame_user_rule(errors: str) -> None:
    if rule := _USER_RULE.search(errors):
        cause = _STATIC_ERROR.search(errors)
        raise InputError(
            f"rules/{rule[1]}.sql does not run{f' ({cause[0]})' if cause else ''}. A rule selects"
            " the `id` of each row to drop from {{ ref('stg_feedback') }}."
        ) from RuntimeError(errors)
