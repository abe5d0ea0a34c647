"""A version is the same however its rows are cut into pieces, and whoever works on them."""

import pytest

from forensics import files_holding
from headwater.assets.data import snapshots
from headwater.steps import work
from support import DATA_ASSETS, configure, feedback, row, versions, write_lines

STORY = "Tell me the long story of how the old harbour was built and of who first lived beside it"
LEAVER = [row("zqxplumbago?", who="leaver"), feedback(1)[0] | {"who": "leaver"}]
# Each has its partner in another piece.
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
    *(own | {"who": "bo"} for own in feedback(3, 5)),
    *(row(own["prompt"], own["rejected"], own["chosen"], who="cy") for own in feedback(3, 7)),
]


def data_versions(project):
    return [versions(project)[name] for name in DATA_ASSETS]


@pytest.fixture(scope="module")
def cut_up(new_project):
    project = new_project(FIRST + feedback(100) + LEAVER + LAST)
    configure(project, {"compute": {"piece_rows": 20, "workers": 2}}).run("relabelled")
    return project


@pytest.mark.guarantee(2, 7)
def test_after_an_erasure_pieces_give_what_one_table_gives(cut_up, new_project, monkeypatch):
    done, perform = [], work._perform

    def counted(task, *job):
        done.append(getattr(task, "func", task).__name__)
        return perform(task, *job)

    monkeypatch.setattr(work, "_perform", counted)
    configure(cut_up, {"compute.workers": 1}).erase(subject="leaver")
    # They are in two of the seven pieces at most.
    assert all(1 <= done.count(task) <= 2 for task in ("describe", "minimize_elsewhere"))
    assert files_holding(cut_up.folder / ".headwater", "zqxplumbago") == []

    whole = new_project(FIRST + feedback(100) + LAST, key_of=cut_up)
    shown = whole.run("relabelled")["assets"]
    assert data_versions(cut_up) == data_versions(whole)
    reasons = {reason for own in shown.values() for reason in own["dropped"]}
    assert reasons >= {
        "exact_duplicate",
        "near_duplicate",
        "prompt_in_train",
        "vote_combined",
        "tie",
    }
    for name in DATA_ASSETS[1:]:
        assert cut_up.show(name)["dropped"] == shown[name]["dropped"]


@pytest.mark.guarantee(3)
def test_appended_rows_repeat_only_the_last_piece(cut_up, monkeypatch):
    read, batches = snapshots._read, []
    monkeypatch.setattr(snapshots, "_read", lambda *job: batches.append(job) or read(*job))
    write_lines(
        cut_up.folder / "data" / "week1.jsonl",
        FIRST + feedback(100) + LEAVER + LAST + feedback(1, 500),
    )
    before = cut_up.show("raw")["rows"]
    assert (
        configure(cut_up, {"compute.workers": 1}).run("raw")["assets"]["raw"]["rows"] == before + 1
    )
    assert (
        len(batches) == 3
    )  # with the two that hold a conversation's lines, which are read together
