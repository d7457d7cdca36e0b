import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxsr import InputError
from jaxsr.io.names import symbols
from jaxsr.io.selection import select

TABLE = {"a": [1.0, 2.0, 4.0, 8.0], "b": [3, 1, 4, 1], "y": [2.0, 7.0, 1.0, 8.0]}


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        pd.DataFrame(TABLE),
        pd.DataFrame(TABLE).convert_dtypes(),
        pd.DataFrame(TABLE).astype(str),
        pl.DataFrame(TABLE),
        pd.DataFrame(TABLE).to_records(index=False),
    ],
)
def test_every_kind_of_table_gives_the_same_arrays(table):
    for target in ("y", table["y"]) if hasattr(table, "columns") else ("y",):
        chosen = select(table, target, None, None)
        assert chosen.X.tolist() == [TABLE["a"], TABLE["b"]]
        assert (chosen.target, chosen.y.tolist()) == ("y", TABLE["y"])


def test_an_arrays_columns_are_numbered():
    chosen = select(np.transpose([TABLE["a"], TABLE["b"]]), TABLE["y"], None, None)
    assert (chosen.target, list(chosen.symbols)) == ("y", ["x0", "x1"])


def test_what_is_left_out_is_named_and_costs_no_rows():
    extra = {
        "note": [None, None, None, 3.0],
        "day": pd.date_range("2026-01-01", periods=4),
        "name": list("pqrs"),
        "T": [300, None, 300, 300],
        "copy": TABLE["a"],
    }
    chosen = select(pd.DataFrame(TABLE | extra), "y", None, None)
    assert chosen.rows_left_out == 0
    assert chosen.columns_left_out == {
        "note": "mostly empty",
        "day": "dates or times",
        "name": "text",
        "T": "constant",
        "copy": "same as a",
    }


def test_a_masked_cell_is_empty():
    table = TABLE | {"a": np.ma.array(TABLE["a"], mask=[0, 1, 0, 0])}
    assert select(table, "y", None, None).rows_left_out == 1


def test_a_column_of_sigmas_is_no_feature():
    chosen = select(TABLE, "y", None, "b")
    assert (list(chosen.symbols), chosen.sigma.tolist()) == (["a"], TABLE["b"])


def test_symbols_are_distinct_identifiers_and_plain_names_are_kept():
    headers = ["T (K)", "T", "S", "lambda", "flow rate (L/s)", "2x", "%", "exp", "T [C]"]
    expected = ["T_2", "T", "S", "lambda_", "flow_rate", "x2x", "x", "exp_", "T_3"]
    assert list(symbols(headers).values()) == expected


@pytest.mark.parametrize(
    ("table", "target", "options", "cause"),
    [
        (TABLE, "y", {"features": ["y"]}, "cannot be a feature"),
        (TABLE | {"s": list("pqrs")}, "y", {"features": ["s"]}, "'s' holds text"),
        (TABLE | {"s": list("pqrs")}, "s", {}, "'s' holds text"),
        (TABLE | {"c": [1, 2]}, "y", {}, "'c' has 2 rows"),
        (TABLE, [1, 2], {}, "2 values but the table has 4"),
        (TABLE, np.ones((4, 2)), {}, "one value a row"),
        ({"a": [1] * 4, "y": TABLE["y"]}, "y", {}, "no column is left.*constant"),
        (TABLE, "y", {"sigma": [1, 0, 1, 1]}, "sigma must be positive.*row 2"),
        (TABLE | {"y": [np.nan] * 4}, "y", {}, "only 0 of 4 rows"),
        (TABLE | {"a": [1, 2, 3, 1e200]}, "y", {}, "rescale"),
        (pd.DataFrame([[1, 2, 3]] * 3, columns=list("aay")), "y", {}, "two columns are named 'a'"),
        ("data.csv", "y", {}, "must be a data frame"),
    ],
)
def test_bad_input_names_its_cause(table, target, options, cause):
    with pytest.raises(InputError, match=cause):
        select(table, target, options.get("features"), options.get("sigma"))
