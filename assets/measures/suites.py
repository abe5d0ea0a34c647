"""Have each policy answer the user's test cases, and check the answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from headwater.assets.measures.judge import open_judge
from headwater.assets.measures.writing import minimized_texts, policies_with_base
from headwater.assets.training.reply_minimizer import ReplyMinimizer
from headwater.curation.suites import Case, failed_checks
from headwater.errors import InputError
from headwater.ledger.entries import Build
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.records.examples import Reply
from headwater.steps.contract import Context


def run_cases(
    context: Context, builds: Mapping[str, Build], suites: Mapping[str, Sequence[Case]]
) -> list[dict[str, Any]]:
    """Return each case with every model's answer, and the checks that each `failed`.

    A policy is asked the prompt as it is written. What is stored, or sent to a judge, is minimized.
    """
    minimize, judge, found = ReplyMinimizer(context), open_judge(context), []
    policies = policies_with_base(context, builds)
    for suite, cases in suites.items():
        sampling = Sampling(context.settings.suites[suite].max_new_tokens)
        examples = [case.example for case in cases]
        prompts = minimize([Reply(example.origin, [], example.prompt) for example in examples])
        results: list[dict[str, Any]] = [
            {"suite": suite, "line": case.line, "prompt": safe.reply if safe else [], "failed": {}}
            for case, safe in zip(cases, prompts, strict=True)
        ]
        for name, policy in policies.items():
            requests = _requests(policy, name, suite, cases, sampling.max_tokens)
            asked = [*requests.values()]
            samples = policy.sample(asked, sampling, f"Running suites.{suite} on the {name}")
            policy.unload()
            texts = minimized_texts(minimize, [examples[index] for index in requests], samples)
            for result in results:
                result[name], result["failed"][name] = "", ["unreadable"]
            for index, sample, text in zip(requests, samples, texts, strict=True):
                case = replace(cases[index], prompt=results[index]["prompt"])
                results[index][name] = text
                results[index]["failed"][name] = failed_checks(case, sample.message, text, judge)
        found += results
    return found


def _requests(
    policy: CausalModel, name: str, suite: str, cases: Sequence[Case], max_new_tokens: int
) -> dict[int, Request]:
    """Tokenize each case, by index. An earlier model may be unable to read some, and fails them."""
    renderer, requests = policy.renderer(), {}
    for index, case in enumerate(cases):
        try:
            requests[index] = Request(
                renderer.prompt(case.prompt, max_new_tokens, case.tools, cut=False), 0
            )
        except UnusableError as reason:
            if name == "candidate":
                raise InputError(
                    f"The policy cannot take line {case.line} of suites.{suite} ({reason}). Change"
                    f" the case, or lower suites.{suite}.max_new_tokens if it is too long."
                ) from None
    return requests
