"""Keep MLflow's registry in step with the ledger, and overrule the gate."""

from typing import Any

from headwater.audit.inventory import Inventory
from headwater.audit.naming import find_registered
from headwater.errors import CheckError, InputError
from headwater.ledger.entries import Build, Registered, Release
from headwater.lineage.releases import (
    baseline_of,
    describe_release,
    earlier_champions,
    fallback_champion,
    is_tainted,
    last_release,
    may_not_serve,
)
from headwater.lineage.restrictions import Restrictions, as_trained, is_approximate
from headwater.steps.contract import Context

_MAX_REASON = 500  # characters


def erasure_status(context: Context, checkpoint: Build) -> str:
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    if restrictions.tainted_rows(context.workspace, checkpoint):
        return "tainted"
    return "approximately unlearned" if is_approximate(context.workspace, checkpoint) else "clean"


def refresh_tags(context: Context) -> None:
    """Say on every registry version which data it came from, and whether it may still be used."""
    if next(context.workspace.ledger.history(Release), None):
        with context.workspace.registry_locked():  # or a stale "clean" could land on "tainted"
            _write_tags(context)


def _write_tags(context: Context) -> None:
    ledger = context.workspace.ledger
    releases = reversed(list(ledger.history(Release)))
    builds = {own.candidate.version: own.candidate.build for own in releases}
    for version in Inventory(context).versions:
        if number := builds.get(version.weights or ""):
            checkpoint = ledger.build(number)
            data = (
                b
                for b in map(
                    ledger.build, as_trained(context.workspace, checkpoint).ancestors.values()
                )
                if b.namespace == "rows"
            )
            tags = {f"headwater.data.{build.asset}": build.version for build in data}
            tags["headwater.erasure_status"] = erasure_status(context, checkpoint)
            for key, value in tags.items() - version.tags.items():
                context.tracker.client.set_model_version_tag(
                    version.name, version.number, key, value
                )


def record_release(context: Context, release: Release) -> Release:
    """The ledger comes first. If the aliases are not reached, the next release sets them."""
    _set_aliases(context, release := context.workspace.ledger.append(release))
    return release


def _set_aliases(context: Context, release: Release) -> None:
    name = release.candidate.name
    for alias in ("candidate", "champion"):
        holder = getattr(release, alias)
        is_there = holder and is_registered(context, holder)  # an erasure may have deleted it
        context.tracker.set_alias(name, alias, holder.registry_version if is_there else None)


def promote(context: Context, model: str, reason: str) -> dict[str, Any]:
    if not reason.strip():
        raise InputError("Overruling the gate takes a reason, which is recorded. Give one.")
    asset, chosen = find_registered(context, model)
    return _crown(context, asset, chosen, "overridden", reason)


def roll_back(context: Context, model: str, reason: str | None) -> dict[str, Any]:
    """Restore the newest earlier champion that is clean, and was not itself rolled back."""
    workspace, settings = context.workspace, context.settings
    asset, candidate = find_registered(context, model, versions=False)
    # Without a clean one, the newest is tried all the same, for the reason why it is refused.
    earlier = earlier_champions(workspace, settings, asset)
    if chosen := fallback_champion(workspace, settings, asset) or next(iter(earlier), None):
        return _crown(context, asset, chosen, "rolled back", reason or "No reason was given.")
    raise InputError(
        f"{candidate.name} has no earlier champion. `headwater promote` takes any version."
    )


def _crown(
    context: Context, asset: str, chosen: Registered, outcome: str, reason: str
) -> dict[str, Any]:
    workspace, settings = context.workspace, context.settings
    last, which = last_release(workspace, settings, asset), f"version {chosen.registry_version}"
    assert last is not None
    if len(reason := " ".join(reason.split())) > _MAX_REASON or not reason.isprintable():
        raise InputError(f"A reason is up to {_MAX_REASON} printable characters. Shorten it.")
    if is_tainted(workspace, settings, chosen):
        raise CheckError(
            f"Refusing to make {chosen.name} {which} the champion: it learned from rows that may no"
            " longer be used. `headwater run` trains a model without them."
        )
    if may_not_serve(workspace, settings, chosen):
        raise CheckError(
            f"Refusing to make {chosen.name} {which} the champion: it is only approximately"
            " unlearned. gate.allow_approximate = true permits that."
        )
    if last.champion and last.champion.version == chosen.version:
        _set_aliases(context, last)  # in case the command that made it so was cut short
        raise InputError(f"{chosen.name} {which} is the champion already.")
    checkpoint = workspace.ledger.build(chosen.build)
    context.folder(checkpoint)
    if not is_registered(context, chosen):
        raise InputError(f"{chosen.name} {which} was deleted from the registry. Choose another.")
    is_a_retreat = outcome == "rolled back" or chosen.version != last.candidate.version
    release = Release(
        asset=asset,
        candidate=last.candidate,
        champion=chosen,
        predecessor=baseline_of(workspace, settings, checkpoint),
        outcome=outcome,
        reason=reason,
        displaced=last.champion if is_a_retreat else None,
    )
    return {"asset": asset} | describe_release(record_release(context, release))


def is_registered(context: Context, model: Registered) -> bool:
    """Whether the registry has these weights under that number, as it may not after a restore."""
    place = model.name, model.registry_version, model.version
    return any((v.name, v.number, v.weights) == place for v in Inventory(context).versions)
