"""Describe the models and their data as a CycloneDX 1.6 ML-BOM."""

import uuid

from headwater.audit import Json
from headwater.audit.reports import NOT_DECLARED
from headwater.settings.operations import Declarations

_PERSONAL = ["May hold personal data. Minimizing does not find all of it."]


def bill_of_materials(evidence: Json) -> Json:
    components: dict[str, Json] = {}
    edges: dict[str, set[str]] = {}

    def add(component: Json, *inputs: str) -> str:
        ref: str = component["bom-ref"]
        components[ref] = component
        edges.setdefault(ref, set()).update(inputs)
        return ref

    controller = evidence["declared"].controller
    for source in evidence["sources"]:
        add(_source(source, controller))
    for model in evidence["models"]:
        refs = [f"source:{source['name']}" for source in model["sources"]]
        for ref, source in zip(refs, model["sources"], strict=True):
            if ref not in components:
                add(_source(source, controller))
        for asset, version in model["datasets"].items():
            refs = [add(_dataset(asset, version, controller), *refs)]
        bases = [add(_base(model))] if model["base_sha256"] else []
        add(_model(model, refs, evidence["declared"]), *bases, *refs)
    tool = {"type": "application", "name": "headwater", "version": evidence["release"]}
    return {
        "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid4().urn,
        "version": 1,
        "metadata": {
            "timestamp": evidence["written_at"],
            "tools": {"components": [tool]},
            "component": {"type": "application", "name": evidence["project"]},
            "properties": _properties(ledger_head=evidence["verification"]["ledger"]["head"]),
        },
        "components": list(components.values()),
        "dependencies": [{"ref": ref, "dependsOn": sorted(edges[ref])} for ref in edges],
    }


def _source(source: Json, controller: str) -> Json:
    terms = {term: source[term] for term in ("licence", "legal_basis", "purpose", "origin")}
    return {
        "bom-ref": f"source:{source['name']}",
        **_data(source["name"], controller),
        **_licence(source["licence"]),
        "properties": _properties(**terms),
    }


def _dataset(asset: str, version: str, controller: str) -> Json:
    return {"bom-ref": f"{asset}:{version}", **_data(asset, controller), **_identity(version)}


def _data(name: str, controller: str) -> Json:
    governance = {"owners": [{"organization": {"name": controller or NOT_DECLARED}}]}
    data = {"type": "dataset", "name": name, "sensitiveData": _PERSONAL, "governance": governance}
    return {"type": "data", "name": name, "data": [data]}


def _base(model: Json) -> Json:
    return {
        "bom-ref": f"base:{model['base_sha256']}",
        "type": "machine-learning-model",
        "name": model["base"],
        **_identity(model["base_sha256"], model["revision"]),
    }


def _model(model: Json, datasets: list[str], declared: Declarations) -> Json:
    scores, registered = model["evaluation"], model["registered"]
    metrics = [
        {
            "type": name,
            "slice": "held-out pairs",
            "value": f"{scores[name]:.4f}",
            "confidenceInterval": {
                "lowerBound": f"{scores[name + '_low']:.4f}",
                "upperBound": f"{scores[name + '_high']:.4f}",
            },
        }
        for name in ("accuracy", "auc")
        if name in scores
    ]
    facts = {name: model[name] for name in ("method", "tokens", "erasure_status", "code_version")}
    aliases = ", ".join(alias for version in registered for alias in version["aliases"])
    return {
        "bom-ref": f"{model['asset']}:{model['version']}",
        "type": "machine-learning-model",
        "name": model["name"],
        **_identity(model["version"], registered[-1]["version"] if registered else None),
        **_licence(declared.model_licence),
        "modelCard": {
            "modelParameters": {"task": model["task"], "datasets": [{"ref": r} for r in datasets]},
            "quantitativeAnalysis": {"performanceMetrics": metrics},
            "considerations": {
                "useCases": [declared.intended_use or NOT_DECLARED],
                "technicalLimitations": [declared.limitations or NOT_DECLARED],
            },
        },
        "properties": _properties(**facts, aliases=aliases or "none"),
    }


def _identity(sha256: str, version: str | None = None) -> Json:
    return {"version": version or sha256[:12], "hashes": [{"alg": "SHA-256", "content": sha256}]}


def _licence(name: str | None) -> Json:
    return {"licenses": [{"license": {"name": name}}]} if name else {}


def _properties(**values: object) -> list[Json]:
    return [
        {"name": f"headwater:{name}", "value": NOT_DECLARED if value is None else str(value)}
        for name, value in values.items()
    ]
