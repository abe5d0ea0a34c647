"""The registered policy: OpenAI's chat completion request in, its chat completion out."""

import secrets
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from mlflow.pyfunc import PythonModel
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoTokenizer, GenerationConfig

from .chat_request import ChatRequest, RequestError
from .pretrained import best_device, dtype_for, load_weights
from .probes import Json
from .replies import ReplyFormat
from .template import ChatTemplate, UnusableError

_MAX_TOKENS = 1024  # of a reply, unless the request says otherwise


class Policy(PythonModel):  # type: ignore[misc]
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        self.config = config = context.model_config
        base, revision = config["base"], config.get("revision")
        tokenizer = AutoTokenizer.from_pretrained(base, revision=revision, trust_remote_code=False)
        self.replies = ReplyFormat(ChatTemplate(tokenizer), config["stop_tokens"])
        self.model = _load(config, Path(context.artifacts["checkpoint"]))
        self._lock = threading.Lock()  # a server's threads take turns with the model

    def predict(self, context: Any, model_input: Any, params: Any = None) -> Json | list[Json]:
        """Answer a request, or each one in a list or a table. `params` adds to every request."""
        if isinstance(model_input, pd.DataFrame):
            model_input = [row.dropna().to_dict() for _, row in model_input.iterrows()]
        elif isinstance(model_input, dict) and isinstance(model_input.get("prompt"), list):
            model_input = [model_input | {"prompt": prompt} for prompt in model_input["prompt"]]
        if isinstance(model_input, list):
            return [self.complete(body, params) for body in model_input]
        return self.complete(model_input, params)

    def complete(self, body: Any, params: Json | None = None) -> Json:
        given = {name: value for name, value in (params or {}).items() if value}
        request = ChatRequest.parse(given | body if isinstance(body, dict) else body)
        with self._lock:
            prompt = self._prompt(request)
            reply = self._generate(prompt, request)
            message = self.replies.read(prompt, reply, request.offered_tools())
        reason = "stop" if reply[-1] in self.replies.stop_tokens else "length"
        for stop in filter(None, request.stop):
            if stop in message["content"]:
                message["content"], reason = message["content"].partition(stop)[0], "stop"
        if calls := message.get("tool_calls"):
            calls = calls if request.parallel_tool_calls else calls[:1]
            message["tool_calls"] = [{"id": f"call_{secrets.token_hex(12)}"} | c for c in calls]
            message["content"], reason = message["content"] or None, "tool_calls"
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(reply)}
        return {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self.config["name"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }

    def _prompt(self, request: ChatRequest) -> list[int]:
        template, chat, tools = self.replies.template, request.chat(), request.offered_tools()
        asked = request.chat_template_kwargs.enable_thinking
        try:
            template.refuse_control_tokens(chat, tools)
            if "tools" in template.require_whole(chat, tools) and not template.writes_calls:
                raise UnusableError("template_drops_tools")
            text = template.prompt(chat, tools, self.config["thinking"] if asked is None else asked)
        except UnusableError as reason:
            raise RequestError(f"The model cannot take this conversation: {reason}.") from None
        return list(template.tokenizer(text, add_special_tokens=False).input_ids)

    def _generate(self, prompt: list[int], request: ChatRequest) -> list[int]:
        limit = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        room = min(request.max_tokens or _MAX_TOKENS, limit - len(prompt) if limit else 2**31)
        if room < 1:
            raise RequestError(f"The messages exceed the context length of {limit:,} tokens.")
        stops = sorted(self.replies.stop_tokens)
        options = {"max_new_tokens": room, "eos_token_id": stops, "pad_token_id": stops[0]}
        if request.temperature:
            options |= request.model_dump(include={"temperature", "top_p"})
            options |= {"do_sample": True, "top_k": 0}
        if any(request.stop):
            options |= {"stop_strings": request.stop, "tokenizer": self.replies.template.tokenizer}
        ids = torch.tensor([prompt], device=self.model.device)
        with torch.random.fork_rng(devices=[], enabled=request.seed is not None):
            if request.seed is not None:
                torch.manual_seed(request.seed % 2**63)
            output = self.model.generate(ids, attention_mask=torch.ones_like(ids), **options)
        return list(output[0, len(prompt) :].tolist())


def _load(config: Json, folder: Path) -> Any:
    device = torch.device(config["device"]) if config.get("device") else best_device()
    load = partial(load_weights, "AutoModelForCausalLM", device=device, dtype=dtype_for(device))
    base = partial(load, config["base"], revision=config.get("revision"))
    if (folder / "adapter_config.json").exists():
        adapted = PeftModel.from_pretrained(base(four_bit=config["load_in_4bit"]), folder)
        model = adapted.get_base_model()
    elif (experts := folder / "experts.safetensors").exists():
        model, tensors = base(), load_file(experts)
        for name in {name.rpartition(".routed.")[0] for name in tensors}:
            layer, keys = model.get_submodule(name), ("A", "B", "router")
            weights = [tensors[f"{name}.routed.lora_{k}"].to(layer.weight.device) for k in keys]
            layer.register_forward_hook(partial(_with_experts, weights))
    else:
        model = load(folder)
    # The gate judged plain decoding, so none of the publisher's penalties may apply here.
    model.generation_config = GenerationConfig()
    return model.eval()


def _with_experts(weights: list[torch.Tensor], _: Any, inputs: Any, output: Any) -> Any:
    """Add the routed experts' update to a layer's output, as a forward hook."""
    (down, up, router), states = weights, inputs[0].float()
    routes = (states @ router.T).softmax(-1).repeat_interleave(len(down) // len(router), -1)
    return output + (2 * (states @ down.T * routes) @ up.T).to(output.dtype)
