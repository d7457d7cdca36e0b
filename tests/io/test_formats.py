"""Workbooks, Parquet, limits, and the formula parser under random text."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

import jaxsr
from jaxsr.io.cells import labels, numbers
from jaxsr.io.columns import as_table
from jaxsr.io.files import read_table
from jaxsr.io.formulas import parse
from jaxsr.io.timelines import timeline

FRAME = pd.DataFrame(
    {
        "conc (mM)": [0.1 + 0.2, 1 / 3, 1e-7, 4],
        "on": [True, False] * 2,
        "rate": [1, 2, None, 2.0**70],
    }
)


def same(table):
    assert list(table) == list(FRAME)
    for name, cells in table.items():
        np.testing.assert_allclose(numbers(name, cells), FRAME[name].astype(float), rtol=1e-15)


def test_a_workbook_with_notes_a_title_and_gaps_gives_the_clean_table(tmp_path):
    book = Workbook()
    book.active.append(["Notes on", "the runs"])
    sheet, (*rows, last) = (
        book.create_sheet("Runs"),
        FRAME.astype(object).where(FRAME.notna(), None).values.tolist(),
    )
    for row in (["Kinetics, March"], [], list(FRAME), *rows, [], last):
        sheet.append([None, *row])
    book.save(tmp_path / "t.XLSX")
    same(read_table(tmp_path / "t.XLSX", "Rate"))
    book.copy_worksheet(sheet)
    book.save(tmp_path / "two.xlsx")
    same(read_table(tmp_path / "two.xlsx", "rate", "runs"))
    with pytest.raises(jaxsr.InputError, match="both have 'rate'"):
        read_table(tmp_path / "two.xlsx", "rate")


def test_parquet_and_csv_keep_every_digit(tmp_path):
    FRAME.set_index("conc (mM)").to_parquet(tmp_path / "t.parquet")
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    for name in ("t.parquet", "t.csv"):
        same(table := read_table(tmp_path / name, "rate"))
        assert table["conc (mM)"].tolist() == FRAME["conc (mM)"].tolist()


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_or_missing_file_gets_one_line(name, tmp_path):
    for _ in range(2):
        with pytest.raises(jaxsr.InputError, match="cannot read"):
            read_table(tmp_path / name, "rate")
        (tmp_path / name).write_text("x,rate\n1,2\n")


def test_huge_integers_booleans_and_several_targets(tmp_path):
    rows = (f"{k * 10**25},{k % 3 == 0},{3 * k},{2 + (k % 3 == 0)}\n" for k in range(1, 20))
    (tmp_path / "t.csv").write_text("n,on,y,z\n" + "".join(rows))
    result = jaxsr.discover(tmp_path / "t.csv", ["y", "z"], operators="+ *")
    np.testing.assert_allclose(result.predict({"n": [10**27], "on": [True]}), [[300, 3]])
    assert list(result.to_dict()["equations"]) == ["y", "z"]
    assert result.certificate.status == "proved"


@pytest.mark.parametrize(("shape", "cause"), [((10**8, 2), "rows"), ((5, 10**5), "columns")])
def test_a_table_past_the_limits_is_refused_before_it_is_read(shape, cause):
    with pytest.raises(jaxsr.InputError, match=f"{cause}; the most is"):
        jaxsr.discover(np.broadcast_to(1.0, shape), "x0")


WORDS = [
    *"x k f y e 0 2 1e999 .5 1j + - * / ** ^ ( ) ( ) , = exp log tan pi if : [ ] ' \\ ² é \0".split(
        " "
    ),
    " ",
]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=20))
def test_no_text_crashes_the_formula_parser(text):
    try:
        template, used = parse(text, {"x": "x", "y": "y"}, "y")
    except jaxsr.InputError as error:
        assert "\n" not in str(error)
        return
    assert used == ["x"]
    assert template.functions or template.formula([np.ones(2)], 2).shape == (2,)


def workbook(path, rows, merged=(), hidden=None):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    if hidden:
        sheet = book.create_sheet("Old", 0)
        sheet.sheet_state = "hidden"
        book.active = 1
        for row in hidden:
            sheet.append(row)
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    old = [["S", "rate"], [1, 9]]
    path = workbook(tmp_path, [["S", "rate"], [1, 2]], hidden=old)
    assert read_table(path, "rate")["rate"].tolist() == [2]
    assert read_table(path, "rate", "old")["rate"].tolist() == [9]
    with pytest.raises(jaxsr.InputError, match="only the hidden sheet 'Old' has 'rate'"):
        read_table(workbook(tmp_path, [["S", "v"], [1, 2]], hidden=old), "rate")


def test_merged_conditions_and_replicates_give_the_long_table(tmp_path):
    rows = [[], ["T", "S", "rate", None], [None, None, 1, 2]]
    rows += [[300, 100, 1.0, 1.1], [None, 700, 2.0, 2.1], [320, 1.125, 3.0, 3.1], [None, 5, 4, 4.1]]
    rows = [[None, *row] for row in rows]
    merged = ["B2:B3", "C2:C3", "D2:E2", "B4:B5", "B6:B7"]
    table = read_table(workbook(tmp_path, rows, merged), "rate")
    assert {name: cells.tolist() for name, cells in table.items()} == {
        "T": [300] * 4 + [320] * 4,
        "S": [100, 100, 700, 700, 1.125, 1.125, 5, 5],
        "rate": [1, 1.1, 2, 2.1, 3, 3.1, 4, 4.1],
    }


@pytest.mark.parametrize(
    "times",
    [
        [dt.timedelta(hours=hours) for hours in (0, 12, 24, 30)],
        [dt.time(0), dt.time(12), dt.datetime(1900, 1, 1), dt.datetime(1900, 1, 1, 6)],
        [dt.datetime(2026, 3, 17) + dt.timedelta(hours=hours) for hours in (0, 12, 24, 30)],
    ],
)
def test_a_workbooks_times_count_in_seconds(tmp_path, times):
    path = workbook(tmp_path, [["t", "A"], ["h:mm", "mM"], *zip(times, range(4), strict=True)])
    assert (timeline(read_table(path, "t"), "t", None).t / 3600).tolist() == [0, 12, 24, 30]


def test_a_workbooks_labels_stay_as_they_are_shown(tmp_path):
    names = ["1.1", "1.10", "007", 7, "1E3", "None", 2.5]
    path = workbook(tmp_path, [["run", "y"], *([name, 1] for name in names)])
    assert labels("run", read_table(path, "y")["run"], np.arange(7))[0] == list(map(str, names))


def test_parquet_whose_index_repeats_a_column(tmp_path):
    FRAME.set_index("conc (mM)", drop=False).to_parquet(tmp_path / "t.parquet")
    table = as_table(str(tmp_path / "t.parquet"))
    same(table)
    assert not table.columns_left_out


def test_an_arrow_table_keeps_its_empty_cells():
    table = as_table(pa.table({"n": [1, None], "run": pa.array(["a", None]).dictionary_encode()}))
    np.testing.assert_equal(numbers("n", table["n"]), [1, np.nan])
    assert pd.isna(table["run"]).tolist() == [False, True]
