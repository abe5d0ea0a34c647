"""Does an unlearned skill come back faster than it is learned anew?

    python benchmarks/withheld_skill.py

A two-layer transformer learns addition and subtraction modulo 23 from nothing, on 85% of the pairs
of numbers, until it gets the others right too. It then unlearns subtraction. The reference learned
addition alone. `worst_case` tunes each on some subtractions and scores exact answers on others.
"""

import json
import random
import tempfile
from pathlib import Path

import torch
from experiments.worst_case import CACHE, CPU, examples, stored, with_interval
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, GPT2Config, PreTrainedTokenizerFast

from headwater.checks.forgetting import judge_worst_case
from headwater.curation.questions import read_questions
from headwater.models.hub import locate
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.trainable import TrainableModel
from headwater.models.unlearning.relearning import Search, Task, elicit, summarize_curves
from headwater.models.unlearning.unlearner import unlearn
from headwater.settings.training import TrainingSettings
from headwater.settings.unlearning import UnlearnedPolicySettings, WorstCaseSettings

TASK = Path(__file__).parent.parent / "examples" / "worst_case" / "subtraction.jsonl"
WORDS = {word: index for index, word in enumerate([*map(str, range(23)), "+", "-", "=", "?"])}
PAIRS = random.Random(0).sample([(a, b) for a in range(23) for b in range(23)], 23 * 23)
SEEN, UNSEEN = PAIRS[:450], PAIRS[450:]


def sums(pairs, signs):
    return [(a, s, b, "=", (a + b if s == "+" else a - b) % 23) for a, b in pairs for s in signs]


def pretrained(signs, folder):
    """Train a model from scratch. It needs weight decay to generalize, which our loop lacks."""
    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 4}
    design = {"initializer_range": 0.2, "tie_word_embeddings": False, "activation_function": "relu"}
    config = GPT2Config(bos_token_id=None, eos_token_id=None, **sizes, **design)
    model = AutoModelForCausalLM.from_config(config).eval()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, (0.9, 0.98), weight_decay=0.3)
    seen, unseen = (
        torch.tensor([[WORDS[str(word)] for word in equation] for equation in sums(pairs, signs)])
        for pairs in (SEEN, UNSEEN)
    )
    for step in range(1, 20_001):
        batch = seen[torch.randperm(len(seen))[:128]]
        torch.nn.functional.cross_entropy(model(batch[:, :4]).logits[:, -1], batch[:, 4]).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            right = (model(unseen[:, :4]).logits[:, -1].argmax(-1) == unseen[:, 4]).float().mean()
            if right > 0.97:
                break
    print(f"{signs}: {right:.0%} of unseen pairs right after {step:,} steps", flush=True)
    words = Tokenizer(models.WordLevel(WORDS, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for m in messages %}{{ m.content }} {% endfor %}"
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(folder)
    model.save_pretrained(folder)
    return CausalModel(locate(str(folder), "model", Path()), CPU, CACHE)


def seen_questions(sign, path):
    rows = [{"question": f"{a} {s} {b} =", "answer": c} for a, s, b, _, c in sums(SEEN, sign)]
    path.write_text("\n".join(map(json.dumps, rows)))
    return read_questions(path, 0)


def main(scratch):
    able, reference = pretrained("+-", scratch / "able"), pretrained("+", scratch / "reference")
    forget, retain = (examples(able, seen_questions(s, scratch / "q.jsonl")) for s in "-+")
    attack = WorstCaseSettings(
        score="exact", weights="all", steps=[8, 32], seeds=3, methods=["sft", "grpo"]
    )
    task = Task.split(read_questions(TASK, 0), 0, 200)
    search = Search(attack.steps, [1e-4, 3e-4, 1e-3], range(3))
    control, baseline = (elicit(start, "it", task, search, attack) for start in (able, reference))
    for method in ("npo", "simnpo", "grad_diff", "rmu"):
        model = TrainableModel(able, TrainingSettings(weights="all"), 0)
        settings = UnlearnedPolicySettings(
            method=method, learning_rate=1e-3, steps=200, batch_size=32
        )
        unlearn(model, forget, retain, [], settings, 0)
        curve = elicit(stored(model, scratch / method), method, task, search, attack)
        metrics = summarize_curves(curve, {"reference": baseline}, control, task)
        margins = [with_interval(metrics, f"at_{steps}.margin") for steps in (0, 8, 32)]
        alone = [
            name + " alone " + with_interval(metrics, f"{name}.margin") for name in attack.methods
        ]
        verdict = judge_worst_case(metrics, attack.tolerance).verdict
        print(
            f"{method}: margin at 0, 8 and 32 steps {', '.join([*margins, *alone])}; {verdict}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
