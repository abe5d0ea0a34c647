"""Index the rows that a step reads from outside the graph, so that requests reach them too."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from headwater.audit.recognition import Recognizer
from headwater.ledger.entries import SUPPRESSING
from headwater.lineage.restrictions import Restrictions, covered_by
from headwater.people.ids import Role, identity
from headwater.records.schema import INDEX
from headwater.steps.contract import Context


def index_entry(
    context: Context,
    source: str,
    content: str,
    people: Mapping[str, Sequence[str]],
    file: str,
    line: int,
    number: int = 1,
    anonymous_content: str | None = None,
    role: Role = "author",
) -> dict[str, Any]:
    """Make a row's index entry.

    `content` is a hash of the row, and `anonymous_content` a hash of it without its people.
    `people` are ids by column. `number` tells identical rows apart.
    """
    key, primary_ids = context.workspace.key, next(iter(people.values()), [])
    return {
        "id": key.hash("id", [source, content, number]),
        "source": source,
        "people": [{"role": role, "pseudonym": key.pseudonym(person)} for person in primary_ids],
        "identities": [identity(key, role, c, person) for c in people for person in people[c]],
        "copy_key": key.hash("table row", content),
        "content": anonymous_content and key.hash("table content", anonymous_content),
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
