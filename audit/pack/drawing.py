"""Lay the lineage out from top to bottom, each version one row below its lowest input."""

from collections import defaultdict
from collections.abc import Sequence

from headwater.audit import Json
from headwater.ledger.entries import Build

_WIDTH, _HEIGHT, _GAP, _BOXES_PER_ROW = 176, 44, 22, 4
_KINDS = {"rows": "data", "weights": "model"}


def draw_graph(sources: Sequence[Json], builds: Sequence[Build]) -> Json:
    """Place a box for each source and build, leaving out edges that a longer path implies.

    Each of `builds` must come after its inputs.
    """
    nodes: dict[object, Json] = {}
    for source in sources:
        node = {"name": source["name"], "kind": "source", "parents": [], "depth": 0}
        nodes["source", source["name"]] = node | {"note": f"source, {source['rows']:,} rows"}
    ancestors = {build.asset: set(build.ancestors) for build in builds}
    for build in builds:
        inputs = [name for name in build.fingerprint.inputs if name in nodes]
        direct = [name for name in inputs if not any(name in ancestors[other] for other in inputs)]
        roots = [("source", s["name"]) for s in sources if s["read_by"] == build.asset]
        parents: Sequence[object] = [*roots, *direct]
        rows = f", {build.counts.rows:,} rows" if build.counts else ""
        nodes[build.asset] = {
            "name": build.asset,
            "kind": _KINDS.get(build.namespace, "report"),
            "parents": parents,
            "depth": 1 + max((nodes[parent]["depth"] for parent in parents), default=-1),
            "note": build.version[:8] + rows,
        }
    layers = defaultdict(list)
    for node in nodes.values():
        layers[node["depth"]].append(node)
    lines = [
        layer[start : start + _BOXES_PER_ROW]
        for _, layer in sorted(layers.items())
        for start in range(0, len(layer), _BOXES_PER_ROW)
    ]
    for row, line in enumerate(lines):
        for column, node in enumerate(line):
            node["x"] = (column - (len(line) - 1) / 2) * (_WIDTH + _GAP)
            node["y"] = row * (_HEIGHT + _GAP)
    return {
        "nodes": list(nodes.values()),
        "edges": [(nodes[parent], node) for node in nodes.values() for parent in node["parents"]],
        "box": (_WIDTH, _HEIGHT),
        "width": max(map(len, lines), default=1) * (_WIDTH + _GAP),
        "height": len(lines) * (_HEIGHT + _GAP) - _GAP,
    }
