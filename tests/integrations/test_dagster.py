"""Two projects in one deployment, beside the team's own assets."""

import dagster as dg

from support import configure, feedback, write_lines


def test_two_projects_share_a_deployment_and_follow_the_team_s_asset(project, released):
    @dg.asset
    def tickets() -> None:
        write_lines(project.folder / "data" / "week2.jsonl", feedback(5, start=200))

    configure(project, {"schedule.cron": "@weekly"})
    merged = dg.Definitions.merge(
        dg.Definitions([tickets], executor=dg.multiprocess_executor),
        project.definitions(prefix="support", upstream=[tickets]),
        released.definitions(prefix="sales"),
    )
    dg.Definitions.validate_loadable(merged)
    raw, graph = dg.AssetKey(["support", "raw"]), merged.resolve_asset_graph()
    assert tickets.key in graph.get(raw).parent_keys
    for key in graph.get_all_asset_keys() - {raw}:
        assert {parent.path[0] for parent in graph.get(key).parent_keys} <= {key.path[0]}
    retrained = merged.resolve_job_def("support_retrain").asset_layer.executable_asset_keys
    assert {key.path[0] for key in retrained} == {"support"}

    tick = merged.resolve_schedule_def("support_retraining").evaluate_tick
    job = merged.resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(asset_selection=[tickets.key, raw]).success
    assert (project.show("raw")["rows"], released.show("raw")["rows"]) == (205, 200)
    [request] = tick(dg.build_schedule_context()).run_requests
    assert request.job_name == "support_retrain"
    assert dg.validate_run_config(merged.resolve_job_def("support_retrain"), request.run_config)
