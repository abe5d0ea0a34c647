"""Presidio with en_core_web_lg, batched, at the better of one and two processes."""

import json
import sys
import time

from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine

if __name__ == "__main__":
    texts, engine = json.load(sys.stdin), BatchAnalyzerEngine(AnalyzerEngine())
    list(engine.analyze_iterator(["Ask Dana about it."], "en"))
    seconds = float("inf")
    for processes in (1, 2):
        started = time.perf_counter()
        results = list(engine.analyze_iterator(texts, "en", batch_size=64, n_process=processes))
        seconds = min(seconds, time.perf_counter() - started)
    json.dump(
        [[[(r.start, r.end, r.entity_type) for r in own] for own in results], seconds], sys.stdout
    )
