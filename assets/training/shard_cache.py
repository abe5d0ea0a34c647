"""Keep each trained shard under the hash of its rows, so that no run trains or reads it again."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from headwater.assets.training.results import TrainedShard
from headwater.assets.training.shards import Shard
from headwater.storage.intermediates import Intermediates

_FACTS, _CONSUMED = "shard.json", "consumed.parquet"
_JSON_FIELDS = ("examples", "tokens", "losses", "metrics", "left_out", "changed")


class ShardCache:
    def __init__(self, intermediates: Intermediates, recipe: Any) -> None:
        """`recipe` is all that a shard's weights depend on, besides its rows and its number."""
        self._intermediates, self._recipe = intermediates, recipe

    def find(self, shard: Shard, is_first: bool) -> TrainedShard | None:
        folder = self._intermediates.find(self._key(shard, is_first))
        return self._load(folder, shard) if folder else None

    def keep(
        self, shard: Shard, is_first: bool, trained: TrainedShard, files: Path
    ) -> TrainedShard:
        """Store a shard with the `files` that it wrote. Return it with its weights on disk."""
        from headwater.records.chunks import as_parquet

        facts = {name: getattr(trained, name) for name in _JSON_FIELDS}
        facts["skipped_recipes"] = list(trained.skipped_recipes.items())
        own_rows = trained.consumed.join(shard.outline, on="id", how="semi")
        contents = {file.name: file.read_bytes() for file in files.iterdir()}
        contents |= {_FACTS: json.dumps(facts).encode(), _CONSUMED: as_parquet(own_rows)}
        folder = self._intermediates.keep(self._key(shard, is_first), contents)
        return replace(self._load(folder, shard), reused_tokens=0)

    def _key(self, shard: Shard, is_first: bool) -> list[Any]:
        return ["shard", self._recipe, shard.number, is_first, shard.content]

    def _load(self, folder: Path, shard: Shard) -> TrainedShard:
        """Read a stored shard. It was influenced by whoever votes on its rows now."""
        import polars as pl

        from headwater.models.weights import ADAPTER_WEIGHTS, StoredTensors

        facts = json.loads((folder / _FACTS).read_bytes())
        facts["skipped_recipes"] = dict(facts["skipped_recipes"])
        self._intermediates.used[folder.name] = facts["tokens"]
        votes = shard.outline.select("id", "votes").explode("votes")
        consumed = pl.read_parquet(folder / _CONSUMED, glob=False).join(votes, on="id")
        voter = pl.coalesce(pl.col("votes").struct.field("id"), "id")
        consumed = consumed.select(voter.alias("id"), "opening", "via").sort("id", "via")
        weights = folder / ADAPTER_WEIGHTS
        tensors = StoredTensors(weights) if weights.exists() else None
        return TrainedShard(
            tensors, consumed, **facts, reused_tokens=facts["tokens"], folder=folder
        )
