"""Inputs of the kinds that have tripped other tools."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxsr
from tests.support import is_exactly, noisy, uniform, values


def check_exports(result, table):
    predicted = result.predict(table)
    columns = {symbol: np.asarray(table[name]) for name, symbol in result.symbols.items()}
    assert np.isfinite(predicted).all()
    for text in (result.to_dict()["equations"][result.target], str(result.sympy())):
        np.testing.assert_allclose(values(text, columns), predicted, rtol=1e-7, atol=1e-9)
    assert result.latex()


@pytest.mark.parametrize(
    "name", ["N", "exec", "lambda", "flow rate", "temp_%", "C_A (mol/L)", "µ", "cos"]
)
def test_any_column_name_gives_the_same_law(name):
    a, b = np.random.default_rng(0).normal(0, 2, (2, 100))
    table = pd.DataFrame({name: a, "b": b, "y": a**2 + 2 * np.cos(b) - 2})
    result = jaxsr.discover(table, "y")
    assert is_exactly(result, f"{result.symbols[name]}**2 + 2*cos(b) - 2", table)
    np.testing.assert_allclose(result.predict(table), table["y"], atol=1e-9)
    check_exports(result, table)


@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
@pytest.mark.parametrize("x", [np.linspace(0, 1, 10), uniform(10, x=(0, 1))["x"]])
def test_a_line_is_found_at_any_scale(x, scale):
    result = jaxsr.discover({"x": x}, scale * (0.02 * x + 0.01))
    assert result.front[-1].size == 5
    np.testing.assert_allclose(sorted(result.constants.values()), [0.01 * scale, 0.02 * scale])


@pytest.mark.parametrize("level", [0, 1])
def test_a_constant_target_is_that_constant(level):
    X = np.random.default_rng(0).normal(size=(50, 5))
    result = jaxsr.discover(X, np.full(50, level))
    assert repr(result) == f"y = {level}"
    assert result.predict(X).tolist() == [level] * 50


def test_pure_noise_is_a_constant():
    rng = np.random.default_rng(0)
    result = jaxsr.discover(rng.normal(size=(200, 5)), 3 + rng.normal(size=200))
    assert float(result.equation) == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("x", [np.linspace(0, 20, 200), uniform(200, x=(0, 20))["x"]])
def test_a_damped_sine_has_no_extra_term(x):
    result = jaxsr.discover({"x": x}, np.sin(x) * np.exp(-x / 5))
    assert repr(result) == "y = exp(-0.2·x)·sin(x)"
    assert result.constants["c1"] == pytest.approx(-0.2, rel=1e-10)


def test_a_square_has_the_exponent_two():
    x = np.random.default_rng(0).normal(0, 8, 1000)
    assert jaxsr.discover({"x": x}, x**2).equation == "x**2"


def test_a_law_out_of_reach_gives_a_finite_formula():
    table = uniform(1000, x=(-5, 5))
    check_exports(jaxsr.discover(table, np.cbrt(table["x"]), max_evaluations=4000), table)


def test_two_processes_print_the_same_json(tmp_path):
    y = [0, 0.02, 0.06, 0.17, 0.38, 0.62, 0.82, 0.92, 0.96, 0.98]
    pd.DataFrame({"t": range(10), "y": y}).to_csv(tmp_path / "s.csv", index=False)
    command = [
        sys.executable,
        "-m",
        "jaxsr",
        "fit",
        tmp_path / "s.csv",
        "--target",
        "y",
        "--json",
        "--certify",
        "300",
    ]
    first, second = (subprocess.run(command, capture_output=True, check=True).stdout for _ in "12")
    assert b'"equations"' in first
    assert first == second


def test_useless_columns_and_repeated_rows_change_nothing():
    table = pd.DataFrame(uniform(60, S=(0.1, 10)))
    table["rate"] = noisy(2.3 * table["S"] / (0.8 + table["S"]))
    clean = jaxsr.discover(table, "rate")
    table = table.assign(T=298.15, again=table["S"], sample=[f"s{i}" for i in range(60)])
    result = jaxsr.discover(pd.concat([table] * 4), "rate")
    assert is_exactly(result, "2.3*S/(0.8 + S)", table)
    assert repr(result) == repr(clean)
    assert set(result.to_dict()["left_out"]["columns"]) == {"T", "again", "sample"}


def test_rows_without_a_finite_target_are_left_out_and_counted():
    table = uniform(80, x=(1, 5))
    y = 3 / table["x"]
    y[[3, 10, 40]] = np.nan, np.inf, -np.inf
    result = jaxsr.discover(table, y)
    assert repr(result) == "y = 3 / x"
    assert result.to_dict()["left_out"]["rows"] == 3


@pytest.mark.parametrize(
    ("rows", "target", "cause"),
    [(1, "rate", "only 1 row"), (0, "rate", "no rows"), (9, "rtae", "did you mean 'rate'")],
)
def test_too_little_data_or_a_misspelt_column_gets_one_line(rows, target, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        jaxsr.discover(uniform(rows, conc=(0, 1), rate=(0, 1)), target)


def test_proportional_noise_over_many_decades():
    table = uniform(300, a=(0, 20), b=(1, 9))
    law = 5 * np.exp(1.5 * table["a"]) * table["b"] ** 0.7
    result = jaxsr.discover(table, law * (1 + 0.1 * np.random.default_rng(1).normal(size=300)))
    assert result.noise == "proportional"
    assert is_exactly(result, "5*exp(1.5*a)*b**0.7", table)
    np.testing.assert_allclose(result.predict(table), law, rtol=0.04)


@pytest.mark.parametrize("written", ["{:.2f}", "{:.3g}"])
def test_a_rounded_table_gets_no_junk_terms(written):
    x = np.arange(1, 121) / 12
    y = [float(written.format(value)) for value in 23 * x / (0.8 + x)]
    assert is_exactly(jaxsr.discover({"x": x}, y), "23*x/(0.8 + x)", {"x": x})


def test_a_feed_written_where_it_changes_and_a_dated_start_give_the_true_constant(tmp_path):
    """A stirred tank, whose first sample comes ten minutes after its known start."""
    feeds = np.repeat([1, 4, 0.5, 2], 10) / 3600
    k = 0.8 / 3600
    start = pd.Timestamp("2026-03-17 23:00")
    lines, C = ["t;F;C"], 0.1
    for row, feed in enumerate(feeds):
        before = feeds[max(row - 1, 0)]
        steady = 2 * before / (before + k)
        C = steady + (C - steady) * np.exp(-(before + k) * 600)
        date = start + pd.Timedelta(minutes=10 * (row + 1))
        lines.append(f"{date:%d.%m.%Y %H:%M};{feed if row % 10 == 0 else ''};{C}")
    (tmp_path / "tank.csv").write_text("\n".join(lines))
    result = jaxsr.discover_ode(
        tmp_path / "tank.csv",
        "t",
        inputs=["F"],
        formula={"C": "F*(2 - C) - k*C"},
        initial={"t": start.isoformat(), "C": 0.1},
        certify=False,
    )
    assert result.constants["k"] == pytest.approx(k, rel=1e-4)
