"""Runs in which something is used up."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxsr
from benchmarks.systems import table_of, verdict
from jaxsr.data.amounts import is_amount
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.models.amounts import singular_at_zero, with_clamped_roots
from jaxsr.models.simulation import integrate
from jaxsr.search.data import Data
from jaxsr.search.plausibility import flaws_of
from jaxsr.search.selection import has_no_pole

T = np.linspace(0, 8, 30)


def batches(rate, seed, clipped):
    """S turns into P until none is left. The last run is a blank."""
    rng, rows = np.random.default_rng(seed), []
    for run, start in enumerate([2, 5, 8, 0]):
        S = solve_ivp(lambda t, y: -rate(y.clip(0)), (0, 8), [start], t_eval=T, rtol=1e-9).y[0]
        noise = rng.normal(0, 0.1, (2, 30))
        rows.append([T, S.clip(0) + noise[0], 1 + start - S + noise[1], 0 * T + run])
    table = np.hstack(rows)
    return dict(zip(["t", "S", "P", "run"], table.clip(0) if clipped else table, strict=True))


def fitted(table, rate):
    formula = {"S": f"-{rate}", "P": rate}
    return jaxsr.discover_ode(table, "t", experiment="run", formula=formula, certify=False)


@pytest.mark.parametrize("clipped", [False, True])
@pytest.mark.parametrize(
    ("text", "rate", "truth"),
    [
        ("a*sqrt(S)", lambda S: 1.1 * S**0.5, {"a": 1.1}),
        ("a*S**b", lambda S: 0.9 * S**0.7, {"a": 0.9, "b": 0.7}),
        ("a*S**b", lambda S: 0.9 * S**1.5, {"a": 0.9, "b": 1.5}),
        ("a*S/(b + S)", lambda S: 2 * S / (0.05 + S), {"a": 2}),
    ],
)
def test_a_known_rate_is_fitted_to_runs_that_go_to_completion(text, rate, truth, clipped):
    result = fitted(batches(rate, 1, clipped), text)
    assert {name: result.constants[name] for name in truth} == pytest.approx(truth, rel=0.05)
    assert result.rss < 1.1 * 240 * 0.1**2
    assert min(run.initial[0] for run in result.dynamics.runs) >= 0


@pytest.mark.parametrize("clipped", [False, True])
def test_a_half_order_is_discovered_and_comes_to_rest_at_zero(clipped):
    table = batches(lambda S: 1.1 * S**0.5, 1, clipped)
    result, law = fitted(table, "r(S)"), {"S": "-1.1*sqrt(S)", "P": "1.1*sqrt(S)"}
    assert verdict(law, result.equations, table | {"S": abs(table["S"])}, ["S", "P"])[1], result
    (k,) = result.constants.values()
    exact = (2 - k * T / 2).clip(0) ** 2
    np.testing.assert_allclose(result.simulate(T, [4, 0])[:, 0], exact, atol=1e-6)


def test_a_conversion_reaches_one():
    x = 1 - (1 - 0.15 * T).clip(0) ** 3 + np.random.default_rng(0).normal(0, 0.01, 30)
    result = jaxsr.discover_ode({"t": T, "x": x}, "t", formula={"x": "3*k*(1 - x)**n"})
    assert result.constants == pytest.approx({"k": 0.15, "n": 2 / 3}, rel=0.06)


@pytest.mark.parametrize(("words", "start"), [("-1 x0 ^0.5 -", 1.0), ("x0 ^0.5", -1.0)])
def test_a_simulation_that_truly_leaves_the_domain_says_so(words, start):
    law = Formula(spell(words), np.zeros(0))
    with pytest.raises(jaxsr.SimulationError, match="domain"):
        integrate(law, np.ones(1), T, np.zeros((30, 0, 4)), np.zeros(1, int), np.array([[start]]))


def test_a_root_rests_at_zero_but_a_whole_power_keeps_its_negative_base():
    law = with_clamped_roots(Formula(spell("x0 ^0.5 x0 c0 pow x0 16 pow"), np.array([1.5])))
    values = [each(np.array([[-2.0, 4]]), 2).tolist() for each in law.each()]
    assert values == [[0, 2], [0, 8], [2**16, 4**16]]


def test_noise_about_zero_is_told_from_a_swing_below_it():
    noise = np.random.default_rng(0).normal(0, 0.1, 200)
    assert is_amount(np.linspace(3, -3, 200).clip(0) + noise, 0.1)
    assert not is_amount(np.linspace(3, -3, 200).clip(-0.25) + noise, 0.1)


def test_only_states_under_a_root_or_in_a_divisor_are_fragile():
    law = Formula(spell("x0 x1 ^0.5 * x3 1 x2 + / x3 ^2 x0 exp"), np.zeros(0))
    assert singular_at_zero(law, 4).tolist() == [False, True, True, False]


def test_dividing_by_an_amount_is_a_flaw_only_if_it_runs_out():
    law = Formula(spell("-1 -1 x0 / exp *"), np.zeros(0))
    assert flaws_of(law, [0], np.array([[0.01, 1, 5]])).unbounded
    assert not flaws_of(law, [0], np.array([[300.0, 350]])).unbounded


def test_a_search_down_to_zero_refuses_to_divide_by_an_amount(x64):
    X = np.random.default_rng(0).uniform(1, 2, (2, 50))
    data, none = Data(X, X[0]), np.zeros(1)
    ratio, saturating = (Formula(spell(w), none) for w in ("x0 x1 ^-1 *", "x0 1 x1 + ^-1 *"))
    assert has_no_pole(data, ratio, none)
    assert not has_no_pole(data._replace(down_to_zero=True), ratio, none)
    assert has_no_pole(data._replace(down_to_zero=True), saturating, none)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_substrate_inhibition_is_followed_along_its_curved_valley(noise):
    growth = "mu*S/(K + S + S**2/Ki)*X"
    true = "0.8*S/(1 + S + S**2/6)*X"
    starts, times = [(0.2, 12), (0.3, 4), (0.2, 20)], [np.linspace(0, 24, 25)] * 3
    table = table_of({"X": true, "S": f"-2*{true}"}, times, starts, None, 10 * noise, 1)
    formula = {"X": growth, "S": f"-{growth}/Y"}
    result = jaxsr.discover_ode(table, "t", experiment="run", formula=formula, certify=False)
    truth = {"mu": 0.8, "K": 1, "Ki": 6, "Y": 0.5}
    assert result.constants == pytest.approx(truth, rel=1e-3 + 60 * noise)


def test_the_order_of_a_conversion_is_discovered_though_noise_takes_it_past_one():
    t = np.tile(T, 2)
    x = 1 - (np.repeat([1, 0.7], 30) - 0.2 * t).clip(0) ** 2
    x += np.random.default_rng(0).normal(0, 0.005, 60)
    table = {"run": np.repeat([0, 1], 30), "t": t, "x": x}
    result = jaxsr.discover_ode(table, "t", experiment="run", certify=False)
    inside = {"x": np.linspace(0, 0.99, 50)}
    assert verdict({"x": "0.4*sqrt(1 - x)"}, result.equations, inside, ["x"])[0], result
