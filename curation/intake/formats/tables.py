"""CSV, TSV and Excel: find the header under any title, and keep every cell as the text it was."""

import csv
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from headwater.curation.intake.formats.json_text import read_lines
from headwater.curation.intake.formats.unpacking import DecompressionLimitError, require_credible
from headwater.curation.intake.rows import (
    MAX_ROW_CHARS,
    Cell,
    IsHeader,
    Item,
    UnreadableError,
    fold,
)
from headwater.errors import InputError

MAX_WORKBOOK_BYTES = 2**31  # unpacked
_HEADER_WITHIN = 30  # rows
_DELIMITERS = ",;\t|"
_ESCAPED_FORMULA = re.compile(r"'(?='*[=+\-@])")

Cells = Iterable[tuple[int, list[str]]]


def read_delimited(
    open_text: Callable[[], IO[str]], name: str, is_header: IsHeader
) -> Iterator[Item]:
    csv.field_size_limit(MAX_ROW_CHARS)

    def fit(delimiter: str) -> tuple[bool, int]:
        head: list[list[str]] = []
        with open_text() as text, suppress(csv.Error):
            head += islice(csv.reader(read_lines(text, name), delimiter=delimiter), _HEADER_WITHIN)
        widths = [len(cells) for cells in head if len(cells) > 1]
        return any(is_header(_names(cells)) for cells in head), max(
            map(widths.count, widths), default=0
        )

    with open_text() as text:
        yield from _rows(_split(text, name, max(_DELIMITERS, key=fit)), name, is_header)


def _split(text: IO[str], name: str, delimiter: str) -> Cells:
    record: list[str] = []  # the lines of the row being read

    def lines() -> Iterator[str]:
        for line in read_lines(text, name):
            record.append(line)
            yield line

    reader, number = csv.reader(lines(), delimiter=delimiter, strict=True), 1
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # Tab-separated files are often written without quoting, so a quote there is just text.
            if delimiter != "\t" or len(record) > 1:
                raise InputError(
                    f"{name}, line {number} has a quotation mark that is not closed where its cell"
                    ' ends. Quote the cell, and double each mark inside it ("").'
                ) from None
            cells = record[0].rstrip("\n").split("\t")
        yield number, [cell[1:] if _ESCAPED_FORMULA.match(cell) else cell for cell in cells]
        number = reader.line_num + 1
        record.clear()


def read_workbook(path: Path, name: str, sheet: str | None, is_header: IsHeader) -> Iterator[Item]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        require_credible(unpacked, path.stat().st_size)
        if unpacked > MAX_WORKBOOK_BYTES:
            raise InputError(f"{name} unpacks to more than 2 GiB. Save it as CSV.")
        with (
            path.open("rb") as file,
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
        ):
            sheets = {page.title: page for page in book.worksheets}
            page = sheets[_choose(sheets, name, sheet, is_header)]
            yield from _rows(_sheet_cells(page), name, is_header)
    except (InputError, DecompressionLimitError):
        raise
    except Exception:  # zipfile, the XML parser and openpyxl each have errors of their own
        raise InputError(
            f"{name} is not a readable Excel workbook. Unpack it, or save it as .xlsx or CSV."
        ) from None


def _choose(sheets: dict[str, Any], name: str, wanted: str | None, is_header: IsHeader) -> str:
    def has_header(page: Any) -> bool:
        return any(
            is_header(_names(cells)) for _, cells in islice(_sheet_cells(page), _HEADER_WITHIN)
        )

    fitting = (
        [wanted]
        if wanted
        else [t for t, page in sheets.items() if has_header(page)] or list(sheets)[:1]
    )
    if len(fitting) > 1 or fitting[0] not in sheets:
        raise InputError(
            f"Set the source's sheet to the one in {name} to read: {', '.join(sheets)}."
        )
    return fitting[0]


def _sheet_cells(page: Any) -> Cells:
    page.reset_dimensions()  # some writers record them wrongly
    return enumerate(([_shown(cell) for cell in row] for row in page.iter_rows()), start=1)


def _shown(cell: Any) -> str:
    """A number formatted as 007 or 3.10 reads as it looks."""
    value = cell.value
    if type(value) in (int, float) and (
        form := re.fullmatch(r"(0+)(?:\.(0+))?", cell.number_format or "")
    ):
        text = f"{value:0{len(form[0])}.{len(form[2] or '')}f}"
        return text if float(text) == value else str(value)
    return "" if value is None else value.isoformat() if isinstance(value, date) else str(value)


def _names(cells: list[str]) -> list[str]:
    return [fold(cell) if len(cell) <= 200 else "" for cell in cells]


def _rows(table: Cells, name: str, is_header: IsHeader) -> Iterator[Item]:
    # A table pasted from a chat may still stand between Markdown's fences.
    filled = ((n, cells) for n, cells in table if "".join(cells).strip() not in ("", "```"))
    head = list(islice(filled, _HEADER_WITHIN))
    if not head:
        return
    widest = max(range(len(head)), key=lambda i: sum(map(bool, head[i][1])))
    at = next((i for i, (_, cells) in enumerate(head) if is_header(_names(cells))), widest)
    header = _names(head[at][1])
    if len(set(filter(None, header))) < len(list(filter(None, header))):
        raise InputError(f"{name}, line {head[at][0]} names a column twice. Rename one of them.")
    for number, cells in chain(head[at + 1 :], filled):
        if any(cell.strip() for cell in cells[len(header) :]):
            yield number, UnreadableError("more_cells_than_columns")
        elif _names(cells[:1]) != header[:1] or _names(cells) != header:  # files joined end to end
            values = [*map(Cell, cells), *[None] * (len(header) - len(cells))]
            yield (
                number,
                {column: value for column, value in zip(header, values, strict=False) if column},
            )
