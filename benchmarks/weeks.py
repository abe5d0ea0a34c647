"""Run a project through 52 generated weeks, erase people from it, and compare it with a fresh one.

    PYTHONPATH=tests python benchmarks/weeks.py FOLDER

The models are the tests' tiny random ones, so tokens and bytes are the measure, and not time. Each
week has 200 pairs. A person has about ten, at any time of the year. One row in fifty comes a week
late. The policy has `period = "week"` and two shards. Every week is evaluated and released.
"""

import argparse
import random
import shutil
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from conftest import save_models
from scale import pairs

from headwater.orchestration import Project
from headwater.storage.store import size_of
from support import configure, versions, write_lines

WEEKS, ROWS, PEOPLE, ESTIMATED, ERASED = 52, 200, 1000, 21, 2


def start(folder: Path, models: Path) -> Project:
    settings = {
        "sources.desk": {"path": "data/*.jsonl", "subject_field": "user", "time_field": "day"},
        "minimize.detector": "rules",
        "evaluation": {"prompts": 2, "max_new_tokens": 4},
        "reward_model.kind": "none",
        "policy": {"model": str(models / "chat"), "period": "week", "shards": 2},
    }
    return configure(Project.init(folder, name="weeks"), settings)


def week_of(week: int) -> list[dict]:
    draw, rows = random.Random(week), []
    for row in pairs(ROWS, PEOPLE, week, sentences=1):
        is_late = week > 1 and draw.random() < 0.02
        rows.append(row | {"day": str(date(2025, 1, 6) + timedelta(weeks=week - 1 - is_late))})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.absolute()
    models = save_models(folder / "models")
    project, stored = start(folder / "weekly", models), 0.0
    for week in range(1, WEEKS + 1):
        write_lines(project.folder / "data" / f"week-{week:02}.jsonl", week_of(week))
        metrics = project.run()["assets"]["policy"]["metrics"]
        if week % 4 == 0:
            before, stored = stored, size_of([project.folder / ".headwater"]) / 1e6
            print(
                f"Week {week}: {metrics['tokens_trained_now'] / metrics['tokens']:.1%} of"
                f" {metrics['tokens']:,.0f} tokens;"
                f" {stored:.0f} MB, {(stored - before) / 4:.1f} more a week",
                flush=True,
            )
    people = [f"user-{number}" for number in range(ESTIMATED)]
    plans = [project.erase(subject=person, dry_run=True) for person in people]
    shares = [plan["tokens_retrained"] / plan["tokens_total"] for plan in plans]
    print(f"Erasures as estimated: median {median(shares):.1%}, worst {max(shares):.1%}")
    for person, plan in zip(people[:ERASED], plans, strict=False):
        done = project.erase(subject=person)["tokens_retrained"]
        print(f"Estimated {plan['tokens_retrained']:,} tokens, and retrained {done:,}")
    fresh = start(folder / "fresh", models)
    (fresh.folder / ".headwater").mkdir()
    shutil.copy(project.folder / ".headwater" / "key", fresh.folder / ".headwater")
    rows = (row for week in range(1, WEEKS + 1) for row in week_of(week))
    write_lines(
        fresh.folder / "data" / "all.jsonl", [r for r in rows if r["user"] not in people[:ERASED]]
    )
    fresh.run("policy")
    print(
        "The policy equals a fresh project's:",
        versions(fresh)["policy"] == versions(project)["policy"],
    )
