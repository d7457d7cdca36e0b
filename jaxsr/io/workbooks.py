"""A workbook's sheet as tab-separated lines, so that its header is found as a text file's is."""

import csv
import io
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from jaxsr.errors import InputError
from jaxsr.io.names import matches

LOOK = 200  # rows, for the expected column


def sheet_text(path: Path, expected: str, sheet: str | None) -> str:
    """The named sheet, or else the only one that has the expected column."""
    try:
        book = CalamineWorkbook.from_path(path)
        names = book.sheet_names if sheet is None else matches(sheet, book.sheet_names)
        if not names:
            raise InputError(
                f"{path} has no sheet {sheet!r}; there are {', '.join(book.sheet_names)}"
            )
        tops = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(nrows=LOOK)
            for name in names
        }
        filled = [name for name, rows in tops.items() if rows] or names[:1]
        fitting = [n for n in filled if matches(expected, {str(c) for row in tops[n] for c in row})]
        if len(fitting) > 1:
            raise InputError(
                f"the sheets {fitting[0]!r} and {fitting[1]!r} both have {expected!r}; "
                "choose one with --sheet"
            )
        rows = book.get_sheet_by_name((fitting or filled)[0], load_merged_cells=False).to_python()
    except CalamineError as error:
        raise InputError(f"cannot read {path} as a workbook: {error}") from None
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()
