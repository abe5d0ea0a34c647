import pytest

from headwater.orchestration import Project
from support import write_lines


@pytest.fixture
def read(tmp_path):
    """Preview rows, as a file of JSON Lines."""

    def preview(*lines, **settings):
        path = write_lines(tmp_path / "f.jsonl", lines)
        return list(Project(tmp_path).preview(path, settings=settings))

    return preview
