"""The registered fine-tuned reward model: a `prompt` and a `response` in, a score out."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from mlflow.pyfunc import PythonModel
from peft import PeftModel
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from .reward import prompts_and_responses


class TunedRewardModel(PythonModel):  # type: ignore[misc]
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        config, folder = context.model_config, context.artifacts["checkpoint"]
        origin = {"revision": config.get("revision"), "trust_remote_code": False}
        self.tokenizer = AutoTokenizer.from_pretrained(config["base"], **origin)
        load = AutoModelForSequenceClassification.from_pretrained
        if Path(folder, "adapter_config.json").exists():
            head = {"num_labels": 1, "ignore_mismatched_sizes": True}
            base = load(config["base"], dtype=torch.float32, **head, **origin)
            self.model = PeftModel.from_pretrained(base, folder).eval()
        else:
            self.model = load(folder, dtype=torch.float32).eval()
        positions = getattr(self.model.config, "max_position_embeddings", config["max_length"])
        self.max_length = min(config["max_length"], positions)

    @torch.inference_mode()
    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> list[float]:
        scores = []
        for prompt, response in prompts_and_responses(model_input):
            texts = [prompt], [response]
            ids = self.tokenizer(*texts, truncation=True, max_length=self.max_length).input_ids
            scores.append(self.model(input_ids=torch.tensor(ids)).logits.item())
        return scores
