"""Chat with a policy. Neither the messages nor the replies are stored."""

from collections.abc import Iterator

from headwater.errors import InputError
from headwater.models.policy.causal_model import CausalModel
from headwater.models.policy.rendering import UnusableError
from headwater.models.policy.sampling import Request, Sampling
from headwater.records.examples import Messages

_HEADER_TOKENS = 4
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
        text = policy.replies.read(request.prompt, tokens, tools=[])["content"]
        # Half a character waits for its other half, and an opening header for its end.
        if is_last or (not text.endswith("\ufffd") and len(tokens) > _HEADER_TOKENS):
            yield text[len(shown) :]
            shown = text
