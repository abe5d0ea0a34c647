"""The table `[data_map]` of headwater.toml."""

from typing import Annotated, Literal

from pydantic import Field

from headwater.settings.methods import MethodSettings


class DataMapSettings(MethodSettings):
    """With this table, Headwater draws a t-SNE map of `relabelled`, and tests the picture."""

    of: Literal["prompts", "replies"] = "prompts"
    """The texts to draw: opening prompts, or preferred replies."""
    groups: Literal["seen", "source", "segment", "kind", "split"] = "seen"
    """What to colour the points by. `seen` uses the clusters that the map itself shows."""
    points: Annotated[int, Field(ge=10, le=3000)] = 600
    """The most texts to draw. They are sampled by a hash of their content and `seed`."""
    perplexity: Annotated[float, Field(ge=2)] = 30.0
    """t-SNE's perplexity: roughly the neighbours that a point keeps. Lowered for few points."""
    encoder: str | None = None
    """A Hugging Face model to embed the texts. Unset: `reward_model.encoder`."""
