"""The registered reward model: a `prompt`, a `response` and any `history` in, a score out."""

import math
from typing import Any

import pandas as pd
import torch
from mlflow.pyfunc import PythonModel
from safetensors.torch import load_file
from transformers import AutoModel, AutoTokenizer

from .encoders import averaged, pooled, windows
from .style import style


def exchanges(table: pd.DataFrame) -> list[tuple[str, str, str]]:
    """Return each row's history, prompt and response."""
    # MLflow hands over a dictionary of lists as one row, with a list in each cell.
    if lists := [name for name, cell in table.iloc[0].items() if pd.api.types.is_list_like(cell)]:
        table = table.explode(lists)
    rows = table.reindex(columns=["history", "prompt", "response"]).astype(object).fillna("")
    return [(row.history, row.prompt.strip(), row.response.strip()) for row in rows.itertuples()]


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
        self.pooling, self.whole = config.get("pooling", "mean"), config.get("whole_text", False)
        self.tensors = load_file(f"{context.artifacts['checkpoint']}/reward.safetensors")

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> list[float]:
        weights = self._weights((params or {}).get("annotator"))
        return [self._score(*texts, weights) for texts in exchanges(model_input)]

    def _weights(self, annotator: str | None) -> torch.Tensor:
        """Return an annotator's weights, or the shared ones for an unknown annotator."""
        if (slopes := self.tensors.get(f"annotator.{annotator}")) is None:
            return self.tensors["weights"]
        offsets, weights = slopes @ self.tensors["directions"], self.tensors["weights"]
        return weights + torch.nn.functional.pad(offsets, (0, len(weights) - len(offsets)))

    @torch.inference_mode()
    def _score(self, history: str, prompt: str, response: str, weights: torch.Tensor) -> float:
        reply = self._embed(response)
        length, similarity = math.log1p(len(response)), reply @ self._embed(prompt)
        named = torch.tensor([length, similarity, *style(f"{history}\n{prompt}", prompt, response)])
        return float(torch.cat([reply, named])[: len(weights)] @ weights)

    def _embed(self, text: str) -> torch.Tensor:
        parts = windows(self.tokenizer, text, self.max_tokens, self.whole)
        states = (self.encoder(torch.tensor([ids])).last_hidden_state[0] for ids in parts)
        return averaged([pooled(window, self.pooling) for window in states], parts)
