"""Carry out the job that `jobs.launch` wrote down. The arguments are the folder and that file."""

import json
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from headwater.audit.export import writing
from headwater.errors import without_text
from headwater.ledger.actor import acting_as
from headwater.lineage.overrides import with_champions_overrides
from headwater.orchestration.console.jobs import job_file, pack_file, write_line
from headwater.orchestration.project import Project
from headwater.progress import log
from headwater.steps.contract import open_context
from headwater.workspace.local import Workspace

Json = dict[str, Any]


def erase(project: Project, workspace: Workspace, requests: list[str], expired: bool) -> Json:
    result = project.erase(request=requests or None, expired=expired)
    return {"state": "held" if result["held"] else "done", "receipt": result.get("id")}


def retrain(project: Project, workspace: Workspace) -> Json:
    result = project.run(overrides=with_champions_overrides(workspace, {}))
    return {"state": "held" if result["held"] else "done"}


def audit(project: Project, workspace: Workspace) -> Json:
    with tempfile.TemporaryDirectory() as folder, writing(pack_file(workspace)) as draft:
        problems = project.audit(pack := Path(folder, "audit-pack"))["problems"]
        shutil.copyfile(shutil.make_archive(str(pack), "zip", folder, pack.name), draft)
    return {"state": "done", "problems": problems}


def main(folder: str, descriptor: str) -> None:
    os.set_inheritable(int(descriptor), False)
    with os.fdopen(int(descriptor), "a") as file:

        class ToFile(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                write_line(file, log=record.getMessage())

        log.addHandler(ToFile())
        try:
            workspace = open_context(Path(folder)).workspace
            job = json.loads(job_file(workspace).read_text().partition("\n")[0])
            work: Any = {"erase": erase, "retrain": retrain, "audit": audit}[job["kind"]]
            with acting_as(job["by"]):
                write_line(file, **work(Project(folder), workspace, **job["arguments"]))
        except Exception as error:
            write_line(file, state="failed", error=str(without_text(error, "The job")))


if __name__ == "__main__":
    main(*sys.argv[1:])
