"""The stored objects that a ledger names."""

from headwater.ledger.chain import Ledger
from headwater.ledger.entries import Build, Export, Suppression
from headwater.storage.store import Namespace


def objects_named_in(ledger: Ledger) -> set[tuple[Namespace, str]]:
    """Return every object that a finished step or an export wrote, even if since deleted."""
    objects: set[tuple[Namespace, str]] = {
        ("tables", export.rows) for export in ledger.history(Export)
    }
    objects.update(("tables", entry.table) for entry in ledger.history(Suppression))
    for build in ledger.history(Build):
        objects.update(build.objects)
        objects.update(("parts", name) for name in build.intermediates)
    for raw in ledger.history(Build, "raw"):
        objects.update(("snapshots", file["snapshot"]) for file in raw.details["files"])
    return objects
