"""Chat with a policy, serve it or export it: the champion, unless another version is named."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from headwater.assets.base.model import ModelStep
from headwater.assets.exporting import write_policy, write_stamp
from headwater.assets.graph import graph_of, require_known
from headwater.assets.inputs.checkpoints import policy_of, serving_config
from headwater.audit.export import record_export, require_writable, writing_folder
from headwater.audit.naming import find_version
from headwater.errors import CheckError, InputError
from headwater.ledger.entries import Build
from headwater.lineage.releases import last_release, model_specs, registered_name
from headwater.lineage.restrictions import Restrictions, is_approximate
from headwater.progress import log
from headwater.records.schema import Message
from headwater.steps.contract import Context


def names_a_model(context: Context, name: str) -> bool:
    """Say whether a name is a model's or a model version's, and not a data asset's."""
    is_version = any(mark in name for mark in "@/:") or name in ("champion", "candidate")
    return is_version or name == "unlearned_policy" or _registered_asset(context, name) is not None


def open_chat(
    context: Context, name: str, max_tokens: int, temperature: float
) -> Callable[[Sequence[Mapping[str, str]]], Iterator[str]]:
    """Return a function from messages to a streamed reply. A tainted model is refused."""
    build = _usable_policy(context, name, "chat with")
    from headwater.models.policy.chat import stream_reply
    from headwater.models.policy.sampling import Sampling

    policy, sampling = policy_of(context, build), Sampling(max_tokens, temperature)

    def reply_to(messages: Sequence[Mapping[str, str]]) -> Iterator[str]:
        _refuse_tainted(context, build, "chat with")  # a request may have come since
        turns = [Message(role=message["role"], content=message["content"]) for message in messages]
        return stream_reply(policy, turns, sampling, context.settings.seed)

    return reply_to


def export_model(context: Context, name: str, target: Path, force: bool) -> None:
    """Write a policy as one transformers model, or any other model as the registry holds it."""
    build = _usable_model(context, name, "export")
    if target.is_file():
        raise InputError(f"{target} is a file, and a model is a folder. Choose another place.")
    require_writable(context, target, force)
    with writing_folder(context, target.absolute()) as draft:
        if _is_policy(build):
            identity = write_policy(context, build, draft)
        else:
            identity = None
            _write_package(context, build, draft)
    record_export(context, build, target, identity)


def _write_package(context: Context, build: Build, target: Path) -> None:
    graph = graph_of(context)
    step = graph[require_known(graph, build.asset)]
    if not isinstance(step, ModelStep):
        raise InputError(f"{build.asset} is not a registered model. `headwater show` has its path.")
    with context.workspace.store.unswept(), context.workspace.store.scratch() as folder:
        step.package(context, build, folder / "model")
        shutil.copytree(folder / "model", target, dirs_exist_ok=True)
    write_stamp(context, build, target)


def serve_policy(context: Context, name: str, port: int) -> None:
    """Serve a policy on loopback until interrupted. It stops answering once it is tainted."""
    build = _usable_policy(context, name, "serve")
    from headwater.models.loading import choose_device
    from headwater.models.packaging import open_policy
    from headwater.orchestration.listening import listen
    from headwater.orchestration.model_server import run_server

    with listen(port, "--port") as listener:
        device = {"device": str(choose_device(context.settings.device))}
        model = open_policy(context.folder(build), serving_config(context, build) | device)
        run_server(listener, model, lambda: _refuse_tainted(context, build, "serve"))


def _usable_policy(context: Context, name: str, action: str) -> Build:
    if not _is_policy(build := _usable_model(context, name, action)):
        raise InputError(f"{name} holds no policy. `headwater show {build.asset}` gives its path.")
    return build


def _usable_model(context: Context, name: str, action: str) -> Build:
    """Return the model that a name stands for, unless it is deleted or tainted."""
    if asset := _registered_asset(context, name):
        build = _champion(context, asset, action)
    elif name == "unlearned_policy":
        build = context.current(name)
    else:
        build = find_version(context, name, models_only=True)
    if build.namespace != "weights":
        raise InputError(f"{name} holds no policy. `headwater show {build.asset}` gives its path.")
    context.folder(build)  # raises if it was erased
    _refuse_tainted(context, build, action)
    if is_approximate(context.workspace, build):
        log.warning("This policy is approximately unlearned, and may still hold erased data.")
    log.info(f"Using {build.asset} {build.version[:12]}{', the champion' if asset else ''}.")
    return build


def _registered_asset(context: Context, name: str) -> str | None:
    """Return the asset whose champion a name stands for: `policy` for `support-policy`."""
    bare = "policy" if name == "champion" else name.removesuffix("@champion")
    for asset in ["policy", *model_specs(context.workspace)]:
        if bare in (asset, registered_name(context.workspace, context.settings, asset)):
            return asset
    return None


def _is_policy(build: Build) -> bool:
    spec = build.model
    return build.asset == "unlearned_policy" or bool(spec and spec.task == "text-generation")


def _champion(context: Context, asset: str, action: str) -> Build:
    name = registered_name(context.workspace, context.settings, asset)
    if not (release := last_release(context.workspace, context.settings, asset)):
        raise InputError(f"{name} is not registered yet. Make it with `headwater run`.")
    if not release.champion:
        raise CheckError(
            f"Refusing to {action} {asset}: {name} has no champion. `headwater show release` says"
            f" why. To use the version that was not promoted, name it: {asset}@candidate."
        )
    return context.workspace.ledger.build(release.champion.build)


def _refuse_tainted(context: Context, build: Build, action: str) -> None:
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    has_rows = build.ancestors or build.parent
    if has_rows and restrictions.tainted_rows(context.workspace, build):
        raise CheckError(
            f"Refusing to {action} {build.asset}: it learned from rows that may no longer be used."
            " `headwater run` trains one without them."
        )
