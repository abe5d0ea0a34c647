import json
import logging
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from headwater.audit.reports.terminal import say, table
from headwater.orchestration import Project
from headwater.orchestration.cli.questions import settle_questions
from support import feedback, headwater, headwater_here, read_lines, write_lines


def test_a_first_session(tmp_path):
    write_lines(tmp_path / "export.jsonl", feedback(12))
    headwater("init", "desk", cwd=tmp_path)

    def command(*arguments):
        done = headwater("-C", "desk", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    command("add", "export.jsonl", "--name", "desk", "--subject-field", "who")
    assert json.loads(command("status", "--json"))["assets"]["raw"]["state"] == "missing"
    with ThreadPoolExecutor() as pool:  # two runs at once do the work once
        runs = list(pool.map(lambda _: json.loads(command("--json", "run", "raw")), range(2)))
    assert sorted(run["recomputed"] for run in runs) == [[], ["raw"]]
    assert "trl-preference" in command("show", "raw")
    command("export", "raw", "out.jsonl")
    [first, *_] = read_lines(tmp_path / "desk" / "out.jsonl")
    opened = json.loads(command("requests", "open", "--row", first["id"], "--json"))
    command("requests", "cancel", opened["id"])
    assert json.loads(command("requests", "--json")) == [
        opened | {"state": "cancelled", "rows": 1, "days_left": None}
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-C", "nowhere", "status"], "headwater init"),
        (["run"], "headwater add"),
        (["run", "polcy"], "Did you mean policy?"),
        (["run", "--set", "policy.epoch=2"], "policy.epochs"),
        (["run", "preference_features"], "Add the table [preference_features]"),
        (["run", "--set", "minimize.policy.emial=retain"], "The nearest is EMAIL"),
        (["chat"], "not registered yet"),
        (["scan", "absent.csv", "--field", "x", "--set", "minimize.detector=rules"], "absent.csv"),
        (["minimize", "Hi", "--answer", "a", "--choice", "b"], "the answer is one of them"),
        (["show", "raw"], "headwater run raw"),
        (["add", "absent.jsonl", "--name", "x"], "does not exist"),
        (["erase", "--yes"], "No erasure request is open"),
        (["erase", "--subject", "a", "--row", "b"], "Name one thing"),
        (["trace", "--model", "champion"], "No model goes by that name"),
        (["verify", "--receipt", "absent.json"], "Cannot read"),
        (["init"], "already holds a project"),
        (["demo", "."], "not empty"),
    ],
)
@pytest.mark.parametrize("run", [headwater_here, pytest.param(headwater, marks=pytest.mark.slow)])
def test_bad_input_gets_one_line_and_status_2(tmp_path, monkeypatch, run, arguments, message):
    (tmp_path / "headwater.toml").write_text("name = 'x'")
    monkeypatch.chdir(tmp_path)
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert message in line


def test_escape_sequences_in_a_name_are_shown_as_text(tmp_path, capsys):
    name = "a\x1b]0;title\x07\x9b2J.jsonl"
    shown = r"a\x1b]0;title\x07\x9b2J.jsonl"
    write_lines(tmp_path / name, [*feedback(1), "{broken"])
    say(name)
    table([name], [[name]])
    outputs = [capsys.readouterr().out]
    for arguments in (
        ["preview", name],  # a line that was set aside
        ["preview", f"absent/{name}"],  # an error
        ["preview", "one", name],  # a usage error
        ["demo", f"demo-{name}", "--set", "unknown=1"],  # a log line
    ):
        done = headwater_here("-C", tmp_path, *arguments)
        outputs.append(done.stdout + done.stderr)
    for output in outputs:
        assert shown in output
        assert not {"\x1b", "\x07", "\x9b"} & set(output)


@pytest.mark.slow
def test_the_demo_finds_what_it_planted(models, tmp_path):
    tiny = [
        "--set",
        f"policy.model={models / 'chat'}",
        "--set",
        f"reward_model.encoder={models / 'encoder'}",
        "--set",
        "minimize.detector=rules",
        "--set",
        "evaluation.max_new_tokens=4",
    ]
    done = headwater_here("-C", tmp_path, "demo", "--json", *tiny)
    assets = json.loads(done.stdout)["assets"]
    assert assets["filtered"]["dropped"] == {
        "empty_reply": 4,
        "identical_replies": 3,
        "overlong_reply": 2,
        "exact_duplicate": 12,
    }
    assert assets["minimized"]["changed"] == {"redacted": 25}
    assert assets["relabelled"]["dropped"] == {"vote_combined": 16, "tie": 4}
    assert assets["relabelled"]["changed"] == {"correction": 6}
    erasure = json.loads(done.stdout)["erasure"]
    assert 0 < erasure["tokens_retrained"] < erasure["tokens_total"] / 2

    # `status` is quick because it imports none of the frameworks.
    script = "import sys; from headwater.orchestration import Project\n"
    script += "Project('headwater-demo').status(); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], text=True, cwd=tmp_path
    ).split()
    assert not {"dagster", "mlflow", "torch", "great_expectations"} & set(loaded)


def test_a_run_leaves_the_calling_program_s_log_and_signals_alone(new_project, tmp_path):
    logger = logging.getLogger("a caller")
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log", "w"))
    usual = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    new_project(feedback(5)).run("raw")
    assert signal.signal(signal.SIGTERM, usual) == signal.SIG_IGN
    logger.warning("after the run")
    handler.close()
    assert (tmp_path / "log").read_text() == "after the run\n"


def test_add_asks_about_what_is_unclear_and_saves_the_answers(tmp_path, monkeypatch):
    (tmp_path / "headwater.toml").write_text("name = 'x'\n[sources.s]\npath = 'f.csv'")
    (tmp_path / "f.csv").write_text("prompt,response,csat,date\nQ,A,9,03/04/2026\nQ,B,2,05/04/2026")
    answers = iter([1, 2])
    monkeypatch.setattr("click.prompt", lambda *_, **__: next(answers))
    settle_questions(tmp_path, "s")
    records = Project(tmp_path).preview("f.csv", source="s")
    assert [(r["label"], r["time"][:10]) for r in records] == [
        (True, "2026-03-04"),
        (False, "2026-05-04"),
    ]
