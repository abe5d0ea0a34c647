"""Keep MLflow's registry in step with the ledger, and overrule the gate."""

import re

from headwater.audit import Json
from headwater.audit.inventory import Inventory, inventories
from headwater.audit.naming import find_registered
from headwater.audit.versions import data_versions, latest_releases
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
    offer_of_rollback,
)
from headwater.lineage.restrictions import Restrictions, is_approximate
from headwater.steps.contract import Context

_MAX_REASON = 500  # characters
_MAX_REST = 4850  # of a description, which MLflow limits to 5,000 with the status
# The line that Headwater keeps up to date. In earlier releases it was a row of the card's table.
_STATUS_LINE = re.compile(r"^(\*\*|\| )Erasure status.*\n*", re.MULTILINE)
_MEANINGS = {
    "clean": "It learned from no row that may no longer be used.",
    "tainted": "It learned from rows that may no longer be used. Do not serve it.",
    "approximately unlearned": "It was trained to forget some rows, and may still hold them.",
}


def erasure_status(context: Context, checkpoint: Build) -> str:
    """Return "tainted", "approximately unlearned" or "clean"."""
    restrictions = Restrictions.in_force(context.workspace, context.settings)
    if restrictions.tainted_rows(context.workspace, checkpoint):
        return "tainted"
    return "approximately unlearned" if is_approximate(context.workspace, checkpoint) else "clean"


def refresh_tags(context: Context) -> None:
    """Tag every registry version with its data and its erasure status, which leads its card too."""
    if next(context.workspace.ledger.history(Release), None):
        with context.workspace.registry_locked():  # or a stale "clean" could land on "tainted"
            for inventory in inventories(context):
                _write_tags(context, inventory)


def _write_tags(context: Context, inventory: Inventory) -> None:
    ledger, client = context.workspace.ledger, inventory.tracker.client
    releases = reversed(list(ledger.history(Release)))
    builds = {release.candidate.version: release.candidate.build for release in releases}
    for version in inventory.versions:
        if number := builds.get(version.weights or ""):
            checkpoint = ledger.build(number)
            data = data_versions(context, checkpoint)
            tags = {f"headwater.data.{asset}": sha256 for asset, sha256 in data.items()}
            tags["headwater.erasure_status"] = status = erasure_status(context, checkpoint)
            for key, value in tags.items() - version.tags.items():
                client.set_model_version_tag(version.name, version.number, key, value)
            rest = _STATUS_LINE.sub("", version.description)[:_MAX_REST]
            description = f"**Erasure status: {status}.** {_MEANINGS[status]}\n\n{rest}"
            if description != version.description:
                client.update_model_version(version.name, version.number, description)


def record_release(context: Context, release: Release) -> Release:
    """Append a release to the ledger, then set the aliases. The next release repairs a failure."""
    release = context.workspace.ledger.append(release)
    _set_aliases(context, release)
    return release


def _set_aliases(context: Context, release: Release) -> None:
    name = release.candidate.name
    for alias in ("candidate", "champion"):
        model = getattr(release, alias)
        exists = model and is_registered(context, model)  # an erasure may have deleted it
        context.tracker.set_alias(name, alias, model.registry_version if exists else None)


def remove_tainted_champions(context: Context, restrictions: Restrictions, cause: str) -> None:
    """Take down each champion that these restrictions taint, whether or not its model is on."""
    workspace, ledger = context.workspace, context.workspace.ledger
    for name, release in latest_releases(context).items():
        champion = release.champion
        if champion and restrictions.tainted_rows(workspace, ledger.build(champion.build)):
            context.tracker.set_alias(name, "champion", None)
            offer = offer_of_rollback(workspace, context.settings, release.asset)
            reason = f"{cause} The champion alias was removed.{offer}"
            vacant = {"champion": None, "predecessor": None, "outcome": "held", "reason": reason}
            ledger.append(release.model_copy(update=vacant | {"conditions": [], "displaced": None}))


def promote(context: Context, model: str, reason: str) -> Json:
    """Make a registered version the champion, whatever the gate decided."""
    if not reason.strip():
        raise InputError("Overruling the gate takes a reason, which is recorded. Give one.")
    asset, chosen = find_registered(context, model)
    return _make_champion(context, asset, chosen, "overridden", reason)


def roll_back(context: Context, model: str, reason: str | None) -> Json:
    """Restore the newest earlier champion that is clean, and was not itself rolled back."""
    workspace, settings = context.workspace, context.settings
    asset, candidate = find_registered(context, model, versions=False)
    # If none is clean, try the newest anyway, so that the user learns why it is refused.
    earlier = earlier_champions(workspace, settings, asset)
    chosen = fallback_champion(workspace, settings, asset) or next(iter(earlier), None)
    if chosen is None:
        remedy = "`headwater promote` takes any version."
        raise InputError(f"{candidate.name} has no earlier champion. {remedy}")
    return _make_champion(context, asset, chosen, "rolled back", reason or "No reason was given.")


def _make_champion(
    context: Context, asset: str, chosen: Registered, outcome: str, reason: str
) -> Json:
    """Record a release that makes `chosen` the champion, unless it may not serve or is gone."""
    workspace, settings = context.workspace, context.settings
    label = f"{chosen.name} version {chosen.registry_version}"
    last = last_release(workspace, settings, asset)
    assert last is not None
    if len(reason := " ".join(reason.split())) > _MAX_REASON or not reason.isprintable():
        raise InputError(f"A reason is up to {_MAX_REASON} printable characters. Shorten it.")
    if is_tainted(workspace, settings, chosen):
        raise CheckError(
            f"Refusing to make {label} the champion: it learned from rows that may no longer be"
            " used. `headwater run` trains a model without them."
        )
    if may_not_serve(workspace, settings, chosen):
        raise CheckError(
            f"Refusing to make {label} the champion: it is only approximately unlearned."
            " gate.allow_approximate = true permits that."
        )
    if last.champion and last.champion.version == chosen.version:
        _set_aliases(context, last)  # in case the command that made it so was cut short
        raise InputError(f"{label} is the champion already.")
    checkpoint = workspace.ledger.build(chosen.build)
    context.folder(checkpoint)  # raises if the weights were deleted or are damaged
    if not is_registered(context, chosen):
        raise InputError(f"{label} was deleted from the registry. Choose another.")
    displaces_champion = outcome == "rolled back" or chosen.version != last.candidate.version
    release = Release(
        asset=asset,
        candidate=last.candidate,
        champion=chosen,
        predecessor=baseline_of(workspace, settings, checkpoint),
        outcome=outcome,
        reason=reason,
        displaced=last.champion if displaces_champion else None,
    )
    return {"asset": asset} | describe_release(record_release(context, release))


def is_registered(context: Context, model: Registered) -> bool:
    """Whether the registry has these weights under that number. After a restore it may not."""
    return Inventory(context).weights_of(model.name, model.registry_version) == model.version
