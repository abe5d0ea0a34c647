"""Describe an exported file of rows in Croissant 1.1, with its extension for responsible AI."""

from pathlib import Path

from headwater.audit import Json
from headwater.audit.reports import NOT_DECLARED
from headwater.ledger.entries import Export
from headwater.lineage.restrictions import upstream_of
from headwater.steps.contract import Context

_ENCODINGS = {"csv": "text/csv", "parquet": "application/x-parquet"}
_TERMS = ("citeAs", "column", "extract", "field", "fileObject", "recordSet", "source")
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "prov": "http://www.w3.org/ns/prov#",
    "conformsTo": "dct:conformsTo",
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
} | {term: f"cr:{term}" for term in _TERMS}
# The columns that hold one plain value. Croissant has no type for a list of messages.
_SCALARS = {"id": "sc:Text", "split": "sc:Text"}


def describe_export(context: Context, export: Export) -> Json:
    workspace, path = context.workspace, Path(export.path)
    build = workspace.ledger.build(export.build)
    upstream = upstream_of(workspace, build)
    raw = next(stage for stage in upstream if stage.asset == "raw")
    ids = workspace.store.scan("tables", export.rows)
    exported = context.table(raw, "index").lazy().join(ids, on="id", how="semi")
    sources = sorted(exported.select("source").unique().collect()["source"])
    licences = {raw.fingerprint.parameters["sources"][name].get("licence") for name in sources}
    is_minimized = any(stage.asset == "minimized" for stage in upstream)
    controller = context.settings.declarations.controller
    dataset = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        "name": f"{context.settings.name}-{export.asset}",
        "description": f"Feedback on a language model: {export.asset}, version {build.version}.",
        "license": sorted({licence or NOT_DECLARED for licence in licences}),
        "url": path.as_uri(),
        "creator": {"@type": "sc:Organization", "name": controller or NOT_DECLARED},
        "datePublished": f"{export.at:%Y-%m-%d}",
        "prov:wasDerivedFrom": [{"@type": "prov:Entity", "name": name} for name in sources],
        "rai:personalSensitiveInformation": (
            "Personal data that was found is minimized. Some is missed."
            if is_minimized
            else "Not minimized: it holds whatever personal data the sources do."
        ),
        "rai:dataPreprocessingProtocol": [
            f"{stage.asset}: kept {stage.counts.rows:,} of {stage.counts.rows_in:,} rows"
            for stage in sorted(upstream, key=lambda stage: len(stage.ancestors))
            if stage.counts
        ],
    }
    return dataset | (_contents(export, path) if export.sha256 else {})


def _contents(export: Export, path: Path) -> Json:
    file = {
        "@type": "cr:FileObject",
        "@id": "file",
        "name": path.name,
        "description": f"{export.count:,} rows ({export.format}): {', '.join(export.columns)}.",
        "contentUrl": path.name,
        "encodingFormat": _ENCODINGS.get(str(export.format), "application/jsonlines"),
        "sha256": export.sha256,
    }
    fields = [
        {
            "@type": "cr:Field",
            "@id": f"rows/{column}",
            "name": column,
            "dataType": kind,
            "source": {"fileObject": {"@id": "file"}, "extract": {"column": column}},
        }
        for column, kind in _SCALARS.items()
        if column in export.columns
    ]
    records = [{"@type": "cr:RecordSet", "@id": "rows", "name": "rows", "field": fields}]
    return {"distribution": [file]} | ({"recordSet": records} if fields else {})
