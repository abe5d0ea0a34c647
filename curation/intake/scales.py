"""Tell the scale of a field's ratings from all the values that it takes."""

from collections.abc import Collection, Mapping

from headwater.curation.intake.vocabulary import THUMBS

Scale = tuple[float, float]  # the worst rating, and the best

_UNIT, _SIGNED, _STARS = (0.0, 1.0), (-1.0, 1.0), (1.0, 5.0)
_USUAL_TOPS = (1, 2, 3, 4, 5, 7, 10, 100)


def scale_of(field: str, values: Collection[float]) -> Scale | None:
    """Return the one scale that fits a field's values, or None if none does or two do."""
    seen, low, high = set(values), min(values), max(values)
    if "star" in field:
        return _STARS if low >= 1 and high <= 5 else None
    if low == -1 and seen <= {-1, 0, 1}:
        return _SIGNED
    if low >= 0 and high <= 1:  # but a lone 1 may be a like, or one star
        return _UNIT if seen != {1} or field in THUMBS or "score" in field else None
    if low < 1 or high > 5 or field in THUMBS:
        return None
    if "rating" in field:  # 1 and 2 may be a like and a dislike, and 1 to 3 a scale of its own
        return None if seen in ({1, 2}, {1, 2, 3}) else _STARS
    return _STARS if low <= 2 and high == 5 else None


def assumed_scale(field: str, known: Mapping[str, Scale]) -> Scale:
    """Return the scale that a field is read with, which all its values must later bear out."""
    low, high = known.get(field) or (_STARS if "rating" in field or "star" in field else _UNIT)
    return low, high


def likely_scales(field: str, values: Collection[float]) -> list[Scale]:
    """Suggest scales for values that could be read in several ways, the likeliest first."""
    if scale := scale_of(field, values):
        return [scale]
    low, high = min(values), max(values)
    if low < 0:
        return [(-max(-low, high), max(-low, high))]
    if high <= 1:
        return [_UNIT, _STARS]
    tops: list[float] = [top for top in _USUAL_TOPS if top >= high] or [high]
    start = 0 if low < 1 else 1
    if high <= 2:
        return [(start, 2), (2, start), (start, 5)]
    return [(start, top) for top in dict.fromkeys([*tops[:1], 5, 10]) if top >= high]
