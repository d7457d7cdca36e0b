"""Runs with the noise of a laboratory: a share plus a floor, gross errors, and limits."""

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize
from scipy.stats import norm

import jaxsr
from benchmarks.noisy_runs import SETS, discover, draw
from benchmarks.systems import solve, table_of, verdict
from jaxsr.fit.shooting import Shooting
from jaxsr.io.experiments import select_runs
from jaxsr.io.formulas import parse_system
from jaxsr.models.likelihood import LeastSquares, Likelihood
from jaxsr.models.smoothing import smooth
from jaxsr.runtime.cores import on_host

T = np.array([0, 3, 6, 10, 15, 25, 40, 60.0])


def with_noise(table, states, share, floor, seed):
    rng = np.random.default_rng(seed)
    return table | {s: rng.normal(table[s], share * np.abs(table[s]) + floor) for s in states}


def decay(seed, noise=0.004):
    t = np.linspace(0, 10, 16)
    return t, 2 * np.exp(-0.8 * t) + np.random.default_rng(seed).normal(0, noise, 16)


@pytest.mark.parametrize("seed", range(3))
def test_a_saturating_rate_is_found_under_a_share_plus_a_floor(seed):
    law = {"A": "-0.1*A/(1 + 0.8*A)"}
    table = with_noise(table_of(law, [T] * 3, [0.5, 1, 2]), "A", 0.03, 0.002, seed)
    result = jaxsr.discover_ode(table, "t", experiment="run", certify=False)
    assert verdict(law, result.equations, table, ["A"])[1], result
    assert result.noise in ("mixed", "proportional")


@pytest.mark.parametrize(("name", "seed"), [("logistic", 0), ("logistic", 1), ("chain", 5)])
def test_gross_errors_at_the_ends_of_runs_are_named_and_do_not_choose_the_law(name, seed):
    case = SETS["tuning"][name]
    data = draw(case, seed, errors=True)
    result = discover(case, data.table, seed)
    assert verdict(case.law, result.equations, data.without_errors(), [*case.equations])[1], result
    assert result.to_dict()["outliers"] == sorted(row for _, row in data.bad)


def test_constant_noise_is_plain_least_squares_with_every_row():
    t, A = decay(0)
    A[5] *= 10
    keywords = {"formula": {"A": "-k*A"}, "certify": False}
    plain = jaxsr.discover_ode({"t": t, "A": A}, "t", sigma="constant", **keywords)
    scipys = least_squares(lambda p: p[0] * np.exp(-p[1] * t) - A, [2, 1], xtol=1e-14, ftol=1e-14)
    assert plain.constants["k"] == pytest.approx(scipys.x[1], rel=1e-4)
    assert plain.to_dict()["outliers"] == []

    chosen = jaxsr.discover_ode({"t": t, "A": A}, "t", **keywords)
    rest = {"t": np.delete(t, 5), "A": np.delete(A, 5)}
    without = jaxsr.discover_ode(rest, "t", sigma="constant", **keywords)
    assert chosen.to_dict()["outliers"] == [5]
    assert chosen.constants == pytest.approx(without.constants, rel=1e-5)
    assert chosen.rss == pytest.approx(without.rss, rel=1e-4)


def test_haldane_growth_converges_and_its_intervals_cover():
    truth = {"mu": 0.5, "Ks": 1, "Ki": 20, "Y": 0.45}
    growth = "mu*S/(Ks + S + S**2/Ki)*X"
    true = "0.5*S/(1 + S + S**2/20)*X"
    times = [np.linspace(0, end, 12) for end in (12, 14, 20, 32)]
    starts = [(0.1, S) for S in (3, 10, 25, 50)]
    exact = table_of({"X": true, "S": f"-{true}/0.45"}, times, starts)
    covered = []
    for seed in range(8):
        table = with_noise(exact, "XS", 0.04, 0.01, seed)
        formula = {"X": growth, "S": f"-{growth}/Y"}
        result = jaxsr.discover_ode(table, "t", experiment="run", formula=formula, certify=False)
        assert result.constants == pytest.approx(truth, rel=0.6)
        intervals = {k: c["interval"] for k, c in result.to_dict()["constants"].items()}
        covered.append([intervals[k][0] < value < intervals[k][1] for k, value in truth.items()])
    assert np.sum(covered, axis=0).min() >= 6


def test_readings_below_a_limit_are_fitted_as_censored():
    t, A = decay(1, noise=0.01)
    below = A < 0.03
    cells = np.where(below, "<0.03", A.astype(str))
    keywords = {"formula": {"A": "-k*A"}, "sigma": 0.01, "certify": False}
    result = jaxsr.discover_ode({"t": t, "A": cells}, "t", **keywords)

    def deviance(p):
        z = (np.where(below, 0.03, A) - p[0] * np.exp(-p[1] * t)) / 0.01
        return np.sum(np.where(below, -2 * norm.logcdf(z), z**2))

    tobit = minimize(deviance, [2, 0.8], method="Nelder-Mead", tol=1e-10)
    assert result.constants["k"] == pytest.approx(tobit.x[1], rel=1e-4)
    assert result.to_dict()["censored_cells"] == below.sum() > 5


def test_a_law_is_discovered_from_runs_that_end_below_a_limit():
    law = {"A": "-0.3*A"}
    table = with_noise(table_of(law, [T] * 3, [0.5, 1, 2]), "A", 0.03, 0.002, 0)
    cells = np.where(table["A"] < 0.01, "<0.01", table["A"].astype(str))
    result = jaxsr.discover_ode(table | {"A": cells}, "t", experiment="run", certify=False)
    assert verdict(law, result.equations, table, ["A"])[1], result
    assert np.abs(*result.constants.values()) == pytest.approx(0.3, rel=0.05)


def test_a_known_start_that_is_repeated_as_a_row_changes_nothing():
    t, A = decay(2)
    A[0] = 2
    keywords = {"formula": {"A": "-k*A"}, "initial": {"t": 0, "A": 2}, "certify": False}
    repeated, once = (
        jaxsr.discover_ode({"t": t[first:], "A": A[first:]}, "t", **keywords) for first in (0, 1)
    )
    assert repeated.to_dict()["constants"] == once.to_dict()["constants"]


def test_leverage_is_the_hat_matrix_of_the_fit_from_each_start():
    equations = {"A": "-0.1*A", "B": "0.1*A - 0.05*B"}
    table = table_of(equations, [T] * 2, [(1, 0.1), (2, 0.1)])
    table = with_noise(table, "AB", 0, 0.01, 0)
    dataset = select_runs(table, "t", None, (), "run", {"B": 0.1}, (), None, None).dataset
    weights = np.random.default_rng(0).uniform(50, 150, dataset.observations.count)
    states = np.column_stack([table["A"], table["B"]])
    texts = {"A": "-a*A", "B": "a*A - b*B"}
    ((_, template),), _ = parse_system(texts, {"A": "A", "B": "B"}, ["A", "B"])
    with on_host():
        shooting = Shooting(dataset, LeastSquares(dataset.observations.value, weights), states)
        formula = template.formula._replace(constants=np.array([0.1, 0.05]))
        solution = shooting.fit(formula, states, np.array([[0, 0], [1, 1]]))

    def weighted(p):
        law = {"A": f"-{p[0]}*A", "B": f"{p[0]}*A - {p[1]}*B"}
        return weights * np.vstack([solve(law, T, [start, 0.1]) for start in p[2:]]).ravel()

    at = np.append(solution.formula.constants, solution.states[[0, 8], 0])
    jacobian = np.column_stack([weighted(at + h) - weighted(at - h) for h in 1e-5 * np.eye(4)])
    hat = np.sum(np.linalg.qr(jacobian)[0] ** 2, axis=1)
    np.testing.assert_allclose(shooting.leverage(solution), hat, atol=2e-3)


def test_exact_runs_keep_the_rows_that_a_smoother_suspects():
    table = table_of({"A": "-2*A**2"}, [T] * 3, [0.5, 1, 2])
    dataset = select_runs(table, "t", None, (), "run", None, (), None, None).dataset
    assert smooth(dataset, Likelihood()).errors.outliers.any()
    result = jaxsr.discover_ode(table, "t", experiment="run", formula={"A": "-k*A**2"})
    assert result.to_dict()["outliers"] == []
    assert result.constants["k"] == pytest.approx(2, rel=1e-6)


def test_a_sample_of_long_runs_does_not_lose_a_state_that_is_seldom_measured():
    t = np.linspace(0, 10, 20_000)
    table = {"t": t, "A": np.exp(-t), "B": np.where(np.arange(20_000) % 4000, np.nan, t)}
    dataset = select_runs(table, "t", None, (), None, None, (), None, None).dataset
    assert np.sum(dataset.sample(1536, 0).observations.observable == 1) == 5


def test_a_constant_that_gross_errors_drive_to_infinity_comes_back():
    case = SETS["held-out"]["haldane"]
    data = draw(case, 107, errors=True)
    result = discover(case, data.table, 107, formula=case.equations)
    assert result.constants == pytest.approx(case.constants, rel=0.4)
    assert result.to_dict()["outliers"] == sorted(row for _, row in data.bad)
