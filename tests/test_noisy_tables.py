"""Tables as laboratories have them: mixed noise, gross errors, detection limits and drifts."""

import numpy as np
import pytest
from scipy import optimize

import jaxsr
from tests.support import is_exactly

LAW = "2*x/(1 + x)"


def saturation(seed=0, rows=24):
    x = np.geomspace(0.1, 10, rows)
    return {"x": x, "y": 2 * x / (1 + x) + np.random.default_rng(seed).normal(0, 0.02, rows)}


@pytest.mark.parametrize("row", [0, 13, 23])
def test_a_slipped_decimal_point_is_named_and_does_not_choose_the_law(row):
    table = saturation(row)
    table["y"][row] *= 10
    result = jaxsr.discover(table, "y")
    assert is_exactly(result, LAW, table)
    assert result.to_dict()["outliers"] == [row]
    assert result.noise == "constant" and result.rss < 24 * 0.04**2
    assert f"{table['y'][row]:.6g}" in str(result)


def test_an_outlier_is_named_by_its_position_in_the_users_table(tmp_path):
    table = saturation()
    table["y"][[2, 3]] = np.nan
    table["y"][15] *= 10
    result = jaxsr.discover(table, "y", formula="V*x/(K + x)")
    result.save(tmp_path / "law.json")
    assert jaxsr.load(tmp_path / "law.json").to_dict()["outliers"] == [15]
    assert result.certificate.status == "proved"
    assert result.certificate.loss == pytest.approx(result.rss / 21)


def test_constant_noise_is_plain_least_squares_with_every_row():
    table = saturation()
    table["y"][15] *= 3
    result = jaxsr.discover(table, "y", formula="V*x/(K + x)", sigma="constant")
    expected = optimize.curve_fit(lambda x, V, K: V * x / (K + x), table["x"], table["y"])[0]
    np.testing.assert_allclose([*result.constants.values()], expected, rtol=1e-4)
    assert result.to_dict()["outliers"] == []


@pytest.mark.parametrize("formula", [None, "a*exp(-k*t)"])
def test_readings_below_a_detection_limit_are_fitted_as_censored(formula):
    t = np.arange(20.0)
    y = 2 * np.exp(-0.4 * t) + np.random.default_rng(0).normal(0, 0.003, len(t))
    cells = [f"{value:.4f}" if value >= 0.01 else "<0.01" for value in y]
    result = jaxsr.discover({"t": t, "y": cells}, "y", formula=formula)
    assert is_exactly(result, "2*exp(-0.4*t)", {"t": t})
    np.testing.assert_allclose(result.predict({"t": t}), 2 * np.exp(-0.4 * t), rtol=0.1)
    assert result.to_dict()["censored_cells"] == cells.count("<0.01")


def test_a_reading_near_zero_gets_no_enormous_weight():
    x = np.linspace(0.1, 14, 30)
    truth = 3 * np.exp(-0.6 * x)
    y = truth + np.hypot(0.03 * truth, 0.002) * np.random.default_rng(1).standard_normal(30)
    y[-2] = 1e-7
    result = jaxsr.discover({"x": x}, y)
    assert is_exactly(result, "3*exp(-0.6*x)", {"x": x})
    assert result.noise == "mixed"


def test_a_small_signal_on_a_large_offset_is_not_taken_for_rounding():
    x = np.random.default_rng(0).uniform(0, 10, 40)
    y = 9192631770 + 0.1 * x**2 + np.random.default_rng(1).normal(0, 0.06, 40)
    result = jaxsr.discover({"x": x}, y)
    assert result.rss < 40 * 0.09**2 and result.certificate.tolerance is None


@pytest.mark.parametrize("drift", [0, 0.02])
def test_a_row_counter_enters_the_law_only_for_a_drift(drift):
    table = saturation(rows=30)
    order = np.random.default_rng(0).permutation(30)
    table = {"No": np.arange(1, 31), "x": table["x"][order], "y": table["y"][order]}
    table["y"] += drift * table["No"]
    result = jaxsr.discover(table, "y")
    assert ("No" in result.equation) == bool(drift)
    assert ("drifts" in str(result)) == bool(drift)


def test_a_target_of_zeros_is_fitted():
    x = np.linspace(1, 5, 20)
    assert jaxsr.discover({"x": x}, 0 * x, formula="a*x").constants["a"] == pytest.approx(0)
