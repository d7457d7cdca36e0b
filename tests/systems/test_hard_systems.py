"""Trajectories of the kinds that have tripped other tools."""

import numpy as np
import pytest

import jaxsr
from benchmarks.systems import solve, table_of, verdict
from jaxsr.fit import trajectory


def is_exactly(result, law, table):
    return verdict(law, result.equations, table, list(result.symbols))[1]


def test_lorenz_from_runs_of_unequal_length_ignores_an_unrelated_input():
    law = {"x": "10*(y - x)", "y": "28*x - y - x*z", "z": "x*y - 8/3*z"}
    times = [0.005 * np.arange(steps) for steps in (500, 900, 1500)]
    table = table_of(law, times, [(-8, 7, 27), (1, 1, 1), (5, -3, 15)])
    table["u"] = np.random.default_rng(0).normal(size=2900)
    result = jaxsr.discover_ode(table, "t", ["x", "y", "z"], ["u"], "run")
    assert is_exactly(result, law, table), result
    assert "u" not in "".join(result.equations.values())
    assert result.mae < 1e-4


def test_many_short_runs_with_empty_cells():
    rng, law = np.random.default_rng(0), {"x": "-0.5*x", "y": "0.5*x - 0.2*y"}
    run = np.repeat(np.arange(500), rng.integers(5, 11, 500))
    t = np.concatenate([np.sort(rng.uniform(0, 8, count)) for count in np.bincount(run)])
    x0, y0 = rng.uniform(0.5, 3, (2, 500))[:, run]
    x, y = x0 * np.exp(-t / 2), (y0 + 5 / 3 * x0) * np.exp(-t / 5) - 5 / 3 * x0 * np.exp(-t / 2)
    x[rng.uniform(size=len(t)) < 0.2] = y[rng.uniform(size=len(t)) < 0.2] = np.nan
    table = {"run": run, "t": t, "x": x, "y": y}
    result = jaxsr.discover_ode(table, "t", experiment="run")
    assert is_exactly(result, law, table), result
    report = result.to_dict()
    assert len(report["runs"]) == 500
    assert report["left_out"]["rows"] == np.sum(np.isnan(x) & np.isnan(y))
    assert result.mae < 1e-6


def test_a_rational_system_is_explicit_and_simulates():
    law = {"x": "x*(1 - x/10) - x*y/(2 + x)", "y": "2*x*y/(2 + x) - y"}
    t = np.linspace(0, 40, 400)
    table = table_of(law, [t], [(1, 2.5)])
    result = jaxsr.discover_ode(table, "t", ["x", "y"])
    assert is_exactly(result, law, table), result
    np.testing.assert_allclose(result.simulate(t, [3, 1]), solve(law, t, [3, 1]), atol=1e-3)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_steps_in_an_input_are_not_smoothed_away(noise):
    t = np.arange(3000.0)
    u, x = 1.0 * (t % 1000 >= 400), np.zeros(3000)
    for k in range(2999):
        x[k + 1] = u[k] + (x[k] - u[k]) * np.exp(-0.01)
    table = {"t": t, "u": u, "x": x + noise * np.random.default_rng(0).normal(size=3000)}
    result = jaxsr.discover_ode(table, "t", ["x"], ["u"])
    assert is_exactly(result, {"x": "0.01*(u - x)"}, table), result
    np.testing.assert_allclose(result.simulate(t, [0], {"u": u})[:, 0], x, atol=1e-6 + noise / 2)


@pytest.mark.parametrize("first", [1e-5, 1e-1])
def test_robertsons_stiff_kinetics(first):
    formula = {"A": "-k1*A + k3*B*C", "B": "k1*A - k3*B*C - k2*B**2", "C": "k2*B**2"}
    truth = {"k1": 0.04, "k2": 3e7, "k3": 1e4}
    law = {
        s: e.replace("k1", "0.04").replace("k2", "3e7").replace("k3", "1e4")
        for s, e in formula.items()
    }
    t = np.append(0, np.geomspace(first, 1e5, 50))
    Y = solve(law, t, [1, 0, 0], atol=1e-16)
    result = jaxsr.discover_ode(
        {"t": t[1:], **dict(zip(law, Y[1:].T, strict=True))}, "t", formula=formula
    )
    assert result.constants == pytest.approx(truth, rel=1e-4)
    np.testing.assert_allclose(result.simulate(t, [1, 0, 0]), Y, rtol=1e-3, atol=1e-12)


def test_states_that_differ_in_scale_by_ten_decades():
    law = {"cells": "0.4*cells*food", "food": "-2e-11*cells*food"}
    table = table_of(
        law, [np.linspace(0, 10, 30)] * 2, [(1e9, 2), (5e9, 1)], noise=np.array([1e8, 0.005])
    )
    result = jaxsr.discover_ode(table, "t", experiment="run")
    assert sorted(np.abs(list(result.constants.values()))) == pytest.approx(
        [2e-11, 0.4], rel=0.02
    ), result


@pytest.mark.parametrize(
    ("table", "keywords", "cause"),
    [
        ({"t": [0], "C": [1]}, {}, "only 1 row"),
        ({"t": [], "C": []}, {}, "no rows"),
        ({"time": [0, 1, 2], "C": [1, 2, 3]}, {"time": "tme"}, "did you mean 'time'"),
        ({"t": [0, 1, 2, 0, 1], "C": [1, 2, 3, 4, 5]}, {}, "backward in data row 4.*several runs"),
        ({"t": [0, 1, 0, 2, 1], "C": range(5), "r": list("aabbb")}, {"experiment": "r"}, "run 'b'"),
        ({"t": [0, 1, 2], "C": [1, 2, 3]}, {"formula": {"D": "-k*C"}}, "no column named 'D'"),
        ({"t": [0, 1, 2], "C": [1, 2, 3]}, {"inputs": ["C"]}, "is a state"),
        ({"t": [0, 1, 2], "C": [1, 2, 3], "F": [None] * 3}, {"inputs": ["F"]}, "'F' has no value"),
        ({"t": [0, 1, 2], "C": [1, 2, 3]}, {"initial": {"t": 1, "C": 1}}, "after its first row"),
        ({"t": [0, 1, 2], "C": [1, 2, 3]}, {"sigma": [1, 0, 1]}, "data row 2"),
    ],
)
def test_bad_runs_get_one_line(table, keywords, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        jaxsr.discover_ode(table, **{"time": "t", "states": ["C"]} | keywords)


@pytest.mark.parametrize("longest", [5, 1])
def test_the_answer_is_the_best_system_that_holds_over_a_whole_run(monkeypatch, longest):
    """As in chaos, where a system that fits between the samples can blow up from its start."""
    integrate = trajectory.integrate

    def failing(formula, *arguments, **keywords):
        if formula.size > longest:
            raise jaxsr.SimulationError("cannot integrate past time 1")
        return integrate(formula, *arguments, **keywords)

    monkeypatch.setattr(trajectory, "integrate", failing)
    law = {"A": "-2*A/(1 + A)"}
    table = table_of(law, [np.linspace(0, 6, 20)] * 2, [2, 6], noise=0.01)
    result = jaxsr.discover_ode(table, "t", experiment="run", certify=False)
    assert longest - 2 <= result.law.formula.size <= longest
    assert result.mae < np.abs(table["A"] - table["A"].mean()).mean()
