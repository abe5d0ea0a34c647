"""Each method's tests are in a folder of its name, which is left out if the method is."""

import shutil
from pathlib import Path

import pytest

from headwater.orchestration import Project
from headwater.settings.methods import installed_methods
from support import ROOT, configure

collect_ignore = [
    folder.name
    for folder in Path(__file__).parent.glob("[a-z]*/")
    if folder.name not in installed_methods()
]


@pytest.fixture
def example(tmp_path):
    """Return a function that copies a project from `examples/` and overrides its settings."""

    def copy(name, **settings):
        ignore = shutil.ignore_patterns(".*", "*.lock")
        folder = shutil.copytree(ROOT / "examples" / name, tmp_path / name, ignore=ignore)
        return configure(Project(folder), settings)

    return copy
