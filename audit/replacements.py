"""Show what minimizing replaced, by comparing stored rows before and after. Nothing is stored."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

import polars as pl

from headwater.audit import Json
from headwater.audit.matching import rows_ever_under
from headwater.curation.minimize.texts import texts_of
from headwater.ledger.entries import SUPPRESSING, Build
from headwater.records.chunks import columns_of, gather
from headwater.records.schema import Row
from headwater.steps.contract import Context

_SAMPLE = 2000  # changed rows that are compared
_SHOWN = 20  # rows, and terms
_WORD = re.compile(r"[^\W_](?:\S*[^\W_])?|[\W_]")
_MAX_WORDS = 4000  # of one text, since comparing takes quadratic time


def describe_replacements(context: Context, build: Build) -> Json:
    """List some changed rows' texts before and after, and the terms replaced in most rows.

    Rows that an erasure or a restriction covers are left out.
    """
    workspace = context.workspace
    withheld = rows_ever_under(workspace, workspace.ledger.requests(*SUPPRESSING))
    changed = context.table(build, "decisions").filter(action="changed")
    sample = changed.join(withheld, on="id", how="anti").select("id").sort("id").head(_SAMPLE)

    def rows_of(version: Build) -> list[Row]:
        chunks = context.chunks(version)
        return gather(chunks, columns_of(chunks, "id").join(sample, on="id")).sort("id").to_dicts()

    filtered = workspace.ledger.build(build.ancestors["filtered"])
    rows, terms = [], Counter[str]()
    for old, new in zip(rows_of(filtered), rows_of(build), strict=True):
        both = zip(texts_of(old), texts_of(new), strict=False)
        differing = list(dict.fromkeys(pair for pair in both if pair[0] != pair[1]))
        terms.update({term for before, after in differing for term in _replaced(before, after)})
        rows.append({"id": old["id"], "texts": [{"before": b, "after": a} for b, a in differing]})
    ranked = pl.DataFrame(list(terms.items()), {"term": pl.String, "rows": pl.Int64}, orient="row")
    return {
        "changed": changed.height,
        "compared": len(rows),
        "rows": rows[:_SHOWN],
        "terms": ranked.sort("rows", "term", descending=[True, False]).head(_SHOWN).to_dicts(),
    }


def _replaced(before: str, after: str) -> Iterator[str]:
    """Yield each run of words that a text has lost."""
    old, new = ([w for w in _WORD.findall(t) if not w.isspace()] for t in (before, after))
    for change, start, end, _, _ in SequenceMatcher(
        None, old[:_MAX_WORDS], new[:_MAX_WORDS], autojunk=False
    ).get_opcodes():
        if change in ("replace", "delete") and end < _MAX_WORDS:
            yield " ".join(old[start:end])
