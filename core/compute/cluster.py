"""Ray. Whatever it carries is encrypted under a key that lives only as long as the call.

Ray spills objects to its nodes' disks, and a node that dies keeps them. Nobody can read these.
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

from headwater.errors import HeadwaterError, InputError, quoting_nothing
from headwater.extras import require_extra
from headwater.hashing import Key, digest_package
from headwater.progress import Progress
from headwater.settings.deployment import Compute

Result = TypeVar("Result")
Item = TypeVar("Item")

_CHUNK = 256  # texts in a task
_NONCE = 12  # bytes


def on_ray(
    settings: Compute,
    doing: str,
    function: Callable[..., Result],
    jobs: Iterable[tuple[Any, ...]],
    holds_model: bool = False,
) -> Iterator[Result]:
    """The results in order. A task whose worker dies is run again."""
    ray, secret, jobs = _connected(settings), os.urandom(32), iter(jobs)
    needs = {"CPU": settings.model_cpus, "GPU": settings.model_gpus} if holds_model else {"CPU": 1}
    if not any(all(own.get(k, 0) >= n for k, n in needs.items()) for own in _resources(ray)):
        raise InputError("No node of Ray has what compute.model_cpus and model_gpus ask for.")
    task = ray.remote(
        num_cpus=needs["CPU"], num_gpus=needs.get("GPU", 0), scheduling_strategy="SPREAD"
    )(_perform)
    shared = secret, _loaded_code(), doing, ray.put(_sealed(secret, function))

    def start(count: int) -> list[Any]:
        return [task.remote(*shared, _sealed(secret, job)) for job in islice(jobs, count)]

    waiting = start(2 * int(ray.cluster_resources()["CPU"]))
    try:
        while waiting:
            result = _opened(secret, ray.get(waiting.pop(0)))
            if isinstance(result, HeadwaterError):
                raise result
            waiting += start(1)
            yield result
    except ray.exceptions.RayError as error:
        raise HeadwaterError(
            f"{doing} failed, because Ray lost the work ({type(error).__name__}). Check that its"
            " nodes are up, with enough memory and with Headwater installed, and run again."
        ) from None
    finally:
        for unwanted in waiting:
            ray.cancel(unwanted, force=True)


def spread(
    settings: Compute,
    compute: Callable[[list[Item]], Iterable[tuple[Item, bytes]]],
    items: list[Item],
) -> Iterator[tuple[Item, bytes]]:
    """What `compute` yields, a chunk to a task. A few items are not worth sending."""
    if len(items) <= _CHUNK:
        yield from compute(items)
        return
    chunks = ((items[at : at + _CHUNK],) for at in range(0, len(items), _CHUNK))
    progress = Progress(doing := f"Working through {len(items):,} texts on Ray", len(items))
    for results in on_ray(settings, doing, partial(_listed, compute), chunks, holds_model=True):
        yield from results
        progress.advance(_CHUNK)


def node_folder(key: Key) -> Path:
    """Where a project's tasks keep their files. Only one that is killed leaves any."""
    return Path(tempfile.gettempdir(), f"headwater-{key.hash('node folder', None)}")


def clear_nodes(settings: Compute, key: Key) -> None:
    if settings.ray:
        ray = _connected(settings)
        on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        nodes = (on_node(own["NodeID"], soft=False) for own in ray.nodes() if own["Alive"])
        clear = ray.remote(num_cpus=0)(_clear)
        for own in nodes:  # by turns, since two may share a disk
            ray.get(clear.options(scheduling_strategy=own).remote(node_folder(key).name))


def _clear(name: str) -> None:
    if (folder := Path(tempfile.gettempdir(), name)).exists():
        shutil.rmtree(folder)


def _connected(settings: Compute) -> Any:
    require_extra("ray", "compute.ray", "ray")
    import ray

    host, _, port = str(settings.ray).rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=10).close()  # Ray would try for minutes
        if not ray.is_initialized():
            ray.init(settings.ray, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError:
        raise InputError("Ray wants its cluster's token. Put it in RAY_AUTH_TOKEN.") from None
    except (OSError, OverflowError):
        raise HeadwaterError(
            f"Ray does not answer at {settings.ray}. Start it, with this machine as one of its"
            " nodes, or remove compute.ray."
        ) from None
    return ray


def _loaded_code() -> dict[str, str]:
    """Hash each of Headwater's packages that is in use, for a node to compare with its own."""
    ours = [name for name in sys.modules.copy() if name.rpartition(".")[0] == "headwater"]
    return {name: digest_package(name) for name in ours if hasattr(sys.modules[name], "__path__")}


def _resources(ray: Any) -> list[dict[str, float]]:
    return [own["Resources"] for own in ray.nodes() if own["Alive"]]


def _perform(secret: bytes, code: dict[str, str], doing: str, function: bytes, job: bytes) -> bytes:
    """Ray passes a small argument, such as the secret, in memory alone."""

    def perform() -> Any:
        if any(digest_package(package) != sha256 for package, sha256 in code.items()):
            raise InputError(
                f"Ray's node {socket.gethostname()} has another Headwater. Install this one there."
            )
        return _opened(secret, function)(*_opened(secret, job))

    return _sealed(secret, quoting_nothing(doing, perform))


def _listed(compute: Callable[[list[Item]], Iterable[Result]], items: list[Item]) -> list[Result]:
    return list(compute(items))


def _sealed(secret: bytes, value: Any) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return (nonce := os.urandom(_NONCE)) + AESGCM(secret).encrypt(nonce, pickle.dumps(value), None)


def _opened(secret: bytes, sealed: bytes) -> Any:
    """The cipher is authenticated, so only what `_sealed` made is ever unpickled."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return pickle.loads(AESGCM(secret).decrypt(sealed[:_NONCE], sealed[_NONCE:], None))
