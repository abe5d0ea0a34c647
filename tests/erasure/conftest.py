import pytest

from support import configure


@pytest.fixture
def read(new_project):
    """Makes a project of some rows, with dotted settings, and builds `raw`."""

    def create(rows, settings=()):
        project = configure(new_project(rows), dict(settings))
        project.run("raw")
        return project

    return create
