"""Show what minimizing replaced, by comparing stored rows before and after. Nothing is stored."""

import re
from collections import Counter
from difflib import SequenceMatcher
from os.path import commonprefix

import polars as pl

from headwater.audit import Json
from headwater.audit.matching import rows_ever_under
from headwater.curation.minimize.texts import texts_of
from headwater.ledger.entries import Build
from headwater.lineage.restrictions import Restrictions
from headwater.records.chunks import columns_of, gather
from headwater.records.schema import Row
from headwater.steps.contract import Context

_SAMPLE = 2000  # changed rows that are compared
ROWS_SHOWN = 20
_TERMS_SHOWN = 20
_WORD = re.compile(r"\s*(?:[^\W_](?:[^\s\"]*[^\W_])?|\S)")  # with the space before it
_MAX_WORDS = 2000  # of one text, since comparing takes quadratic time
_MAX_TERM = 200  # characters


def describe_replacements(context: Context, build: Build, start: int = 0) -> Json:
    """List some changed rows' texts before and after, and the terms replaced in most rows.

    Rows that an erasure or a restriction covers are left out.
    """
    workspace = context.workspace
    in_force = Restrictions.in_force(workspace, context.settings)
    withheld = rows_ever_under(workspace, in_force.requests)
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
        runs = (run for pair in differing for run in marked(*pair))
        terms.update({lost for lost, put in runs if lost != put and 0 < len(lost) <= _MAX_TERM})
        rows.append({"id": old["id"], "texts": [{"before": b, "after": a} for b, a in differing]})
    ranked = pl.DataFrame(list(terms.items()), {"term": pl.String, "rows": pl.Int64}, orient="row")
    return {
        "changed": changed.height,
        "compared": len(rows),
        "rows": rows[start : start + ROWS_SHOWN],
        "terms": ranked.sort("rows", "term", descending=[True, False])
        .head(_TERMS_SHOWN)
        .to_dicts(),
    }


def marked(before: str, after: str) -> list[tuple[str, str]]:
    """Split two texts into runs that stand for each other. An unchanged run is equal in both."""
    old, new = _WORD.findall(before), _WORD.findall(after)
    runs = []
    matcher = SequenceMatcher(None, old[:_MAX_WORDS], new[:_MAX_WORDS], autojunk=False)
    for _, i, j, k, m in matcher.get_opcodes():
        lost, put = "".join(old[i:j]), "".join(new[k:m])
        space = commonprefix([lost, put, lost[: len(lost) - len(lost.lstrip())]])
        runs += [(space, space), (lost[len(space) :], put[len(space) :])]
    runs.append(("".join(old[_MAX_WORDS:]), "".join(new[_MAX_WORDS:])))
    return [run for run in runs if any(run)]
