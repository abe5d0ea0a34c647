"""The registered policy: a `prompt` or a list of `messages` in, the assistant's reply out."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from mlflow.pyfunc import PythonModel
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer


class Policy(PythonModel):  # type: ignore[misc]
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        config = context.model_config
        origin = {"revision": config.get("revision"), "trust_remote_code": False}
        self.tokenizer = AutoTokenizer.from_pretrained(config["base"], **origin)
        self.tokenizer.chat_template = self.tokenizer.chat_template or config["plain_template"]
        device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", torch.float32)
        folder = context.artifacts["checkpoint"]
        if Path(folder, "adapter_config.json").exists():
            base = AutoModelForCausalLM.from_pretrained(config["base"], dtype=dtype, **origin)
            model = PeftModel.from_pretrained(base, folder)
        elif (experts := Path(folder, "experts.safetensors")).exists():
            model = AutoModelForCausalLM.from_pretrained(config["base"], dtype=dtype, **origin)
            tensors = load_file(experts, device)
            for name in {name.rpartition(".routed.")[0] for name in tensors}:
                weights = [tensors[f"{name}.routed.lora_{key}"] for key in ("A", "B", "router")]
                model.get_submodule(name).register_forward_hook(partial(_with_experts, weights))
        else:
            model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        self.model = model.to(device).eval()

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> list[str]:
        if "prompt" in model_input:  # MLflow hands over a list of prompts as one cell
            model_input = model_input.explode("prompt")
        return [self._reply(row, **params) for row in model_input.to_dict("records") or [{}]]

    def _reply(self, row: dict[str, Any], max_tokens: int, temperature: float) -> str:
        if isinstance(row.get("prompt"), str):
            messages = [{"role": "user", "content": row["prompt"]}]
        elif pd.api.types.is_list_like(row.get("messages")):
            messages = list(row["messages"])
        else:
            raise ValueError("Give each row a `prompt`, or a list of `messages`.")
        inputs = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        ).to(self.model.device)
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        options: dict[str, Any] = {"max_new_tokens": max_tokens, "do_sample": bool(temperature)}
        if temperature:
            options["temperature"] = temperature
        output = self.model.generate(input_ids=ids, attention_mask=mask, **options)[0]
        return str(self.tokenizer.decode(output[ids.shape[1] :], skip_special_tokens=True)).strip()


def _with_experts(weights: list[torch.Tensor], _: Any, inputs: Any, output: Any) -> Any:
    """Add the routed experts' update to a layer's output, as a forward hook."""
    (down, up, router), states = weights, inputs[0].float()
    routes = (states @ router.T).softmax(-1).repeat_interleave(len(down) // len(router), -1)
    return output + (2 * (states @ down.T * routes) @ up.T).to(output.dtype)
