"""A method in another package, and the line between the main line and the built-in methods."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from forensics import files_holding
from support import ROOT, configure, feedback, headwater, row


@pytest.mark.guarantee(4, 7)
def test_the_example_is_installed_built_and_erased_from(new_project, tmp_path):
    source = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "plugin")
    install = ["install", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True)
    theirs = [row(f"Why {n}?", f"Gladly zqxword {n}.", f"No {n}!", who="leaver") for n in range(30)]
    project = new_project(feedback(60) + theirs)
    configure(project, {"winning_words": {"top": 5, "ignore": ["zqxprivate"]}})
    home = project.folder / ".headwater"

    def command(*arguments):
        installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = headwater("-C", project.folder, *arguments, "--json", env=installed)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    built = command("run", "winning_words")["assets"]["winning_words"]
    assert {"gladly", "zqxword"} <= set(built["findings"]["chosen"])
    assert [check["passed"] for check in built["checks"]] == [True]
    assert files_holding(home, "zqxprivate") == []
    reports = command("trace", "--subject", "leaver")["reports"]
    assert [report["version"] for report in reports] == [built["version"]]

    command("erase", "--subject", "leaver", "--yes")
    rebuilt = command("show", "winning_words")
    assert rebuilt["metrics"]["pairs"] < built["metrics"]["pairs"]
    assert ("gladly" in rebuilt["findings"]["chosen"], files_holding(home, "zqxword")) == (True, [])


def test_nothing_below_methods_names_one():
    """The one exception is the record of what earlier formats left unsaid."""
    methods = [path.parent.name for path in (ROOT / "methods").glob("*/step.py")]
    named = re.compile(rf"\b({'|'.join(methods) or 'fair_reward'})\b")
    below = ["assets", "audit", "checks", "core", "curation", "dbt_project", "models"]
    files = (path for folder in below for path in (ROOT / folder).rglob("*.*"))
    naming = [
        path.relative_to(ROOT).as_posix()
        for path in files
        if path.suffix in (".py", ".sql", ".yml", ".jinja") and named.search(path.read_text())
    ]
    assert set(naming) <= {"core/ledger/upgrades.py"}
