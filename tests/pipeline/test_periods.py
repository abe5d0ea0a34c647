"""Training by periods: what each kind of row retrains, and that the result is a fresh project's."""

import json

import pytest

from headwater.ledger.entries import Build
from support import configure, feedback, row, versions, write_lines

SETTINGS = {
    "policy.period": "week",
    "sources.desk.time_field": "day",
    "sources.desk.key_field": "key",
}
SETTINGS |= {"filter.test_share": 0, "reward_model.kind": "none"}
MONDAYS = ["2025-03-03", "2025-03-10", "2025-03-17"]


def week(number):
    facts = {"day": MONDAYS[number], "who": f"week-{number}"}
    return [r | facts | {"key": r["prompt"]} for r in feedback(6, 10 * number)]


@pytest.mark.guarantee(2, 3, 7)
def test_only_the_periods_that_changed_are_trained(new_project):
    project = configure(new_project(week(0) + week(1)), SETTINGS)

    def deliver(name, rows):
        """Return the tokens of each shard, undated rows first, and those that were trained now."""
        write_lines(project.folder / "data" / f"week{name}.jsonl", rows)
        planned = project.plan("policy")["policy"]["tokens_trained_now"]
        project.run("policy")
        build = project._context().current("policy")
        assert planned == build.metrics["tokens_trained_now"]
        return build.details["shard_tokens"], planned

    project.run("policy")
    # A copy of an old row stays in the old row's week, whatever its own date.
    copy = week(0)[0] | {"day": MONDAYS[2], "key": "copy"}
    tokens, trained = deliver(2, [*week(2), copy])
    assert (len(tokens), trained) == (3, tokens[2])
    late = row("On Sunday?", day="2025-03-09T23:59:00Z", who="late", key="late")
    undated = row("Whenever?", who="undated", key="undated")
    edited = week(2)[1] | {"chosen": "Gladly, and better."}
    tokens, trained = deliver(3, [late, undated, edited])
    assert (len(tokens), trained) == (4, tokens[0] + tokens[1] + tokens[3])

    for person in ("late", "undated"):
        project.open_request(subject=person)
    plan, ledger = project.erase(dry_run=True), project._context().workspace.ledger
    assert plan["tokens_retrained"] == tokens[0] + tokens[1]
    assert 0 < plan["minutes"] < 10
    builds = len(list(ledger.history(Build, "policy")))
    assert project.erase()["tokens_retrained"] == 0  # the first week is as it once was
    assert len(list(ledger.history(Build, "policy"))) == builds + 1  # one build for both

    rest = [*week(0), *week(1), week(2)[0], edited, *week(2)[2:]]
    fresh = configure(new_project(rest[::-1], key_of=project), SETTINGS)
    fresh.run("policy")
    assert versions(project)["policy"] == versions(fresh)["policy"]
    folder = project._context().folder(ledger.current("policy"))
    assert json.loads((folder / "adapter_config.json").read_text())["r"] == 16

    retention = {"sources.desk.retention_days": 10, "as_of": "2025-03-18"}
    metrics = project.run("policy", overrides=retention)["assets"]["policy"]["metrics"]
    assert (metrics["tokens"], metrics["tokens_trained_now"]) == (
        tokens[2] + trained - tokens[0] - tokens[1],
        0,
    )
