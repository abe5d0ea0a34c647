"""The registered reward model: a `prompt` and a `response` in, a score out."""

import math
from typing import Any

import pandas as pd
import torch
from mlflow.pyfunc import PythonModel
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from .encoders import pooled


def prompts_and_responses(table: pd.DataFrame) -> list[tuple[str, str]]:
    # MLflow hands over a dictionary of lists as one row, with a list in each cell.
    if lists := [name for name, cell in table.iloc[0].items() if pd.api.types.is_list_like(cell)]:
        table = table.explode(lists)
    return [(row.prompt.strip(), row.response.strip()) for row in table.itertuples()]


class RewardModel(PythonModel):  # type: ignore[misc]
    _skip_type_hint_validation = True

    def load_context(self, context: Any) -> None:
        config = context.model_config
        origin = {"revision": config.get("revision"), "trust_remote_code": False}
        self.tokenizer = AutoTokenizer.from_pretrained(config["base"], **origin)
        encoder = AutoModel.from_pretrained(config["base"], dtype=torch.float32, **origin)
        self.encoder = encoder.eval()
        positions = getattr(self.encoder.config, "max_position_embeddings", config["max_tokens"])
        self.max_tokens = min(config["max_tokens"], positions)
        self.pooling = config.get("pooling", "mean")
        self.tensors = load_file(f"{context.artifacts['checkpoint']}/reward.safetensors")

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> list[float]:
        weights = self._weights((params or {}).get("annotator"))
        return [self._score(*texts, weights) for texts in prompts_and_responses(model_input)]

    def _weights(self, annotator: str | None) -> torch.Tensor:
        """Return an annotator's weights, or the shared ones for an unknown annotator."""
        if (slopes := self.tensors.get(f"annotator.{annotator}")) is None:
            return self.tensors["weights"]
        offsets = torch.nn.functional.pad(slopes @ self.tensors["directions"], (0, 2))
        return self.tensors["weights"] + offsets

    @torch.inference_mode()
    def _score(self, prompt: str, response: str, weights: torch.Tensor) -> float:
        reply = self._embed(response)
        others = torch.tensor([math.log1p(len(response)), reply @ self._embed(prompt)])
        return float(torch.cat([reply, others]) @ weights)

    def _embed(self, text: str) -> torch.Tensor:
        ids = self.tokenizer(text, truncation=True, max_length=self.max_tokens).input_ids
        states = self.encoder(torch.tensor([ids or [self.tokenizer.pad_token_id or 0]]))
        return pooled(states.last_hidden_state[0], self.pooling)
