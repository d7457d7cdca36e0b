"""A workbook's sheet as tab-separated lines, so that its table is found as a text file's is."""

import csv
import datetime as dt
import io
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from jaxsr.errors import InputError
from jaxsr.io.layout import is_value
from jaxsr.io.names import matches

LOOK = 200  # rows, for the expected column
# A time of more than a day, in a cell formatted as a time of day, is a date just after this.
_DAY_ZERO = dt.datetime(1899, 12, 31)
_LAST_SUCH_DATE = dt.datetime(1900, 2, 28)


def sheet_text(path: Path, expected: str, sheet: str | None) -> str:
    """The named sheet, or else the only visible one that has the expected column."""
    try:
        book = CalamineWorkbook.from_path(path)
        name = _sheet_name(book, path, expected, sheet)
        # The library does not know the merged cells of OpenDocument files.
        has_merges = path.suffix.lower() != ".ods"
        chosen = book.get_sheet_by_name(name, load_merged_cells=has_merges)
        rows = [[_text(cell) for cell in row] for row in chosen.to_python()]
        if has_merges:
            _fill_merged(rows, chosen)
    except CalamineError as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def _sheet_name(book: CalamineWorkbook, path: Path, expected: str, sheet: str | None) -> str:
    names = book.sheet_names if sheet is None else matches(sheet, book.sheet_names)
    if not names:
        raise InputError(f"{path} has no sheet {sheet!r}; there are {', '.join(book.sheet_names)}")
    tops = {
        name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=LOOK)
        for name in names
    }
    hidden = {s.name for s in book.sheets_metadata if s.visible != SheetVisibleEnum.Visible}
    shown = [name for name in names if sheet is not None or name not in hidden]
    fitting = [n for n in names if matches(expected, {str(c) for row in tops[n] for c in row if c})]
    if fitting and not {*fitting} & {*shown}:
        raise InputError(
            f"only the hidden sheet {fitting[0]!r} has {expected!r}; "
            "to read it, name it with --sheet"
        )
    fitting = [name for name in fitting if name in shown]
    if len(fitting) > 1:
        raise InputError(
            f"the sheets {fitting[0]!r} and {fitting[1]!r} both have {expected!r}; "
            "choose one with --sheet"
        )
    return (fitting or [name for name in shown if tops[name]] or shown or names)[0]


def _fill_merged(rows: list[list[str]], sheet: CalamineSheet) -> None:
    """Repeat a cell that is merged down several rows of data in each of them."""
    top, left = sheet.start or (0, 0)
    for (first, column), (last, _) in sheet.merged_cell_ranges:
        merged = rows[first - top : last - top + 1] if first >= top else []
        place = column - left
        # A header's cells are merged down too, but their first line has no numbers.
        if merged and 0 <= place < len(merged[0]) and any(map(is_value, filter(None, merged[0]))):
            for row in merged[1:]:
                row[place] = merged[0][place]


def _text(cell: object) -> str:
    """A cell as it is shown, with all its digits."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if type(cell) is dt.date and cell <= _LAST_SUCH_DATE.date():
        cell = dt.datetime.combine(cell, dt.time())
    if isinstance(cell, dt.datetime) and _DAY_ZERO <= cell <= _LAST_SUCH_DATE:
        cell = cell - _DAY_ZERO
    return str(cell)
