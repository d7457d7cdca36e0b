"""The likelihood and its fit against SciPy's, without a search."""

import numpy as np
import pytest
from scipy import optimize, stats

from jaxsr.data.dataset import Dataset
from jaxsr.data.observations import BELOW, Observations
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.fit.estimate import estimate
from jaxsr.models.algebraic import Algebraic
from jaxsr.models.likelihood import Likelihood

SATURATION = Formula(spell("c0 x0 * c1 x0 + /"), np.array([2.0, 1.0]))
DECAY = Formula(spell("c0 c1 x0 * exp *"), np.array([1.0, -0.5]))


def fit(formula, x, y, likelihood=Likelihood(), censored=None):  # noqa: B008
    dataset = Dataset(x[None], Observations.of_cells(y, censored=censored))
    model = Algebraic(dataset, np.tile([[-np.inf], [np.inf]], len(formula.constants)))
    with np.errstate(all="ignore"):
        return estimate(model, likelihood, model.at(formula))


def saturation(seed, rows=24):
    x = np.geomspace(0.1, 10, rows)
    return x, 2 * x / (1 + x) + np.random.default_rng(seed).normal(0, 0.02, rows)


@pytest.mark.parametrize(
    ("share", "floor", "kind"),
    [(0, 0.01, "constant"), (0.03, 0, "proportional"), (0.03, 0.002, "mixed")],
)
def test_each_kind_of_noise_is_recognised_with_its_size(share, floor, kind):
    x = np.linspace(0, 12, 2000)
    truth = np.exp(-0.5 * x)
    sigma = np.hypot(share * truth, floor)
    errors = fit(DECAY, x, truth + sigma * np.random.default_rng(0).standard_normal(len(x))).errors
    assert errors.kind == kind
    np.testing.assert_allclose(errors.deviations, sigma, rtol=0.2)


def test_columns_of_one_instrument_share_a_level_and_others_do_not():
    rng = np.random.default_rng(0)
    predicted = rng.uniform(1, 2, (100, 2))
    for levels in ([0.1, 0.1], [0.1, 0.001]):
        observations = Observations.of_cells(predicted + rng.normal(0, levels, (100, 2)))
        dataset = Dataset(np.empty((0, 100)), observations, observables=2)
        noise = Likelihood().errors(dataset, predicted.ravel()).noise
        assert (noise.level[0] == noise.level[1]) == (levels[0] == levels[1])
        np.testing.assert_allclose(noise.at(np.full(2, 1.5)), levels, rtol=0.2)


@pytest.mark.parametrize("slips", [{3: 10}, {23: 10}, {5: 0.1, 20: 10}, {11: 10, 12: 10}])
def test_gross_errors_are_set_aside_and_the_fit_is_that_of_the_other_rows(slips):
    x, y = saturation(1)
    y[[*slips]] *= [*slips.values()]
    found = fit(SATURATION, x, y)
    assert np.flatnonzero(found.errors.outliers).tolist() == [*slips]
    good = ~found.errors.outliers
    expected = optimize.curve_fit(lambda x, a, b: a * x / (b + x), x[good], y[good])[0]
    np.testing.assert_allclose(found.solution.formula.constants, expected, rtol=1e-3)


def test_clean_tables_seldom_lose_a_row():
    assert sum(fit(SATURATION, *saturation(seed)).errors.outliers.any() for seed in range(200)) < 6


def test_a_cluster_is_a_regime_and_stays_in_the_fit():
    x, y = saturation(2, rows=60)
    y[30:35] += 0.5
    assert not fit(SATURATION, x, y).errors.outliers.any()


def test_plain_least_squares_sets_nothing_aside():
    x, y = saturation(1)
    y[3] *= 10
    errors = fit(SATURATION, x, y, Likelihood("constant")).errors
    assert errors.kind == "constant" and not errors.outliers.any()


def test_censored_readings_give_the_tobit_fit():
    x = np.arange(30) / 2
    y = np.exp(-0.5 * x) + np.random.default_rng(3).normal(0, 0.02, len(x))
    below = y < 0.05
    found = fit(DECAY, x, np.where(below, 0.05, y), Likelihood("constant"), BELOW * below)
    level = found.errors.noise.level[0]

    def deviance(constants):
        predicted = constants[0] * np.exp(constants[1] * x)
        measured = stats.norm.logpdf(y, predicted, level)[~below].sum()
        return -measured - stats.norm.logcdf(0.05, predicted, level)[below].sum()

    expected = optimize.minimize(deviance, [1, -0.5], method="Nelder-Mead", tol=1e-10).x
    np.testing.assert_allclose(found.solution.formula.constants, expected, rtol=1e-3)


def test_a_fit_that_has_run_off_to_infinity_scores_worse_in_any_units():
    x, y = saturation(4, rows=12)
    for unit in (1e-6, 1e6):
        near, far = (
            fit(
                SATURATION._replace(constants=size * np.array([2 * unit, 1])),
                x,
                unit * y,
                Likelihood("constant"),
            )
            for size in (1, 1e20)
        )
        assert far.solution.formula.constants[1] > 1e10
        assert near.errors.score < far.errors.score - 20
