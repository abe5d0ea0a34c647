"""Write the pack, whole or not at all."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from headwater.audit import Json
from headwater.audit.export import write_csv, writing_folder
from headwater.audit.pack.bom import bill_of_materials
from headwater.audit.pack.croissant import describe_export
from headwater.audit.pack.evidence import gather_evidence
from headwater.audit.pack.manifest import MANIFEST, verify_pack, write_manifest
from headwater.audit.pack.open_lineage import as_json_lines, lineage_events
from headwater.audit.reports import render
from headwater.errors import InputError
from headwater.steps.contract import Context
from headwater.steps.freshness import AssetStatus

INDEX = "index.html"
# The marts that go into the pack. The other two have a line for each row.
TABLES = ("funnel", "models", "model_sources", "erasures", "releases", "check_results", "versions")

_DOCUMENTS = {
    "data-sheet.md": "Where the data came from, and how it was cleaned and labelled",
    "processing-record.md": "The record of processing under Article 30 of the GDPR",
    "training-content-summary.md": "A summary after the template for Article 53 of the AI Act",
}


def require_free(target: Path) -> None:
    """Refuse a folder unless it is empty, absent, or an earlier pack that nobody has changed."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not ((target / MANIFEST).is_file() and verify_pack(target)["ok"]):
        raise InputError(f"{target} is neither empty nor an unchanged pack. Choose another folder.")


def write_pack(
    context: Context,
    target: Path,
    marts: Mapping[str, Sequence[Json]],
    asset_statuses: Mapping[str, AssetStatus],
) -> Json:
    """Write the audit pack to `target`, and return a summary of it."""
    evidence = gather_evidence(context, marts, asset_statuses)
    workspace, verification = context.workspace, evidence["verification"]
    documents = list(_documents(context, evidence))
    contents = {name: purpose for name, purpose, _ in documents}
    with writing_folder(context, target, replace=True) as draft:
        (draft / "tables").mkdir()
        for name in TABLES:
            rows = [{k: "" if v is None else v for k, v in row.items()} for row in marts[name]]
            write_csv(rows, draft / "tables" / f"{name}.csv")
        page = render("pack/index", contents=contents, **evidence)
        for name, _, text in [*documents, (INDEX, "", page)]:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text, "utf-8")
        for receipt in evidence["receipts"]:
            shutil.copytree(workspace.receipts / receipt["id"], draft / "receipts" / receipt["id"])
        facts = {name: evidence[name] for name in ("project", "written_at")}
        manifest = write_manifest(draft, workspace.key, **facts, ledger=verification["ledger"])
    return {
        "path": str(target),
        "index": str(target / INDEX),
        "files": [*manifest["files"], MANIFEST],
        "not_declared": [name for name, text in evidence["declared"] if not text],
        "problems": verification["problems"],
        "public_key": manifest["signature"]["public_key"],
    }


def _documents(context: Context, evidence: Json) -> Iterator[tuple[str, str, str]]:
    """Yield the file name, the purpose and the text of each document."""
    for model in evidence["models"]:
        registered = model["registered"]
        number = registered[-1]["version"] if registered else model["version"][:12]
        card = render("pack/model_card.md", model=model, **evidence)
        yield f"model-card-{model['name']}-{number}.md", "A model card", card
    for name, purpose in _DOCUMENTS.items():
        yield name, purpose, render(f"pack/{name.replace('-', '_')}", **evidence)
    yield "bom.cdx.json", "A CycloneDX 1.6 bill of materials", _json(bill_of_materials(evidence))
    events = as_json_lines(lineage_events(context))
    yield "openlineage.jsonl", "OpenLineage events for every build and every check", events
    for export in evidence["exports"]:
        build = context.workspace.ledger.build(export.build)
        if build.namespace == "rows" and build.asset == export.asset:  # not an access request's
            purpose = f"Croissant metadata for the export {Path(export.path).name}"
            metadata = _json(describe_export(context, export))
            yield f"croissant/{export.asset}-{export.number}.json", purpose, metadata


def _json(value: Json) -> str:
    return json.dumps(value, indent=2) + "\n"
