"""Name a project's Dagster definitions, so that several projects fit into one deployment."""

from dataclasses import dataclass

import dagster as dg


@dataclass(frozen=True)
class Names:
    prefix: str | None = None

    def of(self, name: str) -> str:
        """Return the name of a job, an op, a group, a sensor, a schedule or a resource."""
        return f"{self.prefix}_{name}" if self.prefix else name

    def key(self, asset: str | dg.AssetKey) -> dg.AssetKey:
        key = dg.AssetKey(asset) if isinstance(asset, str) else asset
        return key.with_prefix(self.prefix) if self.prefix else key

    @property
    def resource(self) -> str:
        return self.of("headwater")
