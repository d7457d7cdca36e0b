import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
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
        pa.table(TABLE),
        pa.record_batch(TABLE),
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


COUNT = np.arange(1, 15)
SORTED = {"S": np.geomspace(0.1, 20, 14), "y": np.sin(COUNT)}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((n, COUNT) for n in ["No", "S. No.", "#", "i", "Lfd. Nr.", "sampleID", "Muestra", "N°"]),
        ("Unnamed: 0", COUNT - 1),
        ("Sample", COUNT + 100),
        ("run", np.random.default_rng(0).permutation(20)[:14]),
        ("Exp", (COUNT + 1) // 2),
    ],
)
def test_a_column_that_counts_rows_is_used_only_on_request(name, values):
    table = {name: values} | SORTED
    chosen = select(table, "y", None, None)
    assert list(chosen.symbols) == ["S"]
    assert chosen.columns_left_out == {name: "counts rows"}
    assert chosen.counters[name].tolist() == values.tolist()
    assert list(select(table, "y", [name, "S"], None).symbols) == [name, "S"]
    assert list(select({name: values, "y": SORTED["y"]}, "y", None, None).symbols) == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((n, COUNT) for n in ["t", "n", "x1", "nC", "Time", "days", "Carbon number", "pH"]),
        *((n, COUNT) for n in ["No. of plates", "NO (ppm)", "Depth", "Hub [mm]"]),
        ("NO", 10 * COUNT),
        ("test", COUNT % 2),
        ("batch", COUNT % 3),
        ("Kette", COUNT + 4),
    ],
)
def test_a_real_variable_of_whole_numbers_is_kept(name, values):
    assert list(select({name: values} | SORTED, "y", None, None).symbols) == [name, "S"]


def test_a_target_may_be_a_limit_or_undetected():
    table = {"x": range(7), "y": ["<0.02", "<LOD", "BDL", 0.5, "n.d.", ">= 5", 1.5]}
    chosen = select(table, "y", None, None)
    assert chosen.rows.tolist() == [0, 3, 5, 6]
    assert chosen.y.tolist() == [0.02, 0.5, 5, 1.5]
    assert chosen.censored.tolist() == [-1, 0, 1, 0]
    assert chosen.empty_cells == {"y": 3}
    with pytest.raises(InputError, match="only a target or a state"):
        select(table, "x", None, None)


def test_percentages_are_fractions_unless_the_header_has_the_sign():
    cells = ["2.6%", "10 %", "0", "<1%"]
    chosen = select(TABLE | {"y": cells}, "y", None, None)
    assert chosen.y.tolist() == [0.026, 0.1, 0, 0.01]
    assert "fractions" in chosen.notes[0]
    assert select(TABLE | {"X (%)": cells}, "X", None, None).y.tolist() == [2.6, 10, 0, 1]
    with pytest.raises(InputError, match="'7' in data row 3 has no %"):
        select(TABLE | {"y": ["2.6%", "10%", "7", "1%"]}, "y", None, None)


def test_a_frames_named_index_is_listed():
    chosen = select(pd.DataFrame(TABLE).set_index("a"), "y", None, None)
    assert chosen.columns_left_out == {"a": "the frame's index"}
