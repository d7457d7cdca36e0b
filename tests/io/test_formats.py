"""Workbooks, Parquet, limits, and the formula parser under random text."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

import jaxsr
from jaxsr.io.columns import numbers
from jaxsr.io.files import read_table
from jaxsr.io.formulas import parse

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
