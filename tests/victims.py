"""Run an operation in a process that dies, or finds the disk full, at its nth lasting write."""

import errno
import multiprocessing
import os
import signal
from itertools import count

from headwater.orchestration import HeadwaterError, Project

# Each victim is forked from a process that has done the slow imports and started no thread.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "headwater.orchestration.execution",
        "headwater.models.packaging",
        "headwater.models.policy.trainer",
        "great_expectations",
        "mlflow.store.tracking.sqlalchemy_store",
    ]
)


def attempt(project, method, *arguments, at=None, fault="kill", **options):
    """Call a project's method in a process that is killed, or finds the disk full, at write `at`.

    Return the number of writes if it finished, the message if it failed, and None if it was killed.
    """
    receiver, sender = _FORKS.Pipe(duplex=False)
    job = project.folder, method, arguments, options
    (victim := _FORKS.Process(target=_run_with_fault, args=(job, at, fault, sender))).start()
    victim.join()
    assert victim.exitcode in (0, -signal.SIGKILL)
    return receiver.recv() if receiver.poll() else None


def _run_with_fault(job, at, fault, pipe):
    from sqlalchemy.orm import Session

    writes = count(1)

    def interrupted(write):
        def wrapper(*arguments, **options):
            number = next(writes)
            if number == at and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if at and number >= at:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return write(*arguments, **options)

        return wrapper

    # The store's and the ledger's writes, and MLflow's.
    os.fsync, os.rename = interrupted(os.fsync), interrupted(os.rename)
    Session.commit = interrupted(Session.commit) if fault == "kill" else Session.commit
    folder, method, arguments, options = job
    try:
        getattr(Project(folder), method)(*arguments, **options)
        pipe.send(next(writes) - 1)
    except HeadwaterError as error:
        pipe.send(str(error))
