from collections import Counter
from copy import deepcopy

import numpy as np
import polars as pl
import pytest
import torch
from peft import PeftModel

from headwater.hashing import Key
from headwater.models.hub import locate
from headwater.models.merging import merge, save_merged
from headwater.models.policy.causal_model import KIND
from headwater.models.tuning import make_trainable, save, tensors_of
from headwater.records.schema import conform
from headwater.records.shards import BUCKETS, shard_of
from headwater.settings.training import TrainingSettings
from support import feedback, ingest, tiny_model, write_lines


@pytest.mark.parametrize(("reduction", "share"), [("sum", 1), ("mean", 1 / 3)])
def test_a_merged_adapter_adds_up_the_shards_updates(models, tmp_path, reduction, share):
    base, shards = tiny_model(), []
    expected = {name: weight.clone() for name, weight in base.state_dict().items()}
    for seed in range(3):
        tuned = make_trainable(deepcopy(base), KIND, TrainingSettings(rank=2), seed)
        for weight in filter(lambda weight: weight.requires_grad, tuned.parameters()):
            weight.data.normal_(std=0.1)
        shards.append(tensors_of(tuned))
        save(tuned, None, locate("chat", "", models), tmp_path)
        for name, weight in deepcopy(tuned).merge_and_unload().state_dict().items():
            expected[name] += share * (weight - base.state_dict()[name])
    save_merged(shards, reduction, tmp_path)
    merged = PeftModel.from_pretrained(base, tmp_path).merge_and_unload()
    torch.testing.assert_close(merged.state_dict(), expected)


def adapter(up, down):
    return {"layer.lora_B.weight": np.float32(up), "layer.lora_A.weight": np.float32(down)}


def update_of(tensors):
    return tensors["layer.lora_B.weight"] @ tensors["layer.lora_A.weight"]


def test_many_shards_merge_to_nearly_the_best_update_of_rank_16():
    draw = np.random.default_rng(0).normal
    start = draw(size=(8, 96))
    shards = [adapter(draw(size=(64, 8)), start + 0.3 * draw(size=(8, 96))) for _ in range(50)]
    merged, rank = merge(shards, "sum", 8)
    exact = sum(map(update_of, shards))
    least_error = np.linalg.norm(np.linalg.svd(exact, compute_uv=False)[16:])  # Eckart and Young
    assert rank == len(merged["layer.lora_A.weight"]) == 16
    assert np.linalg.norm(update_of(merged) - exact) < 1.01 * least_error


def test_auto_averages_equal_updates_and_adds_orthogonal_ones():
    one, other = adapter([[1], [0]], [[2, 0]]), adapter([[0], [1]], [[0, 3]])
    np.testing.assert_allclose(update_of(merge([one, one], "auto", 1)[0]), [[2, 0], [0, 0]])
    np.testing.assert_allclose(update_of(merge([one, other], "auto", 1)[0]), [[2, 0], [0, 3]])


def test_a_shard_follows_the_owner_whatever_the_key_and_the_other_rows(tmp_path):
    def shards(rows, key):
        path = write_lines(tmp_path / "rows.jsonl", rows)
        frame = conform(ingest(path, Key(key), subject_field="who").rows)
        prompts = [turns[0]["content"] for turns in frame["prompt"].to_list()]
        return dict(zip(prompts, shard_of(frame, 0, 8), strict=True))

    rows = feedback(60) + [row | {"who": None} for row in feedback(40, start=60)]
    shard_by_prompt = shards(rows, b"one")
    assert shards(rows[::-2], b"other").items() <= shard_by_prompt.items()
    assert len({(row["who"], shard_by_prompt[row["prompt"]]) for row in rows[:60]}) == 10
    assert len({shard_by_prompt[row["prompt"]] for row in rows[60:]}) > 5


def test_the_shards_get_equal_shares_of_the_buckets():
    rows = conform(pl.DataFrame({"owner": range(BUCKETS)}))
    assert set(Counter(shard_of(rows, 3, 8)).values()) == {BUCKETS / 8}
