"""Where an export may go, who can read it, and which model it is."""

import os
import subprocess

import pytest

from headwater.ledger.entries import Export, Release
from headwater.orchestration import CheckError, InputError, Project
from support import DATA_ASSETS, configure, headwater_here, read_lines, user, write_lines


def modes(path):
    return {(entry.is_dir(), entry.stat().st_mode & 0o777) for entry in [path, *path.rglob("*")]}


def test_an_export_never_lands_on_what_the_project_reads(project, tmp_path):
    folder = project.folder
    for name in ("joined.jsonl", "flips.jsonl", "inbox/a.jsonl", "../linked.jsonl"):
        write_lines(folder / name, ["{}"])
    (folder / "inbox" / "link.jsonl").symlink_to(tmp_path / "linked.jsonl")
    (tmp_path / "alias").symlink_to(folder / "data")
    join = {"other": {"path": "joined.jsonl", "on": {"id": "id"}}}
    more = {"path": ["inbox", "logs/**/*.csv"], "join": join}
    configure(project, {"sources.more": more, "relabel.corrections": "flips.jsonl"})
    for name in (
        *("data/week1.jsonl", "data/new.jsonl", "../alias/new.jsonl", "../linked.jsonl"),
        *("inbox/deep/new.csv", "logs/new.csv", "logs/a/b/new.csv", "joined.jsonl", "flips.jsonl"),
        *("headwater.toml", "headwater.lock", ".headwater/key", ".headwater/new", "rules/a.sql"),
    ):
        with pytest.raises(InputError, match=r"would read|project reads"):
            project.export("raw", folder / name, force=True)
    with pytest.raises(InputError, match="would read"):
        project.review(export=folder / "inbox" / "review.csv", force=True)
    assert project.export("raw", folder / "data" / "beside.csv") == 200


def test_another_file_is_overwritten_only_by_force(project):
    path = write_lines(project.folder / "notes.csv", ["mine"])
    for command in (["export", "raw", "notes.csv"], ["review", "--export", "notes.csv"]):
        write_lines(path, ["mine"]).chmod(0o644)
        refused = headwater_here("-C", project.folder, *command)
        assert (refused.returncode, path.read_text()) == (2, "mine\n")
        assert "--force" in refused.stderr
        assert headwater_here("-C", project.folder, *command, "--force").returncode == 0
        assert (path.read_text() != "mine\n", modes(path)) == (True, {(False, 0o600)})


def test_exports_are_private_and_a_model_replaces_only_a_model(project, tmp_path):
    usual = os.umask(0)
    try:
        project.export("raw", tmp_path / "rows.parquet")
        project.export("policy", model := tmp_path / "model")
    finally:
        os.umask(usual)
    assert modes(tmp_path / "rows.parquet") == {(False, 0o600)}
    assert modes(model) == {(True, 0o700), (False, 0o600)}
    with pytest.raises(InputError, match="--force"):
        project.export("policy", model)
    project.export("policy", model, force=True)
    write_lines(model / "notes.jsonl", ["1"])
    with pytest.raises(InputError, match="other files"):
        project.export("policy", model, force=True)
    assert read_lines(model / "notes.jsonl") == [1]


@pytest.mark.parametrize("existing", [None, "*.log"])
def test_init_keeps_exports_out_of_git(tmp_path, existing):
    if existing:
        (tmp_path / ".gitignore").write_text(existing)
    Project.init(tmp_path)
    private = ["out.jsonl", "a/b.csv", "b.parquet", "review.json", "merged/model.safetensors"]
    private += ["exports/any", "mine.log"] if existing else ["exports/any"]
    tracked = ["headwater.toml", "headwater.lock", "corrections.jsonl", "rules/a.sql"]
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    command = ["git", "-C", tmp_path, "check-ignore", *private, *tracked]
    assert subprocess.check_output(command, text=True).split() == private


def test_no_rows_are_exported_during_an_erasure(project, tmp_path):
    project.open_request(subject="person-3")
    ledger = project._context().workspace.ledger
    ledger.append(ledger.requests()[0].model_copy(update={"state": "erasing"}))
    for asset in DATA_ASSETS:
        with pytest.raises(CheckError, match="an erasure has begun"):
            project.export(asset, tmp_path / "out.jsonl")


def test_the_champion_is_used_unless_another_version_is_named(project, tmp_path):
    ledger = project._context().workspace.ledger
    first = ledger.latest(Release, "policy")

    def exported(name):
        project.export(name, tmp_path / "model", force=True)
        return ledger.build(ledger.latest(Export, "policy").build).version

    second = project.run("policy", overrides={"policy.max_pairs": 8})["assets"]["policy"]["version"]
    facts = {"registry_version": "2", "version": second, "build": ledger.current("policy").number}
    held = {"candidate": first.candidate.model_copy(update=facts), "outcome": "held"}
    ledger.append(first.model_copy(update=held))
    assert exported("policy") == first.champion.version != second
    assert exported("policy@candidate") == exported("tiny-policy/2") == second

    ledger.append(first.model_copy(update=held | {"champion": None}))
    for use in (project.chat, lambda: exported("policy")):
        with pytest.raises(CheckError, match=r"no champion.*policy@candidate"):
            use()
    reply_to = project.chat("candidate", max_tokens=1)
    list(reply_to([user("Hi")]))
    project.open_request(source="desk")
    for use in (lambda: reply_to([user("Hi")]), lambda: project.chat("1")):
        with pytest.raises(CheckError, match="may no longer be used"):
            use()
