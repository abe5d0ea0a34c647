"""Chat with a policy. Neither the messages nor the replies are stored."""

from collections.abc import Iterator

from headwater.errors import InputError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.records.examples import Messages

_REMEDIES = {
    "over_max_length": "The message and its reply do not fit the model. Shorten one of them.",
    "control_token_in_text": "The message holds one of the model's control tokens. Leave it out.",
}


def stream_reply(
    policy: CausalModel, messages: Messages, sampling: Sampling, seed: int
) -> Iterator[str]:
    """Yield the reply's text as it is generated."""
    try:
        request = Request(policy.renderer().prompt(messages, sampling.max_tokens), seed)
    except UnusableError as reason:
        fallback = "The model's chat template refuses this conversation. Check its roles."
        raise InputError(_REMEDIES.get(str(reason), fallback)) from None
    tokens, shown = [], ""
    for _, token, is_last in policy.sampler.stream([request], sampling):
        tokens.append(token)
        text = policy.tokenizer.decode(tokens, skip_special_tokens=True).strip()
        if is_last or not text.endswith("\ufffd"):  # half a character waits for its other half
            yield text[len(shown) :]
            shown = text
