"""Write the demo's project."""

from pathlib import Path

from headwater.audit.export import write_json_lines
from headwater.curation.intake.assembly import assemble
from headwater.curation.intake.snapshot import read_snapshot
from headwater.errors import InputError
from headwater.orchestration.demo.feedback import generate
from headwater.orchestration.scaffold import write_gitignore
from headwater.settings.loading import FILE_NAME, parse_settings, read_settings_text
from headwater.storage.paths import require_usable_path
from headwater.workspace.local import Workspace

_MARK = "# The Headwater demo. All of its feedback is generated, and nobody in it is real."
_FEEDBACK = "data/tickets.jsonl"
_SETTINGS = f"""\
{_MARK}
name = "support"

[sources.tickets]
path = "data/*.jsonl"
subject_field = "customer"
annotator_field = "rater"
time_field = "time"
licence = "generated"
purpose = "demonstration"

[relabel]
corrections = "corrections.jsonl"

[policy]
model = "HuggingFaceTB/SmolLM2-135M-Instruct"
max_pairs = 96
shards = 4
learning_rate = 5e-4
"""


def write_demo(folder: Path) -> None:
    """Write the demo into a folder. An earlier demo there is kept, with any changes to it."""
    require_usable_path(folder)
    if not ((folder / FILE_NAME).exists() and read_settings_text(folder).startswith(_MARK)):
        _write_files(folder)
    write_gitignore(folder)


def _write_files(folder: Path) -> None:
    if folder.is_file() or any(folder.glob("[!.]*")):
        raise InputError(f"{folder} is not empty. Give the demo a new folder: headwater demo DIR")
    lines = generate()
    (folder / _FEEDBACK).parent.mkdir(parents=True)
    (folder / _FEEDBACK).write_text("\n".join(lines) + "\n", encoding="utf-8")
    wrong = [n for n, line in enumerate(lines, start=1) if line.endswith('"wrong label"}')]
    flips = [{"id": row, "action": "flip"} for row in _ids_at(folder, wrong)]
    write_json_lines(flips, folder / "corrections.jsonl")
    (folder / FILE_NAME).write_text(_SETTINGS, encoding="utf-8")


def _ids_at(folder: Path, lines: list[int]) -> list[str]:
    """Return the ids of the rows on these lines. Ids depend on the project's key."""
    key, sources = Workspace(folder).key, parse_settings(_SETTINGS).sources
    snapshot = read_snapshot(folder / _FEEDBACK, _FEEDBACK, sources["tickets"], key)
    index = assemble([("tickets", _FEEDBACK, snapshot)], sources, key).tables["index"]
    return index.filter(index["line"].is_in(lines))["id"].to_list()
