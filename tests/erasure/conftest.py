import pytest

from support import configure


@pytest.fixture
def read(new_project):
    """Return a function that makes a project from rows and dotted settings, and builds `raw`."""

    def create(rows, settings=()):
        project = configure(new_project(rows), dict(settings))
        project.run("raw")
        return project

    return create
