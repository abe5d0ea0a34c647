"""Run Presidio with en_core_web_lg, batched, and report the faster of one and two processes."""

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
    spans = [[(r.start, r.end, r.entity_type) for r in in_text] for in_text in results]
    json.dump([spans, seconds], sys.stdout)
