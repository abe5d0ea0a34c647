"""Public data sets, read directly or by the manual's mappings, against their published counts."""

from collections import Counter

import pytest

from headwater.curation.intake.reading import read_records
from headwater.orchestration import Project
from headwater.settings.loading import parse_settings
from headwater.settings.sources import Source
from support import ROOT, shared_data


def read(name, source=None):
    path = shared_data(name)
    results = list(read_records(path, name, source or Source(path=name), shared_data("")))
    problems = Counter(result["problem"] for result in results if "problem" in result)
    return [result for result in results if "problem" not in result], problems


def distinct(records, field):
    return len({person for record in records for person in record[field]})


@pytest.mark.parametrize(
    ("name", "layout", "kind", "count", "ties"),
    [
        ("hh-helpful-base/test.jsonl.gz", "hh", "pair", 1494, 0),
        ("hh-harmless-base-mild/test.jsonl", "hh", "pair", 239, 0),
        ("mt-bench-judgments/human.jsonl.gz", "arena", "pair", 2506, 552),
        ("mt-bench-judgments/gpt4_pair.jsonl.gz", "arena", "pair", 1800, 276 + 157),
        ("arena-kaggle-csv/train_sample.csv", "arena", "pair", 92, 33),
        ("qa-feedback/dev_feedback.json.gz", "side-by-side", "pair", 2250, 270),
        ("pandalm-human/testset-v1.json", "side-by-side", "pair", 3 * 700, None),
        ("llmbar/natural.json", "side-by-side", "pair", 100, 0),
        ("llmbar/adversarial_neighbor.json", "side-by-side", "pair", 134, 0),
        ("llmbar/adversarial_gptinst.json", "side-by-side", "pair", 92, 0),
        ("llmbar/adversarial_gptout.json", "side-by-side", "pair", 47, 0),
        ("llmbar/adversarial_manual.json", "side-by-side", "pair", 46, 0),
        ("formats-converted/trl_kto_unpaired.jsonl", "trl-unpaired", "rating", 120, 0),
        ("formats-native/llamafactory_dpo.json", "llamafactory-preference", "pair", 100, 0),
        ("formats-native/llamafactory_v1_dpo.jsonl", "llamafactory-preference", "pair", 10, 0),
        ("formats-native/llamafactory_kto.json", "rated-chat", "rating", 100, 0),
        ("formats-native/sharegpt_toolcall.json", "sharegpt", "chat", 50, 0),
        ("formats-native/sharegpt_fastchat.json", "sharegpt", "chat", 100, 0),
        ("formats-native/alpaca_identity.json", "alpaca", "chat", 91, 0),
        ("formats-native/openai_chat_finetune.jsonl", "openai-chat", "chat", 50, 0),
        ("formats-native/openai_dpo.jsonl", "openai-preference", "pair", 12, 0),
        ("formats-native/labelstudio_multiturn_export.json", "label-studio", "chat", 3, 0),
    ],
)
def test_a_file_is_read_directly(name, layout, kind, count, ties):
    records, problems = read(name)
    assert (Counter((r["layout"], r["kind"]) for r in records), problems) == (
        {(layout, kind): count},
        {},
    )
    assert ties in (None, sum(record["label"] == 0.5 for record in records))


def test_the_four_converted_files_hold_the_same_60_pairs():
    def pairs(name):
        records = Project().preview(shared_data(f"formats-converted/{name}.jsonl"))
        return [[record[part] for part in ("prompt", "chosen", "rejected")] for record in records]

    first, *others = map(
        pairs, ["trl_standard", "trl_conversational", "trl_conversational_implicit", "openai_dpo"]
    )
    assert len(first) == 60
    assert others == [first] * 3


def test_mt_bench_keeps_its_judges_models_and_judged_turns():
    records, _ = read("mt-bench-judgments/human.jsonl.gz")
    assert Counter(record["label"] for record in records) == {1.0: 997, 0.0: 957, 0.5: 552}
    assert len({record[side] for record in records for side in ("model_a", "model_b")}) == 6
    assert {len(record["prompt"] + record["a"]) for record in records} == {2, 4}
    assert all(record["annotators"] for record in records)


def test_openassistant_gives_every_ranked_pair_with_its_authors():
    records, problems = read("oasst1-en/validation_messages.jsonl.gz")
    assert (len(records), len({str(record["prompt"]) for record in records})) == (753, 310)
    assert set(problems) == {"no_ranked_replies", "parent_is_missing"}
    assert min(len(record["authors"]) for record in records) >= 2
    trees, problems = read("oasst1-en/en_100_tree.jsonl")
    assert len({record["line"] for record in trees}) + problems["no_ranked_replies"] == 72


def test_episodes_keep_their_steps_and_rewards():
    sql, _ = read("intercode-sql/ic_sql_multiturn_gpt-3.5_10_turns.json")
    assert (len(sql), sum(len(e["a"]) for e in sql) // 2, sum(e["label"] == 1 for e in sql)) == (
        450,
        3201,
        222,
    )
    airline, _ = read("tau-bench-airline/gpt-4o-airline.json.gz")
    assert Counter((e["kind"], e["label"]) for e in airline) == {
        ("episode", 1): 69,
        ("episode", 0): 83,
    }


def test_the_documented_mappings_work():
    manual = (ROOT / "examples" / "mappings.toml").read_text()
    sources, records = parse_settings(f"name = 'x'\n{manual}").sources, {}
    for name, source in sources.items():
        records[name], problems = read(source.path[0], source)
        assert problems == ({"no_prompt": 1} if name == "mathconverse" else {})  # one is empty

    def scores(name):
        return [
            m.get("score") for chat in records[name] for m in chat["a"] if m["role"] == "assistant"
        ]

    assert Counter(r["label"] for r in records["llmfao"]) == {1.0: 2911, 0.0: 2549, 0.5: 3471}
    assert distinct(records["llmfao"], "annotators") == 124
    assert (len(records["halie"]), distinct(records["halie"], "authors")) == (147, 147)
    assert len([score for score in scores("halie") if score is not None]) == 1595
    assert (len(records["mathconverse"]), len(scores("mathconverse"))) == (78 - 1, 261)
    assert (len(records["documents"]), Counter(scores("documents"))) == (
        51,
        {1: 134, 0: 46, None: 169},
    )
    assert (len(records["tutoring"]), len(scores("tutoring"))) == (50, 564)
    for judge in ("gpt3", "gpt4"):
        assert (
            len(read(f"arena/llmfao_{judge}_crowd_comparisons.csv", sources["llmfao"])[0]) == 2139
        )
