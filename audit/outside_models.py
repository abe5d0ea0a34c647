"""Follow the policies that were trained elsewhere, whose originals no erasure can delete."""

from collections.abc import Sequence
from itertools import takewhile

from headwater.audit import Json
from headwater.ledger.entries import SUPPRESSING, Attestation, Build, CheckRun, Import, Request
from headwater.lineage.restrictions import Restrictions
from headwater.workspace.local import Workspace


def imported_policy(workspace: Workspace) -> Build | None:
    """Return the imported build that stands in for training, if there is one."""
    entry = workspace.ledger.latest(Import, "policy")
    return workspace.ledger.build(entry.build) if entry and entry.build else None


def imports_reached(workspace: Workspace, requests: Sequence[Request]) -> list[Build]:
    """List the imported policies that learned from these requests' rows, newest first."""
    covered, builds = Restrictions.of(list(requests)), workspace.ledger.history(Build, "policy")
    return [b for b in builds if _is_imported(b) and covered.tainted_rows(workspace, b)]


def awaited_models(workspace: Workspace, request: Request) -> list[Build]:
    """List the imported policies for which an erasure stays open once it is carried out.

    That ends when a policy without its rows takes their place, or the user attests they are gone.
    """
    ledger = workspace.ledger
    if request.state not in SUPPRESSING or not ledger.latest(Import, "policy"):
        return []
    if ledger.latest(Attestation, request.id):
        return []
    covered = Restrictions.of([request])
    passed = (run.build for run in ledger.history(CheckRun, "policy") if not run.failures)
    builds = map(ledger.build, dict.fromkeys(passed))
    tainted = takewhile(lambda build: covered.tainted_rows(workspace, build), builds)
    return list(filter(_is_imported, tainted))


def awaiting_models(workspace: Workspace) -> list[Request]:
    """List the completed erasures that are still open for an imported policy."""
    return [r for r in workspace.ledger.requests("erased") if awaited_models(workspace, r)]


def describe_import(build: Build) -> Json:
    folder = build.fingerprint.parameters["imported"]["folder"]
    return {"path": folder, "version": build.version, "imported": f"{build.at:%Y-%m-%d}"}


def trainers_reached(workspace: Workspace, requests: Sequence[Request]) -> list[str]:
    """List the commands of `policy.trainer` that trained on these requests' rows."""
    covered, builds = Restrictions.of(list(requests)), workspace.ledger.history(Build, "policy")
    commands = ((build, build.fingerprint.parameters.get("trainer")) for build in builds)
    return sorted({" ".join(c) for b, c in commands if c and covered.tainted_rows(workspace, b)})


def _is_imported(build: Build) -> bool:
    return "imported" in build.fingerprint.parameters
