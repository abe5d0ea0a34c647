"""Write the fixture for a new format, once, with the release that introduces it.

    PYTHONPATH=tests python tests/stored/write.py

The project has generated feedback, tiny models, two weeks of runs, a file that was rotated away,
an export, an erasure and a restriction. `expected.json` has what that release said of it.
"""

import json
import shutil
import tarfile
from contextlib import chdir
from pathlib import Path

from conftest import save_models

from headwater.orchestration import Project
from headwater.workspace.local import FORMAT
from support import aliases, feedback, read_lines, versions, write_lines

SETTINGS = """name = "tiny"
[minimize]
detector = "rules"
[evaluation]
prompts = 4
max_new_tokens = 6
[gate]
max_divergence = 10
[reward_model]
encoder = "models/encoder"
[policy]
model = "models/chat"
max_pairs = 48
learning_rate = 0.01
shards = 2
[sources.generated]
path = "data/*.jsonl"
subject_field = "who"
"""


def describe(project):
    project.export("relabelled", exported := project.folder / "now.jsonl", force=True)
    return {
        "versions": versions(project),
        "aliases": {name: aliases(project, name) for name in ("tiny-policy", "tiny-reward")},
        "rows": sorted(read_lines(exported), key=lambda row: row["id"]),
        "traced": project.trace(subject="person-2")["rows"],
        "requests": [(request["id"], request["state"]) for request in project.requests()],
    }


def write(folder):
    save_models(folder / "models")
    shutil.rmtree(folder / "models" / "tagger")
    in_pieces = "[compute]\npiece_rows = 100\nworkers = 1\n" * (FORMAT > 1)
    (folder / "headwater.toml").write_text(SETTINGS + in_pieces)
    first = write_lines(folder / "data" / "week1.jsonl", feedback(160))
    (project := Project(folder)).run()
    first.unlink()
    write_lines(folder / "data" / "week2.jsonl", feedback(60, 160))
    project.erase(subject="person-0")
    project.open_request(subject="person-1", restrict=True)
    project.run()
    (folder / "expected.json").write_text(json.dumps(describe(project)))
    shutil.rmtree(folder / ".headwater" / "dagster")  # it names the interpreter's path


if __name__ == "__main__":
    (folder := Path("/tmp/stored-project")).mkdir()  # MLflow records it
    with chdir(folder):
        write(folder)
    with tarfile.open(
        Path(__file__).resolve().with_name(f"format-{FORMAT}.tar.xz"), "x:xz"
    ) as archive:
        archive.add(folder, "project")
    shutil.rmtree(folder)
