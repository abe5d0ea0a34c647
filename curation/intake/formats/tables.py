"""Read CSV, TSV and Excel: find the header under any title, and keep every cell as text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import date
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import IO, Any

from headwater.curation.intake import rows
from headwater.curation.intake.formats.text import read_lines
from headwater.curation.intake.formats.unpacking import DecompressionLimitError, check_unpacked_size
from headwater.curation.intake.rows import Cell, IsHeader, NumberedRow, UnreadableError
from headwater.errors import InputError

_MAX_WORKBOOK_BYTES = 2**31  # unpacked
_HEADER_WITHIN = 30  # rows
_ESCAPED_FORMULA = re.compile(r"'(?='*[=+\-@])")

Table = Iterable[tuple[int, list[str]]]  # each row's first line, and its cells


def read_delimited(
    text: IO[str], sample: str, name: str, is_header: IsHeader
) -> Iterator[NumberedRow]:
    """Read a table with the separator that gives `sample` a header, or else the most even rows.

    The sniffers of `csv` and DuckDB give up on a title above the header, or on one ragged row.
    """
    csv.field_size_limit(rows.MAX_ROW_CHARS)

    def score(delimiter: str) -> tuple[bool, int]:
        head: list[list[str]] = []
        with suppress(csv.Error):
            head += islice(csv.reader(io.StringIO(sample), delimiter=delimiter), _HEADER_WITHIN)
        widths = [len(cells) for cells in head if len(cells) > 1]
        return any(map(is_header, map(_names, head))), max(map(widths.count, widths), default=0)

    return _rows_under_header(_split(text, name, max(",;\t|", key=score)), name, is_header)


def _split(text: IO[str], name: str, delimiter: str) -> Table:
    row_lines: list[str] = []

    def lines() -> Iterator[str]:
        for line in read_lines(text, name):
            row_lines.append(line)
            yield line

    reader, number = csv.reader(lines(), delimiter=delimiter, strict=True), 1
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # Tab-separated files are often written without quoting, so a quote there is just text.
            if delimiter != "\t" or len(row_lines) > 1:
                raise InputError(
                    f"{name}, line {number} has a quotation mark that is not closed where its cell"
                    ' ends. Quote the cell, and double each mark inside it ("").'
                ) from None
            cells = row_lines[0].rstrip("\n").split("\t")
        yield number, [cell[1:] if _ESCAPED_FORMULA.match(cell) else cell for cell in cells]
        number = reader.line_num + 1
        row_lines.clear()


def read_workbook(
    path: Path, name: str, title: str | None, is_header: IsHeader
) -> Iterator[NumberedRow]:
    """Read the sheet with this title. Without a title, read the one sheet that has a header."""
    import openpyxl

    def has_header(sheet: Any) -> bool:
        return any(is_header(_names(cells)) for _, cells in islice(_cells(sheet), _HEADER_WITHIN))

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        check_unpacked_size(unpacked, path.stat().st_size)
        if unpacked > _MAX_WORKBOOK_BYTES:
            raise InputError(f"{name} unpacks to more than 2 GiB. Save it as CSV.")
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook,
        ):
            sheets = {sheet.title: sheet for sheet in workbook.worksheets}
            candidates = [title] if title else [t for t in sheets if has_header(sheets[t])]
            chosen, *others = candidates or list(sheets)[:1]
            if others or chosen not in sheets:
                titles = ", ".join(sheets)
                raise InputError(f"Set the source's sheet to the one in {name} to read: {titles}.")
            yield from _rows_under_header(_cells(sheets[chosen]), name, is_header)
    except (InputError, DecompressionLimitError):
        raise
    except Exception:  # zipfile, the XML parser and openpyxl each have errors of their own
        remedy = "Unpack it, or save it as .xlsx or CSV."
        raise InputError(f"{name} is not a readable Excel workbook. {remedy}") from None


def _cells(sheet: Any) -> Table:
    sheet.reset_dimensions()  # some writers record them wrongly
    return enumerate(([_displayed_text(cell) for cell in row] for row in sheet.iter_rows()), 1)


def _displayed_text(cell: Any) -> str:
    """Return a cell's text. A number formatted as 007 or 3.10 reads as it looks."""
    value = cell.value
    number_format = cell.number_format if type(value) in (int, float) else None
    if zeros := re.fullmatch(r"0+(?:\.(0+))?", number_format or ""):
        text = f"{value:0{len(zeros[0])}.{len(zeros[1] or '')}f}"
        return text if float(text) == value else str(value)
    return "" if value is None else value.isoformat() if isinstance(value, date) else str(value)


def _names(cells: list[str]) -> list[str]:
    return [rows.fold(cell) if len(cell) <= 200 else "" for cell in cells]


def _rows_under_header(table: Table, name: str, is_header: IsHeader) -> Iterator[NumberedRow]:
    """Yield the rows after the header, or after the widest row if no header is recognized."""
    # A table pasted from a chat may still stand between Markdown's fences.
    non_empty = ((n, cells) for n, cells in table if "".join(cells).strip() not in ("", "```"))
    if not (head := list(islice(non_empty, _HEADER_WITHIN))):
        return
    widest = max(range(len(head)), key=lambda i: sum(map(bool, head[i][1])))
    start = next((i for i, (_, cells) in enumerate(head) if is_header(_names(cells))), widest)
    header = _names(head[start][1])
    if len(set(filter(None, header))) < len(list(filter(None, header))):
        raise InputError(f"{name}, line {head[start][0]} names a column twice. Rename one of them.")
    for line, cells in chain(head[start + 1 :], non_empty):
        if any(cell.strip() for cell in cells[len(header) :]):
            yield line, UnreadableError("more_cells_than_columns")
        elif _names(cells[:1]) != header[:1] or _names(cells) != header:  # files joined end to end
            yield line, {key: cell for key, cell in zip_longest(header, map(Cell, cells)) if key}
