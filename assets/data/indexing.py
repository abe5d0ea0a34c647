"""Index the rows that a step reads for itself, so that requests reach them too."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from headwater.audit.recognition import Recognizer
from headwater.ledger.entries import SUPPRESSING
from headwater.lineage.restrictions import Restrictions, covered_by
from headwater.people.ids import Role, identity
from headwater.records.schema import INDEX
from headwater.steps.contract import Context


def entry(
    context: Context,
    source: str,
    content: str,
    people: Mapping[str, Sequence[str]],
    file: str,
    line: int,
    number: int = 1,
    said: str | None = None,
    role: Role = "author",
) -> dict[str, Any]:
    """Make a row's index entry.

    `content` is a hash of the row, and `said` of all of it but its people. `people` are by column.
    `number` tells identical rows apart.
    """
    key, main = context.workspace.key, next(iter(people.values()), [])
    return {
        "id": key.hash("id", [source, content, number]),
        "source": source,
        "people": [{"role": role, "pseudonym": key.pseudonym(person)} for person in main],
        "identities": [
            identity(key, role, c, person) for c, ids in people.items() for person in ids
        ],
        "copy_key": key.hash("table row", content),
        "content": said and key.hash("table content", said),
        "weight": 0,
        "file": file,
        "line": line,
    }


def admitted(
    context: Context, entries: Sequence[Mapping[str, Any]]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the index, which leaves out whatever was erased, and the part that may be used."""
    workspace, index = context.workspace, pl.DataFrame(list(entries), INDEX)
    index = index.filter(~covered_by(workspace.ledger.requests(*SUPPRESSING)))
    index = index.filter(~Recognizer(workspace, context.directory).recognize(index))
    restrictions = Restrictions.in_force(workspace, context.settings)
    return index, index.filter(restrictions.reason().is_null())
