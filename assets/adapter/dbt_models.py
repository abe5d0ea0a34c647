"""Show each dbt model as an asset. All of dbt's sources map to the one asset `raw`."""

from typing import Any

import dagster as dg


def described_models(manifest: dict[str, Any]) -> list[dg.AssetSpec]:
    """Return the models with their SQL and columns, for Dagster's pages."""
    import dagster_dbt

    settings = dagster_dbt.DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True)
    translator = dagster_dbt.DagsterDbtTranslator(settings)
    specs = dagster_dbt.build_dbt_asset_specs(manifest=manifest, dagster_dbt_translator=translator)
    checksums = {spec.key: spec.code_version for spec in bare_models(manifest)}
    return [spec.replace_attributes(code_version=checksums[spec.key]) for spec in specs]


def bare_models(manifest: dict[str, Any]) -> list[dg.AssetSpec]:
    """Return only what a run needs, since dagster-dbt loads slowly."""
    models = {id_: n for id_, n in manifest["nodes"].items() if n["resource_type"] == "model"}
    names = dict.fromkeys(manifest["sources"], "raw") | {
        id_: n["name"] for id_, n in models.items()
    }
    return [
        dg.AssetSpec(
            names[id_],
            deps={names[parent] for parent in model["depends_on"]["nodes"]},
            code_version=model["checksum"]["checksum"],
        )
        for id_, model in models.items()
    ]
