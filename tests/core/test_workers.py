"""Jobs in worker processes."""

import os
import subprocess
import sys
from operator import neg

import pytest

from headwater.compute.workers import run_each
from headwater.errors import HeadwaterError
from headwater.settings.deployment import Compute

TWO_WORKERS = Compute(workers=2)
SCRIPT = """
import joblib, polars
from headwater.compute.workers import run_each
from headwater.settings.deployment import Compute

print("started")
threads = set(run_each(Compute(workers=2), "Counting", polars.thread_pool_size, [()] * 4))
assert threads == {max(1, joblib.cpu_count() // 2)}, threads
"""


def test_results_come_in_order_with_few_jobs_read_ahead():
    read = []
    jobs = (read.append(number) or (number,) for number in range(21))
    for number, result in enumerate(run_each(TWO_WORKERS, "Negating", neg, jobs)):
        assert (result, len(read) <= number + 4) == (-number, True)
    assert number == 20


@pytest.mark.filterwarnings("error")
def test_a_workers_error_quotes_no_text():
    jobs = [("1",), ("private words",), *[("2",)] * 9]
    with pytest.raises(HeadwaterError, match="Parsing failed with ValueError") as caught:
        list(run_each(TWO_WORKERS, "Parsing", int, jobs))
    assert "private" not in str(caught.value)


def test_a_killed_worker_is_named_and_replaced():
    with pytest.raises(HeadwaterError, match="A worker process was killed"):
        list(run_each(TWO_WORKERS, "Dying", os._exit, [(1,)] * 6))
    assert list(run_each(TWO_WORKERS, "Negating", neg, [(1,), (2,)])) == [-1, -2]


def test_workers_limit_their_threads_and_do_not_rerun_the_users_script(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"POLARS_MAX_THREADS": "97"}
    assert subprocess.check_output([sys.executable, script], env=environment) == b"started\n"
