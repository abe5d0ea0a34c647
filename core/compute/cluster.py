"""Run jobs on Ray, encrypted under a key that lives only as long as the call.

Ray spills objects to its nodes' disks, and a node that dies keeps them. Nobody can decrypt those.
"""

import logging
import os
import pickle
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from headwater.errors import HeadwaterError, InputError, result_or_error
from headwater.extras import require_extra
from headwater.hashing import Key, digest_package
from headwater.progress import Progress
from headwater.settings.deployment import Compute

Result = TypeVar("Result")
Item = TypeVar("Item")
Job = tuple[Any, ...]  # a function's arguments

_BATCH_SIZE = 256  # texts in one Ray task
_NONCE_BYTES = 12


def on_ray(
    settings: Compute,
    activity: str,
    function: Callable[..., Result],
    jobs: Iterable[Job],
    holds_model: bool = False,
) -> Iterator[Result]:
    """Yield `function(*job)` for each job, in order. Ray retries a task whose worker dies."""
    ray, secret, jobs = _connect(settings), os.urandom(32), iter(jobs)
    cpus, gpus = (settings.model_cpus, settings.model_gpus) if holds_model else (1, 0)
    capacities = (node["Resources"] for node in ray.nodes() if node["Alive"])
    if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in capacities):
        raise InputError("No node of Ray has what compute.model_cpus and model_gpus ask for.")
    task = ray.remote(num_cpus=cpus, num_gpus=gpus, scheduling_strategy="SPREAD")(_run_job)
    common = secret, _package_hashes(), activity, ray.put(_encrypt(secret, function))
    submitted = (task.remote(*common, _encrypt(secret, job)) for job in jobs)
    pending = list(islice(submitted, 2 * int(ray.cluster_resources()["CPU"])))
    try:
        while pending:
            result = _decrypt(secret, ray.get(pending.pop(0)))
            if isinstance(result, HeadwaterError):
                raise result
            pending += islice(submitted, 1)
            yield result
    except ray.exceptions.RayError as error:
        raise HeadwaterError(
            f"{activity} failed, because Ray lost the work ({type(error).__name__}). Check that its"
            " nodes are up, with enough memory and with Headwater installed, and run again."
        ) from None
    finally:
        for reference in pending:
            ray.cancel(reference, force=True)


def compute_on_ray(
    settings: Compute, compute: Callable[[list[Item]], Iterable[Result]], items: list[Item]
) -> Iterator[Result]:
    """Yield what `compute(items)` yields, from batches on Ray. A single batch runs here."""
    if len(items) <= _BATCH_SIZE:
        yield from compute(items)
        return
    jobs = ((items[start : start + _BATCH_SIZE],) for start in range(0, len(items), _BATCH_SIZE))
    activity = f"Working through {len(items):,} texts on Ray"
    progress, function = Progress(activity, len(items)), partial(_compute_batch, compute)
    for results in on_ray(settings, activity, function, jobs, holds_model=True):
        yield from results
        progress.advance(_BATCH_SIZE)


def node_folder(key: Key) -> Path:
    """Return the folder for a project's files on this node. Only a killed task leaves any."""
    return Path(tempfile.gettempdir(), f"headwater-{key.hash('node folder', None)}")


def clear_nodes(settings: Compute, key: Key) -> None:
    """Delete the project's folder on every live node, in turn, since two may share a disk."""
    if settings.ray:
        ray = _connect(settings)
        on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        remove = ray.remote(num_cpus=0)(_remove_folder)
        for node_id in [node["NodeID"] for node in ray.nodes() if node["Alive"]]:
            task = remove.options(scheduling_strategy=on_node(node_id, soft=False))
            ray.get(task.remote(node_folder(key).name))


def _remove_folder(name: str) -> None:
    if (folder := Path(tempfile.gettempdir(), name)).exists():
        shutil.rmtree(folder)


def _connect(settings: Compute) -> Any:
    require_extra("ray", "compute.ray", "ray")
    import ray

    host, _, port = str(settings.ray).rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=10).close()  # Ray would try for minutes
        if not ray.is_initialized():
            ray.init(settings.ray, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError:
        raise InputError("The Ray cluster requires a token. Set it in RAY_AUTH_TOKEN.") from None
    except (OSError, OverflowError):
        raise HeadwaterError(
            f"Ray does not answer at {settings.ray}. Start it, with this machine as one of its"
            " nodes, or remove compute.ray."
        ) from None
    return ray


def _package_hashes() -> dict[str, str]:
    """Hash each of Headwater's packages that is in use, for a node to compare with its own."""
    loaded = [name for name in list(sys.modules) if name.rpartition(".")[0] == "headwater"]
    return {name: digest_package(name) for name in loaded if hasattr(sys.modules[name], "__path__")}


def _run_job(secret: bytes, code: dict[str, str], activity: str, call: bytes, job: bytes) -> bytes:
    """Run one job on a node. Ray never spills a small argument, such as the secret, to disk."""

    def run() -> Any:
        if any(digest_package(package) != sha256 for package, sha256 in code.items()):
            node = socket.gethostname()
            raise InputError(f"Ray's node {node} has another Headwater. Install this one there.")
        return _decrypt(secret, call)(*_decrypt(secret, job))

    return _encrypt(secret, result_or_error(activity, run))


def _compute_batch(compute: Callable[..., Iterable[Result]], items: list[Item]) -> list[Result]:
    return list(compute(items))


def _encrypt(secret: bytes, value: Any) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(secret).encrypt(nonce, pickle.dumps(value), None)


def _decrypt(secret: bytes, message: bytes) -> Any:
    """Invert `_encrypt`. The cipher is authenticated, so nothing else is ever unpickled."""
    nonce, ciphertext = message[:_NONCE_BYTES], message[_NONCE_BYTES:]
    return pickle.loads(AESGCM(secret).decrypt(nonce, ciphertext, None))
