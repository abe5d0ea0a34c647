"""Use a policy: talk to a registered one, or write the current one out whole."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from headwater.assets.training.teaching import base_of, policy_of
from headwater.errors import CheckError, InputError
from headwater.ledger.entries import Build, Release
from headwater.models.hub import locate
from headwater.progress import log
from headwater.records import Message
from headwater.releases import last_release, registered_name
from headwater.restrictions import Restrictions, is_approximate
from headwater.steps.contract import Context


def open_chat(
    context: Context, alias: str | None, max_tokens: int, temperature: float
) -> Callable[[Sequence[Mapping[str, str]]], Iterator[str]]:
    build = _registered(context, alias)
    context.folder(build)  # it may have been erased
    if _is_tainted(context, build):
        log.warning("This policy learned from rows that may no longer be used.")
    _warn_if_approximate(context, build)
    from headwater.models.policy.chat import stream_reply
    from headwater.models.policy.sampling import Sampling

    policy, how = policy_of(context, build), Sampling(max_tokens, temperature)

    def reply_to(messages: Sequence[Mapping[str, str]]) -> Iterator[str]:
        turns = [Message(role=message["role"], content=message["content"]) for message in messages]
        return stream_reply(policy, turns, how, context.settings.seed)

    return reply_to


def export_merged(context: Context, build: Build, target: Path) -> None:
    if _is_tainted(context, build):
        raise CheckError(
            "Refusing to export policy: it learned from rows that may no longer be used."
            " `headwater run` retrains it."
        )
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} is not an empty folder. Choose another place for the model.")
    _warn_if_approximate(context, build)
    from headwater.audit.export import record_export
    from headwater.models.packaging import write_merged

    write_merged(base_of(context, build), context.folder(build), target)
    written = locate(str(target.absolute()), "The export", context.workspace.folder)
    record_export(context, build, target, written.identity(context.workspace.cache))


def _registered(context: Context, alias: str | None) -> Build:
    workspace, name = context.workspace, registered_name(context.settings, "policy")
    if not (last := last_release(workspace, context.settings, "policy")):
        raise InputError(f"{name} is not registered yet. Make it with `headwater run`.")
    releases = workspace.ledger.history(Release, "policy")
    known = {
        r.candidate.registry_version: r.candidate for r in releases if r.candidate.name == name
    }
    known |= {"candidate": last.candidate} | ({"champion": last.champion} if last.champion else {})
    alias = alias or ("champion" if last.champion else "candidate")
    if alias not in known:
        raise InputError(
            f"{name} has no alias or version {alias}. It has {', '.join(sorted(known))}."
        )
    log.info(f"Talking to {name} version {known[alias].registry_version} ({alias}).")
    return workspace.ledger.build(known[alias].build)


def _is_tainted(context: Context, build: Build) -> bool:
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    has_rows = build.ancestors or build.details["parent"]
    return bool(has_rows and restrictions.tainted_rows(context.workspace, build))


def _warn_if_approximate(context: Context, build: Build) -> None:
    if is_approximate(context.workspace, build):
        log.warning("This policy is approximately unlearned, and may still hold erased data.")
