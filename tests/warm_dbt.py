"""Run dbt in a fork of a process that has imported it, since the import is most of a tiny build.

Tests that start the installed command still start dbt as users do.
"""

import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path


def run(command, cwd, **_):
    """Stands in for `subprocess.run`."""
    with tempfile.NamedTemporaryFile() as output:
        server = _server(os.getpid())
        request = [list(map(str, command[1:])), str(cwd), dict(os.environ), output.name]
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(command, status, output.read(), b"")


@cache
def _server(_pid):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", __file__], **pipes)


def serve():
    from dbt.cli.main import cli, dbtRunner

    from headwater.assets.sql import dbt

    statuses = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # dbt generates much of its code on first use, so it is given something to parse.
    with tempfile.TemporaryDirectory() as folder:
        project = str(shutil.copytree(dbt.parsed_project(), Path(folder, "dbt")))
        options = ["--project-dir", project, "--profiles-dir", project, "--log-path", project]
        dbtRunner().invoke(["parse", "--no-send-anonymous-usage-stats", *options])
    gc.freeze()
    for line in sys.stdin:
        arguments, cwd, environment, output = json.loads(line)
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=statuses, flush=True)
            continue
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        with Path(output).open("wb") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        sys.argv = ["dbt", *arguments]
        cli()  # it exits


if __name__ == "__main__":
    serve()
