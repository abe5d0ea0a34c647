"""What each tick of the schedule and the sensors decides. The slow suite runs the real daemon."""

from datetime import date

import dagster as dg
import polars as pl
import pytest

from forensics import files_holding
from headwater.curation.intake.arrival import being_written
from headwater.orchestration import InputError, automation
from headwater.settings.loading import parse_settings
from support import configure, feedback, listening, row, write_lines


def tick(project, sensor, cursor=None):
    context = dg.build_sensor_context(cursor=cursor)
    return project.definitions().resolve_sensor_def(sensor)(context), context.cursor


def launches(project, sensor):
    found, _ = tick(project, sensor)
    return found.job_name if isinstance(found, dg.RunRequest) else None


def test_a_scheduled_tick_works_only_if_something_changed(project):
    configure(project, {"schedule": {"cron": "0 3 * * 1", "timezone": "Europe/Berlin"}})
    schedule = project.definitions().resolve_schedule_def("retraining")
    assert (schedule.cron_schedule, schedule.execution_timezone) == ("0 3 * * 1", "Europe/Berlin")
    assert not schedule.evaluate_tick(dg.build_schedule_context()).run_requests
    configure(project, {"policy.epochs": 2})
    assert schedule.evaluate_tick(dg.build_schedule_context()).run_requests


@pytest.mark.parametrize(
    "bad",
    [{"cron": "weekly"}, {"cron": "0 25 * * 1"}, {"timezone": "Europe/Bree"}, {"timezone": "../x"}],
)
def test_a_bad_schedule_is_refused(project, bad):
    with pytest.raises(InputError, match="Bad setting schedule"):
        configure(project, {"schedule": bad}).definitions()


def test_a_new_file_is_taken_once_it_is_whole(project):
    configure(project, {"schedule.settle_seconds": 0})
    (project.folder / "data" / "week1.jsonl").touch()
    assert launches(project, "new_files") is None
    path = write_lines(project.folder / "data" / "week2.jsonl", feedback(2, start=200))
    whole = path.read_text()
    path.write_text(whole[:-9])
    assert launches(project, "new_files") is None
    path.write_text(whole)
    assert launches(project, "new_files") == "retrain"
    assert tick(project, "new_files")[0].run_key == tick(project, "new_files")[0].run_key
    with project._context().workspace.locked():
        assert launches(project, "new_files") is None
    assert launches(configure(project, {"schedule.settle_seconds": 600}), "new_files") is None


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.xlsx"])
def test_every_cut_of_a_file_counts_as_unfinished(tmp_path, name):
    path, frame = tmp_path / name, pl.DataFrame([row()])
    if name == "a.xlsx":
        frame.to_pandas().to_excel(path)
    else:
        getattr(frame, "write_" + path.suffix[1:].replace("jsonl", "ndjson"))(path)
    settings = parse_settings('name = "x"\nsources.s.path = "a.*"\nschedule.settle_seconds = 0')
    whole = path.read_bytes()
    assert being_written(tmp_path, settings) == []
    for length in (0, 1, len(whole) // 2, len(whole) - 25):
        path.write_bytes(whole[:length])
        assert being_written(tmp_path, settings) == [name]


def test_a_request_retrains_and_is_erased_only_when_asked(project):
    assert launches(project, "requests") is None
    request = project.open_request(subject="person-3")
    assert launches(project, "requests") == "retrain"
    found, _ = tick(configure(project, {"schedule.erase": True}), "requests")
    assert found.job_name == "erase"
    assert found.run_config == {"ops": {"suppress": {"config": {"requests": [request["id"]]}}}}
    project.cancel_request(request["id"])
    assert launches(project, "requests") is None


def test_a_deadline_is_announced_once_a_day_until_it_is_heard(project, monkeypatch):
    request = project.open_request(subject="person-3", received=date(2026, 3, 1))

    def announced(day, cursor=None, status=200):
        monkeypatch.setattr(automation, "today", lambda: date.fromisoformat(day))
        with listening(status) as (url, heard):
            configure(project, {"notify.webhook": url})
            return tick(project, "deadlines", cursor)[1], heard

    assert announced("2026-03-23")[1] == []
    cursor, [(_, notice)] = announced("2026-03-24")
    assert notice["due"] == {request["id"]: "2026-03-31"}
    assert announced("2026-03-24", cursor)[1] == []
    assert announced("2026-03-25", cursor, status=500)[0] == cursor


def test_a_failure_reaches_the_webhook_without_text(project):
    write_lines(project.folder / "data" / "bad.jsonl", ['{"prompt": "zqxsecret'] * 50)
    with listening() as (url, heard), pytest.raises(InputError) as failure:
        project.run("raw", overrides={"notify.webhook": f"{url}/zqxtoken"})
    [(_, notice)] = heard
    assert (notice["event"], notice["text"]) == ("run_failed", f"tiny: {failure.value}")
    assert "zqx" not in str(notice)
    assert files_holding(project.folder / ".headwater", "zqxtoken") == []
