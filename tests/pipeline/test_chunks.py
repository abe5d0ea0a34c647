"""A data version is the same however its rows are chunked, and however many workers run."""

import pytest

from forensics import files_holding
from headwater.assets.data import snapshots
from headwater.assets.data.bundles import chunks_of
from headwater.steps import work
from support import DATA_ASSETS, configure, feedback, row, versions, write_lines

STORY = "Tell me the long story of how the old harbour was built and of who first lived beside it"
LEAVER = [row("zqxplumbago?", who="leaver"), feedback(1)[0] | {"who": "leaver"}]
# Rows in FIRST have their duplicate or continuation in LAST, which is in another chunk.
FIRST = [
    row(STORY, STORY + " at last", "No", who="ann"),
    {"conversation_id": 1, "role": "user", "content": "Hello there", "who": "ann"},
    *(row(f"Mail {n}@example.com, please", who="ann") for n in range(6)),
    "not JSON",
]
LAST = [
    row(STORY, STORY + " at last.", "No", who="ann"),
    {"conversation_id": 1, "role": "assistant", "content": "Welcome", "who": "ann"},
    *(row(f"Mail {n}@example.org, please", who="bo") for n in range(6)),
    *feedback(3),
    *(vote | {"who": "bo"} for vote in feedback(3, 5)),
    *(row(vote["prompt"], vote["rejected"], vote["chosen"], who="cy") for vote in feedback(3, 7)),
]
# Placeholders make all the prompts about mail equal, in both splits.
PLACEHOLDERS = {"minimize.policy.EMAIL": "redact"}


def data_versions(project):
    return [versions(project)[name] for name in DATA_ASSETS]


@pytest.fixture(scope="module")
def chunked(new_project):
    project = configure(new_project(FIRST + feedback(100) + LEAVER + LAST), PLACEHOLDERS)
    configure(project, {"compute": {"piece_rows": 20, "workers": 2}}).run("relabelled")
    return project


@pytest.mark.guarantee(2, 7)
def test_after_an_erasure_chunks_give_what_one_table_gives(chunked, new_project, monkeypatch):
    tasks_run, perform = [], work._perform

    def counted(task, *job):
        tasks_run.append(getattr(task, "func", task).__name__)
        return perform(task, *job)

    monkeypatch.setattr(work, "_perform", counted)
    configure(chunked, {"compute.workers": 1}).erase(subject="leaver")
    # The erased rows are in at most two of the seven chunks.
    assert all(1 <= tasks_run.count(task) <= 2 for task in ("describe", "minimize_in_worker"))
    assert files_holding(chunked.folder / ".headwater", "zqxplumbago") == []

    whole = configure(new_project(FIRST + feedback(100) + LAST, key_of=chunked), PLACEHOLDERS)
    shown = whole.run("relabelled")["assets"]
    assert data_versions(chunked) == data_versions(whole)
    reasons = {reason for asset in shown.values() for reason in asset["dropped"]}
    assert reasons >= {
        "exact_duplicate",
        "near_duplicate",
        "prompt_in_train",
        "vote_combined",
        "tie",
    }
    for name in DATA_ASSETS[1:]:
        assert chunked.show(name)["dropped"] == shown[name]["dropped"]


def test_tiny_files_share_chunks_and_each_row_keeps_its_file(new_project):
    rows, project = [r | {"key": n % 30} for n, r in enumerate(feedback(40))], new_project([])
    for number, record in enumerate(rows):
        write_lines(project.folder / "data" / f"{number}.jsonl", ["", record][number % 2 :])
    configure(project, {"sources.desk.key_field": "key"}).run("raw")
    context = project._context()
    assert len(list(chunks_of(context, context.current("raw").details["files"]))) < 5
    replaced = {(d["file"], d["line"]) for d in project.decisions("raw")}
    assert replaced == {(f"data/{n}.jsonl", 2 - n % 2) for n in range(10)}
    whole = configure(new_project(rows, key_of=project), {"sources.desk.key_field": "key"})
    assert whole.run("raw")["assets"]["raw"]["version"] == versions(project)["raw"]


@pytest.mark.guarantee(3)
def test_appended_rows_repeat_only_the_last_chunk(chunked, monkeypatch):
    read, batches = snapshots._read, []
    monkeypatch.setattr(snapshots, "_read", lambda *job: batches.append(job) or read(*job))
    write_lines(
        chunked.folder / "data" / "week1.jsonl",
        FIRST + feedback(100) + LEAVER + LAST + feedback(1, 500),
    )
    before = chunked.show("raw")["rows"]
    result = configure(chunked, {"compute.workers": 1}).run("raw")
    assert result["assets"]["raw"]["rows"] == before + 1
    # The last batch, and the two that hold a conversation's lines, which are read together.
    assert len(batches) == 3
