"""Score and time the detector, beside Presidio.

    python benchmarks/personal_data.py DATA [--presidio-python PYTHON] [PART ...]

DATA holds the folders presidio-synth, wikigold, wnut17, tau-bench-airline, gsm8k, hh-helpful-base
and qa-feedback. The detector was tuned on presidio-synth's even templates, WNUT-17's training posts
and even development posts, and `support_lines/tuning.jsonl`. The results are from the odd
templates, the development posts and `support_lines/held_out.jsonl`. The support lines are
generated and model-labelled.
Presidio runs in an environment of its own, with presidio-analyzer and spaCy's en_core_web_lg.
"""

import argparse
import json
import re
import subprocess
import time
import timeit
from collections import Counter
from functools import partial
from pathlib import Path

from pairs import read_rows
from scipy.stats import binomtest

from headwater.assets.data.minimizing import detector_for
from headwater.curation.minimize.detector import Detector
from headwater.curation.minimize.stage import rewrite
from headwater.curation.minimize.texts import COLUMNS, texts_of
from headwater.orchestration import Project
from headwater.settings.minimize import Minimize
from headwater.settings.schema import Settings
from headwater.storage.cache import Cache

Spans = list[list[tuple[int, int, str]]]


def detector(kind: str = "full", **policy: str) -> Detector:
    """Return a detector with a cold cache and a warm model."""
    minimize = Minimize(detector=kind, tagger=arguments.tagger, policy=policy)
    settings = Settings(name="bench", minimize=minimize)
    detect = detector_for(settings, Path.cwd(), Cache())
    detect({"warm-up": ["Ask Dana about it."]})
    return detect


def headwater(texts: list[str], all_types: bool = True) -> tuple[Spans, float]:
    detect = detector(PUBLIC_PERSON="redact")  # the data sets do not tell them from other people
    started = time.perf_counter()
    findings = detect({str(n): [text] for n, text in enumerate(texts)}, all_types)
    return [spans for [spans] in findings.values()], time.perf_counter() - started


def presidio(texts: list[str]) -> tuple[Spans, float]:
    command = [arguments.presidio_python, Path(__file__).with_name("presidio_peer.py")]
    done = subprocess.run(
        command, input=json.dumps(texts), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout)


def detectors():
    return {"Headwater": headwater} | ({"Presidio": presidio} if arguments.presidio_python else {})


def covered(text: str, spans) -> set[int]:
    """Return the positions of the letters and digits inside spans, whatever their types."""
    return {i for start, end, _ in spans for i in range(start, end) if text[i].isalnum()}


def synthetic() -> None:
    """Print recall and precision by character, on presidio-synth."""
    rows = json.loads((arguments.data / "presidio-synth/synth_dataset_v2.json").read_bytes())
    for name, detect in detectors().items():
        findings, _ = detect([row["full_text"] for row in rows])
        for half, parity in {"development": 0, "held out": 1}.items():
            counts, by_type = Counter(), Counter()
            for row, spans in zip(rows, findings, strict=True):
                if row["template_id"] % 2 == parity:
                    text, ours = row["full_text"], covered(row["full_text"], spans)
                    gold = [
                        (s["start_position"], s["end_position"], s["entity_type"])
                        for s in row["spans"]
                    ]
                    truth = covered(text, gold)
                    counts.update(both=len(ours & truth), ours=len(ours), truth=len(truth), texts=1)
                    for span in gold:
                        by_type.update({(span[2], covered(text, [span]) <= ours): 1})
            print(
                f"{name:<10} {half:<12} {counts['texts']} texts"
                f"  recall {counts['both'] / counts['truth']:.3f}"
                f"  precision {counts['both'] / counts['ours']:.3f}  covered whole: "
                + ", ".join(
                    f"{t} {by_type[t, True] / (by_type[t, True] + by_type[t, False]):.2f}"
                    for t in ("PERSON", "STREET_ADDRESS", "PHONE_NUMBER")
                )
            )


def read_conll(path: Path) -> tuple[list[str], Spans]:
    texts, names = [], []
    for block in re.split(r"\n\s*\n", path.read_text().strip()):
        text, spans = "", []
        for word, tag in (line.split() for line in block.split("\n")):
            if tag.endswith(("PER", "person")):
                continues = tag[0] == "I" and spans and spans[-1][1] == len(text) - 1
                spans.append(
                    (spans.pop()[0] if continues else len(text), len(text) + len(word), tag)
                )
            text += word + " "
        texts.append(text.rstrip())
        names.append(spans)
    return texts, names


def names() -> None:
    """Print the share of names that are covered whole, and of findings that touch a name."""
    wikigold = read_conll(arguments.data / "wikigold/wikigold.conll.txt")
    posts, people_named = read_conll(arguments.data / "wnut17/emerging.dev.conll")
    sets = {"wikigold": wikigold, "wnut17": (posts, people_named)}
    sets["wnut17, odd posts"] = posts[1::2], people_named[1::2]
    for file, (texts, gold) in sets.items():
        as_in_a_run = {"Headwater": partial(headwater, all_types=False)}
        for name, detect in (detectors() | as_in_a_run).items():
            recalled, right = [], []
            for text, truth, spans in zip(texts, gold, detect(texts)[0], strict=True):
                people = [span for span in spans if span[2].endswith("PERSON")]
                found = covered(text, [*people, *(span for span in spans if span[2] == "HANDLE")])
                recalled += [covered(text, [span]) <= found for span in truth]
                right += [bool(covered(text, [span]) & covered(text, truth)) for span in people]
            print(f"{name:<10} {file:<28} recall {share(recalled)}, precision {share(right)}")


def share(hits: list[bool]) -> str:
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{sum(hits) / len(hits):.3f} ({low:.3f} to {high:.3f}) of {len(hits):,}"


def minimized(texts: list[str]) -> list[str]:
    blank = dict.fromkeys(COLUMNS) | {"kind": "chat"}
    rows = [blank | {"id": str(n), "a": [{"content": text}]} for n, text in enumerate(texts)]
    return [draft.row["a"][0]["content"] for draft in rewrite(rows, detector())]


def support() -> None:
    """Print how many of the support lines' values go, and how much of what must stay does."""
    for file in sorted(Path(__file__).with_name("support_lines").glob("*.jsonl")):
        overrides = {"minimize.tagger": arguments.tagger}
        rows = list(Project(Path.cwd()).scan(file, field="text", overrides=overrides))
        marks = [mark for row in rows for mark in row.get("marks", ())]
        removed, kept = ([m["met"] for m in marks if m["mark"] == k] for k in ("remove", "keep"))
        unread = sum("unread_language" in row for row in rows)
        print(
            f"{file.stem}: removed {share(removed)}, kept {share(kept)}, {unread} lines set aside"
        )


def structure() -> None:
    """Print what minimizing breaks: tau-bench's JSON and ids, and GSM8K's numbers."""
    counts = Counter()
    for draft in rewrite(read_rows(arguments.data / "tau-bench-airline").to_dicts(), detector()):
        counts.update(episodes=1, withheld=bool(draft.fault))
        before, after = (row["prompt"] + row["a"] for row in (draft.original, draft.row))
        for turn, (old, new) in enumerate(zip(before, after, strict=True)):
            for name in ("content", "tool_calls"):
                if old_values := json_values(old[name]):
                    new_values = json_values(new[name])
                    is_whole = list(map(type, old_values)) == list(map(type, new_values))
                    counts.update(json_texts=1, broken=not is_whole)
                    pairs = zip(old_values, new_values, strict=False) if name != "content" else ()
                    for value, replaced in pairs:
                        is_id = re.fullmatch(r"(?=.*\d)\w{5,}", str(value))
                        if is_id and any(str(value) in m["content"] for m in before[:turn]):
                            matches = any(str(replaced) in m["content"] for m in after[:turn])
                            counts.update(ids=1, unmatched=not matches)
    print("tau-bench-airline", dict(counts))
    with (arguments.data / "gsm8k/test.jsonl").open() as file:
        problems = ["{question}\n{answer}".format(**json.loads(line)) for line in file]
    numbers = answers = 0
    for old, new in zip(problems, minimized(problems), strict=True):
        numbers += re.findall(r"\d+", old) != re.findall(r"\d+", new)
        answers += old.split("####")[-1] != new.split("####")[-1]
    print(f"gsm8k: of {len(problems):,}, {answers} answers changed, and a number in {numbers}")


def json_values(value) -> list:
    """List the values in a JSON text, at any depth and inside strings. Other text has none."""

    def leaves(node):
        if isinstance(node, dict | list):
            children = node.values() if isinstance(node, dict) else node
            return [leaf for child in children for leaf in leaves(child)]
        return (isinstance(node, str) and json_values(node)) or [node]

    try:
        return leaves(json.loads(value)) if value and value[0] in "{[" else []
    except ValueError:
        return []


def changes() -> None:
    """Print how much of two real data sets the default policy changes."""
    for name in ("hh-helpful-base", "qa-feedback"):
        drafts = rewrite(read_rows(arguments.data / name).to_dicts(), detector())
        changed = [draft for draft in drafts if draft.row != draft.original]
        words = [
            (
                Counter(" ".join(texts_of(d.original)).split()),
                Counter(" ".join(texts_of(d.row)).split()),
            )
            for d in drafts
        ]
        share = sum((old - new).total() for old, new in words) / sum(
            old.total() for old, _ in words
        )
        types = Counter(value.type for draft in drafts for value in draft.rewriter.replacements)
        print(
            f"{name:<16} {len(changed) / len(drafts):.1%} of {len(drafts):,} rows"
            f" and {share:.2%} of words"
            f" changed, dropped {dict(Counter(d.fault for d in drafts if d.fault))}"
            f"  {dict(types.most_common(5))}"
        )


def speed() -> None:
    rows = read_rows(arguments.data / "hh-helpful-base").to_dicts()
    texts = list(dict.fromkeys(text for row in rows for text in texts_of(row)))
    size = sum(len(text.encode()) for text in texts) / 1e6
    print(f"{len(texts):,} distinct texts, {size:.2f} MB")
    # RE2 builds its automaton as it reads, which a long scan pays for once.
    rules, records = detector("rules"), {str(n): [text] for n, text in enumerate(texts)}
    first, *later = timeit.repeat(lambda: rules(records), "gc.enable()", number=1, repeat=6)
    times = {"Rules, at first": first, "Rules, later": sorted(later)[2]}
    detect, started = detector(), time.perf_counter()
    detect(records)
    for text in texts:
        detect.unread_language([text])
    times["Full"] = time.perf_counter() - started
    if arguments.presidio_python:
        times["Presidio"] = presidio(texts)[1]
    for name, seconds in times.items():
        print(f"{name:<16} {seconds:6.2f} s  {size / seconds:6.3f} MB/s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, synthetic, names, support, structure, changes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--presidio-python")
    parser.add_argument("--tagger", nargs="+", default=Minimize().tagger)
    arguments = parser.parse_intermixed_args()
    for part in arguments.parts:
        parts[part]()
