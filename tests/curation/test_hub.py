"""Which files a Hugging Face address means, on a cache that the test lays out."""

import pytest
import yaml
from huggingface_hub import constants

from headwater.curation.intake.remote.hub import hub_files
from headwater.errors import InputError

ROOT = "hf://datasets/team/votes"
SHARDS = ["data/train-00000-of-00002-a1.parquet", "data/train-00001-of-00002-f7.parquet"]
SUBSETS = ["en/train.jsonl", "en/test.jsonl", "de/train.jsonl", "de/dev.jsonl"]


def config(name, train, test, **more):
    files = [{"split": "train", "path": train}, {"split": "test", "path": test}]
    return {"config_name": name, "data_files": files, **more}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    repository, commit = tmp_path / "datasets--team--votes", "a" * 40

    def read(suffix, names, configs=None, revision="main"):
        files = {f"snapshots/{commit}/{name}": "" for name in names}
        files[f"snapshots/{commit}/README.md"] = f"---\n{yaml.dump({'configs': configs})}---\n"
        for name, text in (files | {f"refs/{revision}": commit}).items():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_text(text)
        return [name.removeprefix(f"{ROOT}/") for name in hub_files(ROOT + suffix, download=False)]

    return read


@pytest.mark.parametrize(
    ("suffix", "names", "configs", "expected"),
    [
        ("", [*SHARDS, "data/test-00000-of-00001.parquet", "validation.csv"], None, SHARDS),
        ("", ["a.csv", "contest.csv"], None, ["a.csv", "contest.csv"]),
        ("", ["human_eval/train.csv", "human_eval/val.csv"], None, ["human_eval/train.csv"]),
        ("/en", SUBSETS, None, ["en/train.jsonl"]),
        ("/*/*.jsonl", SUBSETS, None, ["de/train.jsonl", "en/train.jsonl"]),
        ("/en/test*", SUBSETS, None, ["en/test.jsonl"]),
        ("", ["a.csv", "b.csv"], [config("only", "a.csv", "b.csv")], ["a.csv"]),
        ("/*.csv", ["a.csv", "b.csv"], [config("only", "a.csv", "b.csv")], ["a.csv"]),
        (
            "",
            SUBSETS,
            [config("en", "en/tr*", "en/te*"), config("de", "de/tr*", "de/dev*", default=True)],
            ["de/train.jsonl"],
        ),
    ],
)
def test_held_out_files_are_read_only_when_named(read, suffix, names, configs, expected):
    assert read(suffix, names, configs) == expected


@pytest.mark.parametrize(
    ("names", "configs", "choices"),
    [
        (SUBSETS, None, ["de/train.jsonl", "en/train.jsonl"]),
        (SUBSETS, [config(n, f"{n}/tr*", "none") for n in ("en", "de")], ["de/tr*", "en/tr*"]),
        (["train_sft-0.csv", "train_dpo-0.csv"], None, ["train_dpo-*.csv", "train_sft-*.csv"]),
        (["test.csv"], None, ["test.csv"]),
    ],
)
def test_an_ambiguous_address_stops_with_the_choices(read, names, configs, choices):
    with pytest.raises(InputError) as refusal:
        read("", names, configs)
    assert str(refusal.value).endswith(", ".join(f"{ROOT}/{choice}" for choice in choices))


@pytest.mark.parametrize("suffix", ["", "/default"])
@pytest.mark.parametrize("revision", ["refs/convert/parquet", "refs/pr/12", "v2"])
def test_a_revision_may_hold_slashes(read, revision, suffix):
    names = [
        "default/train/0000.parquet",
        "default/train/0001.parquet",
        "default/test/0000.parquet",
    ]
    assert read(f"@{revision}{suffix}", names, revision=revision) == names[:2]
