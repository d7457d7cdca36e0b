"""Where in a delimited text the table is: its separator, its header and its first row of data."""

import csv
import re
from collections import Counter
from itertools import zip_longest
from typing import NamedTuple

from jaxsr.io.cells import MISSING, NOT_DETECTED, PLAIN_SIGNS
from jaxsr.io.names import matches
from jaxsr.io.times import CLOCK, DATE

SEPARATORS: tuple[str, ...] = ("\t", ";", ",", "|", " ")
# A number in anyone's notation, perhaps as a limit or a percentage.
_NUMBER = re.compile(
    r"([<>≤≥]=? ?)?[-+]?(?=[.,]?\d)(\d{1,3}([.,'\u2019\s]\d{3})+|\d*)([.,]\d*)?"
    r"(e[-+]?\d+)?\s?%?",
    re.I,
)
_UNIT = re.compile(
    r"[(\[].*[)\]]|[^(\[]*[/%°].*|[muµμnkc]?([MgLlmsJWV]|mol)|sec|min|hr?|K|[hkM]?Pa|m?bar|atm|pp[mb]|-"
)


class Layout(NamedTuple):
    separator: str
    header: list[str]  # empty if there is none
    subheader: list[str]  # the line below it, if that is no data
    units: list[str]  # the line below it that gives units, if one does
    body: int  # how many lines come before the first row of data
    sample: list[list[str]]  # the first rows of data
    lines_left_out: dict[str, int]


class _Row(NamedTuple):
    cells: list[str]
    end: int  # its last line, from 1
    values: frozenset[int]  # the places of its numbers, dates and times
    names: frozenset[int]  # the places of its other cells that are not empty


class _Block(NamedTuple):
    """Lines of names, such as a title, a header and units, and the rows that follow them."""

    headings: list[_Row]
    rows: list[_Row]


def is_value(cell: str) -> bool:
    """Whether a cell is data rather than a name."""
    return bool(
        _NUMBER.fullmatch(cell.translate(PLAIN_SIGNS))
        or CLOCK.fullmatch(cell)
        or DATE.match(cell)
        or (cell[:1] in "<>" and NOT_DETECTED.fullmatch(cell))
    )


def is_empty(cell: str) -> bool:
    return cell.lower() in MISSING or bool(NOT_DETECTED.fullmatch(cell))


def split(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """The cells of each line that has any, and the number of the line."""
    spaced = [" ".join(line.split()) for line in lines] if separator == " " else lines
    reader = csv.reader(
        (f"{line}\n" for line in spaced), delimiter=separator, skipinitialspace=True
    )
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    return [(cells, end) for cells, end in rows if any(cells)]


def find_layout(lines: list[str], separators: tuple[str, ...], expected: str) -> Layout:
    """The layout in which most cells are values. An `expected` name marks the header."""
    present = [s for s in separators if s == separators[0] or any(s in line for line in lines)]
    rated = [_layout(lines, separator, expected) for separator in present]
    return max(rated, key=lambda pair: pair[0])[1]


def _layout(lines: list[str], separator: str, expected: str) -> tuple[tuple[int, ...], Layout]:
    """The layout with this separator, after a rank that is higher the likelier it is."""
    rows = [_row(cells, end, separator) for cells, end in split(lines, separator)]
    blocks = _blocks(rows, expected)
    if not blocks or (any(row.values for row in rows) and not any(b.rows for b in blocks)):
        return (), Layout(separator, [], [], [], 0, [], {})
    block = _table(blocks, expected)
    place = _header_place(block, expected)
    header = block.headings[place]
    below = block.headings[place + 1 :]
    if block.rows:
        # A line with labels and nothing else is a row whose values are missing.
        numeric = frozenset().union(*(row.values for row in block.rows))
        while below and below[-1].names and not below[-1].names & numeric:
            below.pop()
    else:
        below = []
    body = [header, *below][-1].end
    data = [row for row in rows if row.end > body]
    if data and _numbers_replicates(data[0], header):
        below.append(data.pop(0))
        body = below[-1].end
    names = _names(header, block.headings[:place], separator, expected)
    counts = {
        "above the header": sum(row.end < header.end for row in rows),
        "between the header and the data": len(below),
    }
    layout = Layout(
        separator,
        names,
        next((row.cells for row in below if not _is_comment(row)), []),
        next((row.cells for row in below if _is_units(row)), []),
        body,
        [row.cells for row in data],
        {reason: count for reason, count in counts.items() if count},
    )
    # A line split on the wrong separator can hold numbers too, but then the header does not match.
    width = _width(block.rows)
    fits = len(names) > 1 and 2 * len(names) > width and (separator != " " or len(names) <= width)
    values = sum(len(row.values) for row in data) if fits else 0
    is_named = bool(matches(expected, names))
    is_table = values > 0 or (fits and separator == "\t" and all(names))
    # Spaces also part a date from its time, so they count only if no other separator does.
    return (is_table, is_named, separator != " ", values, fits), layout


def _row(cells: list[str], end: int, separator: str) -> _Row:
    values = frozenset(place for place, cell in enumerate(cells) if cell and is_value(cell))
    filled = frozenset(place for place, cell in enumerate(cells) if not is_empty(cell))
    if cells[0].startswith("# ") or (separator == " " and cells[0].startswith("#")):
        values = frozenset()  # a comment, or a header that is written as one
    return _Row(cells, end, values, filled - values)


def _blocks(rows: list[_Row], expected: str) -> list[_Block]:
    blocks: list[_Block] = []
    for row, following in zip_longest(rows, rows[1:]):
        is_open = bool(blocks) and not blocks[-1].rows
        if not is_open and blocks and row.cells in [h.cells for h in blocks[-1].headings]:
            continue  # the header again, as in files that were joined
        if not row.values:
            # Under the header, dashes say that the columns have no units.
            is_heading = bool(row.names) or (is_open and {*row.cells} <= {"-", ""})
        elif following is None or not row.names & following.values:
            is_heading = False
        else:
            # Some names are numbers, such as wavelengths, but the others stand above values.
            has_header = bool(blocks) and len(blocks[-1].headings[-1].names) >= len(row.cells)
            mostly_names = len(row.names) > len(row.values) and not has_header
            is_likely = _has(row, expected) or (not blocks and len(row.values) > 1)
            is_heading = mostly_names or (is_likely and row.names <= following.values)
        if is_heading and not is_open:
            blocks.append(_Block([], []))
        if is_heading:
            blocks[-1].headings.append(row)
        elif blocks and row.values:
            blocks[-1].rows.append(row)
    return blocks


def _table(blocks: list[_Block], expected: str) -> _Block:
    """The first block that is evidently the table, or else the one that is most like one."""

    def is_named(block: _Block) -> bool:
        return any(_has(row, expected) for row in block.headings)

    def full_rows(block: _Block) -> int:
        """Rows of several values, which a line such as `Temperature,25` is not."""
        return sum(len(row.values) > 1 for row in block.rows)

    def is_evident(block: _Block) -> bool:
        widest = max(len(row.cells) for row in block.headings)
        return full_rows(block) >= 3 - is_named(block) and widest >= _width(block.rows)

    named = [block for block in blocks if is_named(block) and (block.rows or len(blocks) == 1)]
    if not any(map(full_rows, named)):
        named += [block for block in blocks if is_evident(block)]
    candidates = named or blocks
    best = max(candidates, key=lambda block: (full_rows(block), len(block.rows)))
    return next(filter(is_evident, candidates), best)


def _header_place(block: _Block, expected: str) -> int:
    """Which heading is the header: the last with the expected name, or the last wide one."""
    headings = block.headings
    places = range(len(headings))
    if not block.rows:
        return next((place for place in places if _has(headings[place], expected)), 0)
    width = _width(block.rows)
    spanning = [place for place in places if len(headings[place].cells) >= width] or [*places]
    if named := [place for place in spanning if _has(headings[place], expected)]:
        return named[-1]
    filled = max(len(row.values | row.names) for row in block.rows[:5])
    wide = [p for p in places if 2 * len(headings[p].names | headings[p].values) > filled]
    wide = wide or spanning
    while len(wide) > 1 and (_is_units(last := headings[wide[-1]]) or _is_comment(last)):
        wide.pop()
    return wide[-1]


def _names(header: _Row, above: list[_Row], separator: str, expected: str) -> list[str]:
    """The header's cells, as the columns' names."""
    names = [" ".join(cell.split()) for cell in header.cells]
    if separator == " ":
        words = " ".join(names).removeprefix("# ")
        if len(with_units := re.findall(r"\S+(?: [(\[][^()\[\]]*[)\]])?", words)) < len(names):
            return with_units
    if not matches(expected, names) and matches(expected, [bare := names[0].lstrip("# ")]):
        names[0] = bare
    if above and len(above[-1].names) > 1 and len(above[-1].cells) == len(names):
        # Under a line of group names, a name that spans both lines is only in the upper.
        names = [name or upper for name, upper in zip(names, above[-1].cells, strict=True)]
    return names


def _has(row: _Row, expected: str) -> bool:
    names = [cell for place, cell in enumerate(row.cells) if cell and place not in row.values]
    return bool(expected and matches(expected, [*names, row.cells[0].lstrip("# ")]))


def _width(rows: list[_Row]) -> int:
    """The usual number of cells in a row, up to its last that is not empty."""
    widths = Counter(max(row.values | row.names) + 1 for row in rows)
    return widths.most_common(1)[0][0] if rows else 0


def _is_units(row: _Row) -> bool:
    """Whether at least half of a line's words are common units."""
    units = sum(bool(_UNIT.fullmatch(row.cells[place])) for place in row.names)
    return 2 * units >= len(row.names) > 0 and not _is_comment(row)


def _is_comment(row: _Row) -> bool:
    return row.cells[0].startswith("# ")


def _numbers_replicates(row: _Row, header: _Row) -> bool:
    """Whether a row is 1, 2, 3 under a name that spans those columns, and is otherwise empty."""
    count = 0
    for place in sorted(row.values):
        name = header.cells[place] if place < len(header.cells) else ""
        continues = place - 1 in row.values and name in ("", *header.cells[place - 1 : place])
        count = count + 1 if continues else 1
        if row.cells[place] != str(count):
            return False
    return count > 1 and not row.names and not header.names <= row.values
