"""Carry requests over when sources are renamed, or declared to name the same people."""

from headwater.audit.matching import rows_ever_under
from headwater.audit.requests import amend
from headwater.audit.subjects import Subjects
from headwater.errors import InputError
from headwater.ledger.entries import SUPPRESSING, Request
from headwater.lineage.restrictions import covered_by, cutoffs
from headwater.steps.contract import Context


def follow_sources(context: Context) -> None:
    """Extend each request to the sources' current names. Refuse if that would erase more rows."""
    ledger = context.workspace.ledger
    if not (requests := ledger.requests("open", *SUPPRESSING)):
        return
    subjects, directory = Subjects(context), context.directory
    erased = [request for request in requests if request.state in SUPPRESSING]
    for request in requests:
        keys = list(request.keys)
        if request.target == "source":
            keys += [name for old in request.keys for name in directory.former_names(old)]
        elif request.target == "expired":
            days = cutoffs(request).items()
            keys += [f"{name}:{day}" for old, day in days for name in directory.former_names(old)]
        wider = subjects.widened(request).model_copy(update={"keys": list(dict.fromkeys(keys))})
        if wider == request:
            continue
        if request.state in SUPPRESSING:
            _refuse_wider_erasure(context, request, wider, erased)
        if ledger.latest(Request, request.id) == request:  # unless it was cancelled meanwhile
            amend(context, [wider])


def _refuse_wider_erasure(
    context: Context, request: Request, wider: Request, erased: list[Request]
) -> None:
    if request.target == "source":
        if renamed := (set(wider.keys) - set(request.keys)) & set(context.settings.sources):
            raise InputError(
                f"The source {min(renamed)} has the path or the files of {request.keys[0]}, which"
                " was erased. Remove it from the settings. New data needs a path of its own."
            )
    elif (more := rows_ever_under(context.workspace, [wider]).filter(~covered_by(erased))).height:
        raise InputError(
            f"Under the current settings, {more.height:,} stored rows of {more['source'][0]} belong"
            f" to somebody who was erased. `headwater erase --request {request.id}` erases them"
            " too. If they are another person's, correct namespace or annotators_are_authors."
        )
