"""Dagster shows what `headwater status` does. Its own resolver says what it would show."""

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from forensics import files_holding
from headwater.orchestration.execution import open_instance
from support import client, configure, feedback, write_lines

GATE = dg.AssetCheckKey(dg.AssetKey("release"), "policy_gate")


@pytest.fixture
def instance(project):
    with open_instance(project._context().workspace) as opened:
        yield opened


def stale_after_a_tick(project, instance):
    """Return what Dagster calls stale, having checked that `status` names the same steps."""
    definitions = project.definitions()
    definitions.resolve_sensor_def("project_status")(dg.build_sensor_context(instance=instance))
    graph = definitions.resolve_asset_graph()
    resolver = CachingStaleStatusResolver(instance, graph, LoadingContextForTest(instance))
    keys = graph.materializable_asset_keys
    stale = {key.path[-1] for key in keys if resolver.get_status(key).value != "FRESH"}
    assets = project.status()["assets"]
    assert stale == {name for name, asset in assets.items() if asset["state"] != "fresh"}
    return stale


def gate(instance):
    check = instance.get_latest_asset_check_evaluation_record(GATE).evaluation
    return check.passed or check.severity.value, check.description


def card(project, number):
    return client(project).get_model_version("tiny-policy", number).description


def test_dagster_follows_files_settings_and_requests(project, instance):
    assert stale_after_a_tick(project, instance) == set()
    assert len(instance.fetch_materializations(dg.AssetKey("raw"), limit=9).records) == 1
    configure(project, {"policy.epochs": 2})
    assert stale_after_a_tick(project, instance) == {"policy", "evaluation", "release"}
    configure(project, {"policy.epochs": 1})
    assert stale_after_a_tick(project, instance) == set()
    path = write_lines(project.folder / "data" / "week2.jsonl", feedback(2, start=200))
    assert len(stale_after_a_tick(project, instance)) == 9
    path.unlink()
    request = project.open_request(subject="person-3")
    assert len(stale_after_a_tick(project, instance)) == 6
    assert gate(instance)[0] == "ERROR"
    assert card(project, "1").startswith("**Erasure status: tainted.**")
    project.cancel_request(request["id"])
    assert (stale_after_a_tick(project, instance), gate(instance)[0]) == (set(), True)
    assert card(project, "1").count("Erasure status") == 1


def test_a_gate_that_a_stopped_run_only_planned_is_reported_again(project, instance):
    stale_after_a_tick(project, instance)
    before = gate(instance)
    instance.create_run_for_job(project.definitions().resolve_implicit_global_asset_job_def())
    assert instance.get_latest_asset_check_evaluation_record(GATE).status.value == "PLANNED"
    stale_after_a_tick(project, instance)
    assert gate(instance) == before


@pytest.mark.guarantee(10)
def test_dagster_follows_an_erasure_a_promotion_and_a_rollback(project, instance):
    configure(project, {"gate.require": "filtered.rows < 1"})
    report = project.show("evaluation")["mlflow_run_id"]
    project.erase(subject="person-3")
    assert instance.get_runs()[0].tags["policy"] == "no champion"
    assert (stale_after_a_tick(project, instance), gate(instance)[0]) == (set(), "ERROR")
    assert [a.path for a in client(project).list_artifacts(report)] == ["deleted-by-an-erasure.txt"]
    project.promote(reason="Read its answers.")
    stale_after_a_tick(project, instance)
    promoted = "The champion is tiny-policy version 2. It was promoted by hand: Read its answers."
    assert gate(instance) == (True, promoted)
    configure(project, {"policy.epochs": 2}).run()
    project.promote(reason="Newer.")
    project.rollback(reason="It rambles.")
    stale_after_a_tick(project, instance)
    assert gate(instance)[0] == "WARN"
    assert "version 2, not the candidate, version 3. It was restored by hand" in gate(instance)[1]


def test_the_erase_job_needs_requests_ids_and_stores_no_other(project, instance):
    request = project.open_request(subject="person-3")
    job = project.definitions().resolve_job_def("erase")
    result = job.execute_in_process(instance=instance, raise_on_error=False)
    plan = result.failure_data_for_node("suppress").error.message
    assert ("20 rows" in plan, f"`requests: [{request['id']}]`" in plan) == (True, True)
    assert project.requests()[0]["state"] == "open"
    with pytest.raises(dg.DagsterConfigMappingFunctionError):
        job.execute_in_process({"ops": {"suppress": {"config": {"requests": ["zqx-7"]}}}}, instance)
    assert files_holding(project.folder / ".headwater" / "dagster", "zqx-7") == []
