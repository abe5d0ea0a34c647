from collections import Counter
from random import Random

import pytest
import torch
from scipy.stats import chisquare

from headwater.models.linear import accelerate
from headwater.models.policy.decoding import FastDecoder
from headwater.models.policy.sampling import Request, Sampler, Sampling, draw
from support import ARCHITECTURES, DEVICE, tiny_model

PROMPTS = [tuple(range(3, 3 + length)) for length in (2, 5, 5, 19, 40)]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_greedy_replies_equal_transformers(architecture):
    model = tiny_model(**ARCHITECTURES[architecture][0]).to(DEVICE)
    stops = list(range(0, 320, 12))  # so that rows finish at different times
    requests = [Request(prompt, seed) for seed, prompt in enumerate(PROMPTS)]
    replies = dict(Sampler(model, stops)(requests, Sampling(12)))
    for request in requests:
        ids = torch.tensor([request.prompt], device=DEVICE)
        output = model.generate(ids, max_new_tokens=12, do_sample=False, eos_token_id=stops)
        assert replies[request] == output[0, ids.shape[1] :].tolist()
    assert Sampler(model, stops)._fast or architecture in ("bloom", "capped logits")


def test_a_row_s_logits_owe_nothing_to_its_companions_and_a_prompt_is_read_once():
    model, calls = tiny_model(), []
    accelerate(model)
    model.register_forward_pre_hook(lambda *_: calls.append(1))

    @torch.no_grad()
    def first_row(prompts):
        decoder = FastDecoder(model, prompts, 2)
        return torch.stack([decoder.start()[0], decoder.extend(torch.full([len(prompts)], 7))[0]])

    together = first_row(PROMPTS)
    assert len(calls) == len(set(PROMPTS)) + 1
    assert torch.equal(together, first_row(PROMPTS[:1]))


def test_nucleus_sampling_has_the_right_distribution():
    logits = torch.tensor([0.05, 0.5, 0.15, 0.3]).log().expand(4000, -1) * 0.7
    counts = Counter(draw(logits, Sampling(1, 0.7, 0.9), list(map(Random, range(4000)))).tolist())
    assert counts[0] == 0
    assert (
        chisquare(
            [counts[1], counts[2], counts[3]], [4000 * p / 0.95 for p in (0.5, 0.15, 0.3)]
        ).pvalue
        > 0.01
    )
