"""Time datatrove's four MinHash stages on two workers. `near_duplicates.py` runs this.

`whitespace` replaces its word tokenizer with `str.split`, which is the fastest that it can be.
"""

import sys
import time

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.word_tokenizers import WordTokenizer


class Whitespace(WordTokenizer):
    def word_tokenize(self, text):
        return text.split()

    sent_tokenize = span_tokenize = word_tokenize


if __name__ == "__main__":
    source, work = f"{sys.argv[1]}/in", f"{sys.argv[1]}/{sys.argv[2]}"
    language = Whitespace() if sys.argv[2] == "whitespace" else "en"
    config = minhash.MinhashConfig()
    stages = [
        ([JsonlReader(source), minhash.MinhashDedupSignature(f"{work}/1", config, language)], 2),
        (
            [minhash.MinhashDedupBuckets(f"{work}/1", f"{work}/2", config=config)],
            config.num_buckets,
        ),
        ([minhash.MinhashDedupCluster(f"{work}/2", f"{work}/3", config=config)], 1),
        (
            [
                JsonlReader(source),
                minhash.MinhashDedupFilter(f"{work}/3"),
                JsonlWriter(f"{work}/out", compression=None),
            ],
            2,
        ),
    ]
    started = time.perf_counter()
    for number, (pipeline, tasks) in enumerate(stages):
        LocalPipelineExecutor(
            pipeline, tasks, workers=2, logging_dir=f"{work}/log{number}", start_method="fork"
        ).run()
    print(time.perf_counter() - started)
