"""The layouts that Headwater reads. A row has the first one whose fields it has."""

from collections.abc import Collection

from headwater.curation.intake.layouts import chats, chosen_rejected, openassistant
from headwater.curation.intake.layouts.base import GroupedLayout, Layout
from headwater.curation.intake.layouts.chat_logs import CHAT_LOG
from headwater.curation.intake.layouts.comparisons import ARENA, RANKED, SIDE_BY_SIDE
from headwater.curation.intake.layouts.episodes import EPISODE
from headwater.curation.intake.rows import Fields

_IN_ORDER: list[Layout | GroupedLayout] = [
    *openassistant.LAYOUTS, ARENA, SIDE_BY_SIDE, *chosen_rejected.LAYOUTS, RANKED, EPISODE,
    *chats.CHATS, CHAT_LOG, *chats.EXCHANGES,
]  # fmt: skip
LAYOUTS = {layout.name: layout for layout in _IN_ORDER}
_READS = {layout.name: frozenset(layout.reads.split()) for layout in _IN_ORDER}
_TELLING = frozenset().union(*_READS.values())


def detect(row: Fields, mapped: Collection[str] = ()) -> Layout | GroupedLayout | None:
    """Return the first layout that fits a row, and that reads all of its `mapped` fields."""
    needed = _TELLING.intersection(mapped)
    fitting = (layout for layout in _IN_ORDER if needed <= _READS[layout.name] and layout.fits(row))
    return next(fitting, None)
