import re
import shlex
import shutil
from pathlib import Path

import pytest

from headwater.orchestration import Project
from support import ROOT, configure, headwater_here

# What these print depends on the models, and the tutorial shows that of real ones.
MODEL_DEPENDENT = ("headwater run", "echo", "headwater trace", "headwater erase")


def tutorial_commands():
    """Each command in the tutorial, with the lines of output that it shows."""
    page = (ROOT / "docs" / "tutorial.md").read_text()
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        for entry in block.split("$ ")[1:]:
            command, *shown = entry.splitlines()
            yield command, shown


def as_pattern(line):
    return ".*".join(r"\s+".join(map(re.escape, part.split())) for part in line.split("..."))


@pytest.mark.parametrize("size", ["tiny", pytest.param("real", marks=pytest.mark.slow)])
def test_the_tutorial_s_commands_run_and_print_what_it_shows(
    size, models, empty_mlflow, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "examples" / "tutorial", tmp_path / "examples" / "tutorial")
    monkeypatch.chdir(tmp_path)
    tiny = {
        "minimize.detector": "rules",
        "reward_model.encoder": str(models / "encoder"),
        "policy.model": str(models / "chat"),
        "policy.learning_rate": 0.01,
        "evaluation.prompts": 4,
        "evaluation.max_new_tokens": 6,
        "gate.max_divergence": 10,
    }
    for command, shown in tutorial_commands():
        typed, _, command_line = command.rpartition(" | ")
        program, *arguments = shlex.split(command_line)
        if program == "cd":
            monkeypatch.chdir(arguments[0])
            configure(Project("."), tiny if size == "tiny" else {})
            Path(".headwater").mkdir(exist_ok=True)
            shutil.copy(empty_mlflow, ".headwater")
            continue
        done = headwater_here(*arguments, input=typed and shlex.split(typed)[1])
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        if command == "headwater run relabelled" or not command.startswith(MODEL_DEPENDENT):
            for line in shown:
                assert re.search(as_pattern(line), done.stdout), (command, line)
    assert Project(".").trace(subject="customer-7")["rows"] == []


def pages():
    found = [*ROOT.glob("*.md"), *(p for top in ROOT.glob("[a-z]*") for p in top.rglob("*.md"))]
    return sorted(str(page.relative_to(ROOT)) for page in found)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", pages())
def test_every_link_leads_somewhere(name):
    page, broken = ROOT / name, []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        if target.is_relative_to(ROOT / "methods") and not target.parent.exists():
            continue  # a method's folder may be deleted
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
