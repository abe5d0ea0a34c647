"""Read a file of privacy requests. One bad row refuses the whole file, so that none is missed."""

from datetime import date
from itertools import islice
from pathlib import Path

from headwater.audit.requests import TARGETS, Drafts, with_reference
from headwater.curation.intake.formats.detection import read_rows
from headwater.curation.intake.rows import Fields, UnreadableError, identifiers, is_blank
from headwater.errors import InputError
from headwater.ledger.entries import Action, Request, Target
from headwater.steps.contract import Context

MAX_REQUESTS = 1_000
_REFERENCE = ("reference", "ticket")
_SHAPE = (
    "Each row has one of subject, row, mention and source, and may have received and reference."
)


def read_requests(
    context: Context, path: Path, action: Action, received: date | None, reference: str | None
) -> list[Request]:
    """Draft a request for each row. `received` and `reference` are for rows that lack theirs."""
    reader = read_rows(path, path.name, lambda names: not set(TARGETS).isdisjoint(names))
    rows = list(islice(reader, MAX_REQUESTS + 1))
    if len(rows) > MAX_REQUESTS:
        raise InputError(f"{path.name} has over {MAX_REQUESTS:,} requests. Split the file.")
    if not rows:
        raise InputError(f"{path.name} holds no requests. {_SHAPE}")
    parsed = []
    for line, row in rows:
        try:
            if isinstance(row, UnreadableError):
                raise row
            references = (value for name in _REFERENCE for value in identifiers(row.get(name)))
            parsed.append((line, *_parse_row(row, received), next(references, reference)))
        except UnreadableError as problem:
            message = f"{path.name}, line {line} is unreadable ({problem}). {_SHAPE}"
            raise InputError(message) from None
        except InputError as error:
            raise InputError(f"{path.name}, line {line}: {error}") from None
    drafts = Drafts(context, [named for _, named, _, _ in parsed])
    requests, problems = [], []
    for line, named, day, ticket in parsed:
        try:
            requests.append(with_reference(drafts.draft(*named, action, day), ticket))
        except InputError as error:
            problems.append(f"{path.name}, line {line}: {error}")
    if problems:
        raise InputError("\n".join([*problems, "Nothing was erased, and no request was recorded."]))
    distinct: dict[object, Request] = {}
    for request in requests:  # each hold stands by itself, so that each can be lifted
        case = request.reference if action == "hold" else None
        distinct.setdefault((request.target, *request.keys, *(request.scopes or ()), case), request)
    return drafts.complete(list(distinct.values()))


def _parse_row(row: Fields, received: date | None) -> tuple[tuple[Target, str], date | None]:
    named = [(target, value) for target in TARGETS for value in identifiers(row.get(target))]
    if len(named) != 1:
        raise InputError(f"it names {len(named)} things to erase. {_SHAPE}")
    if not is_blank(day := row.get("received")):
        try:
            received = date.fromisoformat(str(day).strip()[:10])
        except ValueError:
            raise InputError("received is not a date. Write it as YYYY-MM-DD.") from None
    return named[0], received
