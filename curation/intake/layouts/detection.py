"""The layouts that Headwater reads. A row has the first one whose fields it has."""

from headwater.curation.intake.layouts import chats, chosen_rejected, openassistant
from headwater.curation.intake.layouts.base import GroupedLayout, Layout
from headwater.curation.intake.layouts.comparisons import ARENA, RANKED, SIDE_BY_SIDE
from headwater.curation.intake.layouts.episodes import EPISODE
from headwater.curation.intake.layouts.label_studio import LABEL_STUDIO
from headwater.curation.intake.rows import Fields

_IN_ORDER: list[Layout | GroupedLayout] = [
    LABEL_STUDIO, *openassistant.LAYOUTS, ARENA, SIDE_BY_SIDE,
    *chosen_rejected.LAYOUTS, RANKED, EPISODE, *chats.LAYOUTS,
]  # fmt: skip
LAYOUTS = {layout.name: layout for layout in _IN_ORDER}


def detect(row: Fields) -> Layout | GroupedLayout | None:
    return next((layout for layout in _IN_ORDER if layout.fits(row)), None)
