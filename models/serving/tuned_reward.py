"""The registered fine-tuned reward model: a `prompt` and a `response` in, a score out."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from mlflow.pyfunc import PythonModel
from peft import PeftModel
from transformers import AutoTokenizer

from .encoders import context_length, encode_pairs
from .pretrained import load_weights
from .reward import exchanges


class TunedRewardModel(PythonModel):  # type: ignore[misc]
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        config, folder = context.model_config, context.artifacts["checkpoint"]
        origin = {"revision": config.get("revision"), "trust_remote_code": False}
        self.tokenizer = AutoTokenizer.from_pretrained(config["base"], **origin)
        kind, device = "AutoModelForSequenceClassification", torch.device("cpu")
        if Path(folder, "adapter_config.json").exists():
            head: dict[str, Any] = {"num_labels": 1, "ignore_mismatched_sizes": True}
            head["revision"] = origin["revision"]
            base = load_weights(kind, config["base"], device, torch.float32, **head)
            self.model = PeftModel.from_pretrained(base, folder).eval()
        else:
            self.model = load_weights(kind, folder, device, torch.float32)
        self.max_length = context_length(self.model, self.tokenizer, config.get("max_length"))

    @torch.inference_mode()
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> list[float]:
        scores = []
        for _, prompt, response in exchanges(model_input):
            ids = encode_pairs(self.tokenizer, [prompt], [response], self.max_length)
            scores.append(self.model(input_ids=torch.tensor(ids)).logits.item())
        return scores
