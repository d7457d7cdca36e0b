"""Bands, the warning against extrapolation, and the experiment that narrows the constants."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import jaxsr
from jaxsr.cli import main

SAVED = Path(__file__).parents[1] / "result" / "saved"


@pytest.fixture(scope="module")
def line():
    x = np.linspace(1, 5, 10)
    y = 1 + 2 * x + 0.1 * np.random.default_rng(0).normal(size=10)
    return x, y, jaxsr.discover({"x": x}, y, formula="a + b*x", sigma="constant", certify=False)


@pytest.fixture(scope="module")
def decay():
    """Two runs from a known start, for which the closed form can be fitted instead."""
    t = np.tile(np.linspace(0.5, 6, 10), 2)
    y = 2 * np.exp(-0.4 * t) + 0.03 * np.random.default_rng(0).normal(size=20)
    table = {"t": t, "run": np.repeat(["a", "b"], 10), "C": y}
    keywords = {"formula": {"C": "-k*C"}, "initial": {"t": 0, "C": 2}, "sigma": "constant"}
    return table, jaxsr.discover_ode(table, "t", experiment="run", certify=False, **keywords)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("level", [0.5, 0.95])
def test_a_lines_band_is_the_textbooks(line, level, noise):
    x, y, result = line
    new = np.array([1.0, 3.3, 5.0])
    fit = np.polyfit(x, y, 1)
    variance = np.sum((np.polyval(fit, x) - y) ** 2) / 8
    leverage = 1 / 10 + (new - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
    margin = stats.t.ppf((1 + level) / 2, 8) * np.sqrt(variance * (leverage + noise))
    expected = np.polyval(fit, new) + np.outer([-1, 1], margin)
    assert np.array(result.band({"x": new}, level, noise)) == pytest.approx(expected, 1e-6)


def test_a_band_is_unbounded_only_where_a_flat_direction_matters():
    S = np.linspace(1, 2, 12)
    table = {"S": S, "T": 350 + 0 * S, "v": 3 * S + 0.01 * np.random.default_rng(0).normal(size=12)}
    result = jaxsr.discover(table, "v", formula="k*exp(-E/T)*S", certify=False)
    plain = jaxsr.discover(table, "v", formula="k*S", certify=False)
    assert np.array(result.band(table)) == pytest.approx(np.array(plain.band(table)))
    with pytest.warns(jaxsr.ExtrapolationWarning):
        assert result.band({"S": [1.5], "T": [360]}) == (-np.inf, np.inf)
    plan = result.next_experiment({"T": (300, 400)})
    assert plan.conditions["T"] in (300, 400) and plan.narrowing["E"] < 0.1


def test_several_targets_and_a_bad_level(line):
    x, y, single = line
    table = {"x": x, "y": y, "z": 3 * y}
    result = jaxsr.discover(table, ["y", "z"], formula="a + b*x", sigma="constant", certify=False)
    low, _ = result.band(table, noise=True)
    assert low == pytest.approx(np.outer(single.band(table, noise=True)[0], [1, 3]))
    with pytest.raises(jaxsr.InputError, match="level"):
        result.band(table, 95)


def test_a_file_of_the_first_release_has_a_band():
    result = jaxsr.load(SAVED / "table-v1.json")
    table = dict(zip(result.symbols, result.source.ranges, strict=True))
    low, high = result.band(table)
    assert np.all((low < result.predict(table)) & (result.predict(table) < high))


def test_only_rows_outside_the_range_are_warned_of(line, tmp_path, capsys):
    x, _, result = line
    with warnings.catch_warnings(action="error"):
        result.predict({"x": [*x, np.nan]})
        result.numpy()([[9.0]])
    with pytest.warns(jaxsr.ExtrapolationWarning, match="'x' reaches 9, .* from 1 to 5") as caught:
        result.predict({"x": [0.5, 3, 9]})
    assert [each.filename for each in caught] == [__file__]

    result.save(tmp_path / "m.json")
    arguments = ["predict", str(tmp_path / "m.json"), str(tmp_path / "t.csv"), "--band"]
    for value, lines in [(3, 0), (9, 1)]:
        (tmp_path / "t.csv").write_text(f"x\n2\n{value}\n")
        assert main(arguments) == 0
        out, err = capsys.readouterr()
        assert (out.splitlines()[0], err.count("\n")) == ("x,y,y low,y high", lines)
    first = [float(cell) for cell in out.splitlines()[1].split(",")]
    assert first[2:] == pytest.approx(np.ravel(result.band({"x": [2]})))


def test_the_next_row_of_a_known_law_has_the_most_leverage(line):
    x, _, result = line
    plan = result.next_experiment({"x": (0, 10)})
    assert (plan.conditions, plan.separations) == ({"x": 10}, [])
    before, after = (
        np.diag(np.linalg.inv(X.T @ X)) for X in (np.vander(v, 2, True) for v in (x, [*x, 10]))
    )
    assert list(plan.narrowing.values()) == pytest.approx(np.sqrt(after / before))
    assert "Measure at x = 10" in str(plan)


def closed_form(table):
    def curve(t, k):
        return 2 * np.exp(-k * t)

    (k,), ((variance,),) = optimize.curve_fit(curve, table["t"], table["C"], [0.5])
    return k, variance**0.5, np.sum((curve(table["t"], k) - table["C"]) ** 2)


def test_a_systems_band_is_that_of_its_closed_form(decay, tmp_path, capsys):
    table, result = decay
    k, std, rss = closed_form(table)
    t = np.linspace(0, 5, 6)
    run = {"t": t, "run": ["new"] * 6, "C": [2.0] + [np.nan] * 5}
    C = 2 * np.exp(-k * t)
    for noise in (False, True):
        margin = stats.t.ppf(0.975, 19) * np.sqrt((t * C * std) ** 2 + noise * rss / 19)
        with warnings.catch_warnings(action="error"):
            low, high = result.band(run, noise=noise)
        assert list(low) == list(result.simulate_table(run)) and np.array_equal(low["t"], t)
        assert (high["C"] - low["C"]) / 2 == pytest.approx(margin, rel=2e-3)
    with pytest.warns(jaxsr.ExtrapolationWarning, match="'C' reaches 5"):
        result.simulate(t, [5.0])

    result.save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("t,C\n0,5\n1,\n")
    assert main(["simulate", str(tmp_path / "m.json"), str(tmp_path / "t.csv"), "--band"]) == 0
    out, err = capsys.readouterr()
    assert (out.splitlines()[0], err.count("\n")) == ("t,C,C low,C high", 1)


def test_a_systems_profile_is_that_of_its_closed_form(decay):
    table, result = decay
    rss = closed_form(table)[2]
    for profile in (result.profile("k"), result.compacted().profile("k", table)):
        curves = 2 * np.exp(-np.outer(profile["k"], table["t"]))
        expected = (np.sum((curves - table["C"]) ** 2, axis=1) - rss) / (rss / 19)
        assert len(expected) > 10 and profile["delta"] == pytest.approx(expected, abs=0.02)


def test_the_next_run_of_a_known_system_starts_as_high_as_it_may(decay):
    plan = decay[1].next_experiment({"C": (0.5, 4)})
    assert plan.conditions == {"C": 4} and 0 < plan.narrowing["k"] < 1


def test_an_exact_fit_has_a_next_experiment_too():
    x = np.linspace(1, 3, 12)
    result = jaxsr.discover({"x": x}, 2 * x, formula="a*x + b", certify=False)
    assert result.next_experiment({"x": (0, 10)}).conditions == {"x": 10}
