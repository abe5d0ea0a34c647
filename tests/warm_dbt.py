"""Run dbt in a fork of a process that has imported it, since the import is most of a tiny build.

Tests that start the installed command still start dbt as users do.
"""

import atexit
import gc
import os
import pickle
import shutil
import tempfile
from functools import cache
from pathlib import Path

from headwater.assets.sql import dbt
from headwater.compute.standby import Standby


def run(project, command):
    return _server(os.getpid()).call(_in_a_fork, dict(os.environ), project, command)


@cache
def _server(_pid):
    server = Standby()
    server.call(exec, f"import sys; sys.path.append({str(Path(__file__).parent)!r})")
    server.call(_warm_up)
    atexit.register(server.kill)
    return server


def _warm_up():
    """dbt generates much of its code on first use, so it is given something to parse."""
    with tempfile.TemporaryDirectory() as folder:
        project = shutil.copytree(dbt.parsed_project(), Path(folder, "dbt"))
        # The static parser's threads would be missing from a fork.
        dbt._run(project, ["parse", "--no-send-anonymous-usage-stats", "--no-static-parser"])
        os.chdir("/")
    gc.freeze()


def _in_a_fork(environment, project, command):
    with tempfile.TemporaryFile() as result:
        if child := os.fork():
            os.waitpid(child, 0)
            result.seek(0)
            return pickle.load(result)
        try:
            os.environ.clear()
            os.environ.update(environment)
            pickle.dump(dbt._run(project, command), result)
            result.flush()
            atexit._run_exitfuncs()  # dbt closes its database there
        finally:
            os._exit(0)
