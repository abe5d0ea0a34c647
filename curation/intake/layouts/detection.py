"""The layouts that Headwater reads. A row has the first one whose fields it has."""

from headwater.curation.intake.layouts.base import GroupedLayout, Layout
from headwater.curation.intake.layouts.chats import (
    ALPACA,
    CHAT_LOG,
    COMPLETION,
    OPENAI_CHAT,
    PARALLEL,
    RATED_CHAT,
    SHAREGPT,
    UNPAIRED,
)
from headwater.curation.intake.layouts.chosen_rejected import HH, LLAMA_FACTORY, OPENAI, TRL
from headwater.curation.intake.layouts.comparisons import ARENA, RANKED, SIDE_BY_SIDE
from headwater.curation.intake.layouts.episodes import EPISODE
from headwater.curation.intake.layouts.label_studio import LABEL_STUDIO
from headwater.curation.intake.layouts.openassistant import MESSAGES, TREES
from headwater.curation.intake.rows import Fields

_IN_ORDER: list[Layout | GroupedLayout] = [
    LABEL_STUDIO, TREES, MESSAGES,
    ARENA, SIDE_BY_SIDE, HH, OPENAI, LLAMA_FACTORY, TRL, RANKED,
    EPISODE, PARALLEL, SHAREGPT, RATED_CHAT, OPENAI_CHAT, CHAT_LOG, ALPACA, UNPAIRED, COMPLETION,
]  # fmt: skip
LAYOUTS = {layout.name: layout for layout in _IN_ORDER}


def detect(row: Fields) -> Layout | GroupedLayout | None:
    return next((layout for layout in LAYOUTS.values() if layout.fits(row)), None)
