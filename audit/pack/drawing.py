"""Lay the lineage out from top to bottom, each version one row below its lowest input."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from headwater.ledger.entries import Build

Json = dict[str, Any]

_WIDTH, _HEIGHT, _GAP, _ACROSS = 200, 44, 22, 4
_SHELVES = {"rows": "data", "weights": "model"}


def draw_graph(sources: Sequence[Json], builds: Sequence[Build]) -> Json:
    """`builds` follow their inputs. An edge that a longer path implies is left out."""
    nodes: dict[object, Json] = {
        ("source", own["name"]): {"name": own["name"], "kind": "source", "parents": [], "depth": 0}
        | {"note": f"source, {own['rows']:,} rows"}
        for own in sources
    }
    above = {build.asset: set(build.ancestors) for build in builds}
    for build in builds:
        inputs = [name for name in build.fingerprint.inputs if name in nodes]
        direct = [name for name in inputs if not any(name in above[other] for other in inputs)]
        roots = [("source", own["name"]) for own in sources if own["read_by"] == build.asset]
        parents: Sequence[object] = [*roots, *direct]
        rows = f", {build.counts.rows:,} rows" if build.counts else ""
        nodes[build.asset] = {
            "name": build.asset,
            "kind": _SHELVES.get(build.namespace, "report"),
            "parents": parents,
            "depth": 1 + max((nodes[parent]["depth"] for parent in parents), default=-1),
            "note": build.version[:8] + rows,
        }
    layers = defaultdict(list)
    for node in nodes.values():
        layers[node["depth"]].append(node)
    lines = [
        layer[start : start + _ACROSS]
        for _, layer in sorted(layers.items())
        for start in range(0, len(layer), _ACROSS)
    ]
    for row, line in enumerate(lines):
        for place, node in enumerate(line):
            node["x"] = (place - (len(line) - 1) / 2) * (_WIDTH + _GAP)
            node["y"] = row * (_HEIGHT + _GAP)
    return {
        "nodes": list(nodes.values()),
        "edges": [(nodes[parent], node) for node in nodes.values() for parent in node["parents"]],
        "box": (_WIDTH, _HEIGHT),
        "width": _ACROSS * (_WIDTH + _GAP),
        "height": len(lines) * (_HEIGHT + _GAP) - _GAP,
    }
