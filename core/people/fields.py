"""The fields of a source that name its people."""

import re
import zlib

from headwater.people.ids import Role

FIELD_SETTINGS: dict[Role, str] = {"author": "subject_field", "annotator": "annotator_field"}

# Where none is declared, the first of these that a row has gives its `people`, and so its id.
USUAL_FIELDS: dict[Role, tuple[str, ...]] = {
    "author": ("user_id", "userid", "author_id", "customer_id", "uid", "worker_id", "workerid"),
    "annotator": (
        "annotator_id", "annotator", "judge", "rater_id", "rater", "labeler", "labeller", "worker",
    ),
}  # fmt: skip


def field_name(path: str) -> str:
    """Return one spelling for a dotted path: `Meta.User ID` is `meta.user_id`."""
    return re.sub(r"_?\._?", ".", re.sub(r"(?:[^\w.]|_)+", "_", path.casefold())).strip("_")


def column_code(name: str) -> int:
    """Hash a column's name to 16 bits: enough to tell if a file had it, too few to give it away."""
    return zlib.crc32(name.encode(errors="replace")) % 2**16
