import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.optimize import least_squares, linprog

from jaxsr.expressions.postfix import Formula, spell
from jaxsr.fit.initial_values import guess
from jaxsr.fit.levenberg import POLISH, SCREEN, fit
from jaxsr.models.linearisation import prepare
from jaxsr.models.objective import Bounds, Objective
from tests.support import noisy, objective_of

pytestmark = pytest.mark.usefixtures("x64")

X = np.random.default_rng(0).uniform(0.1, 5, (2, 64))
SATURATION = "c0 x0 * c1 x0 + ^-1 *"


@jax.jit
def _fit(objective, tree, start, effort):
    return fit(objective, prepare(tree, objective.reserved), start, 0, effort)


def fitted(objective, words, start, effort=POLISH):
    return _fit(objective, spell(words, 24), jnp.array(start, float), effort)


def by_scipy(residuals, start, **options):
    return least_squares(residuals, start, xtol=1e-15, ftol=1e-15, gtol=1e-15, **options).x


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-7, 1e10), (1e12, 1e-30)])
def test_the_fit_is_scipys_at_any_scale(x_unit, y_unit):
    y = noisy(2.3 * X[0] / (0.8 + X[0]), 0.1)
    expected = by_scipy(lambda c: c[0] * X[0] / (c[1] + X[0]) - y, [1, 1])
    found = fitted(objective_of(X * x_unit, y * y_unit, 2), SATURATION, [-50, 5 * x_unit])
    np.testing.assert_allclose(found.constants / np.array([y_unit, x_unit]), expected, rtol=1e-6)


def test_arrhenius_is_fitted_from_afar_within_a_screen():
    T = 300 + 20 * X
    found = fitted(
        objective_of(T, 7e10 * np.exp(-8750 / T[0]), 2), "c0 c1 x0 / exp *", [1, -300], SCREEN
    )
    np.testing.assert_allclose(found.constants, [7e10, -8750], rtol=1e-6)


def test_absolute_loss_reaches_the_linear_programs_optimum():
    y = noisy(1.5 * X[0] - 0.7 * X[1], 0.05) + 30 * (np.arange(64) % 9 == 0)
    slack = np.eye(64)
    optimum = linprog(
        [0, 0, *[1] * 128],
        A_eq=np.hstack([X.T, slack, -slack]),
        b_eq=y,
        bounds=[(None, None)] * 2 + [(0, None)] * 128,
    )
    found = fitted(objective_of(X, y, 2, absolute=True), "c0 x0 * c1 x1 * +", [1, 1])
    assert found.loss == pytest.approx(optimum.fun, rel=1e-6)
    np.testing.assert_allclose(found.constants, optimum.x[:2], rtol=1e-3)


def test_a_constant_stops_at_its_bound_and_the_others_adjust():
    y, upper = 2.3 * X[0] / (0.8 + X[0]), np.array([np.inf, 0.5])
    bounds = Bounds.none(2)._replace(upper=jnp.asarray(upper))
    expected = by_scipy(
        lambda c: c[0] * X[0] / (c[1] + X[0]) - y, [1, 0.1], bounds=(-np.inf, upper)
    )
    found = fitted(objective_of(X, y, 2, bounds=bounds), SATURATION, [1, 0.1])
    np.testing.assert_allclose(found.constants, expected, rtol=1e-6)
    assert found.constants[1] == 0.5


def test_a_fixed_constant_keeps_its_value():
    y, shape = 2.3 * X[0] / (0.8 + X[0]), X[0] / (2 + X[0])
    bounds = Bounds.none(2)._replace(free=jnp.array([True, False]))
    found = fitted(objective_of(X, y, 2, bounds=bounds), SATURATION, [1, 2])
    np.testing.assert_allclose(found.constants, [shape @ y / (shape @ shape), 2], rtol=1e-9)


def test_a_constant_is_shared_within_and_between_trees():
    def model(c):
        return np.concatenate([c[0] * X[0] / (1 + c[0] * X[0]), c[1] * np.exp(-c[0] * X[1])])

    y = noisy(model([0.6, 3.0]), 0.05)
    words = "c0 x0 * 1 c0 x0 * + / c1 -1 c0 * x1 * exp *"
    found = fitted(objective_of(X, y, 2, trees=2), words, [1, 1])
    np.testing.assert_allclose(found.constants, by_scipy(lambda c: model(c) - y, [1, 1]), rtol=1e-6)


def test_an_outer_structure_and_a_linear_map_are_fitted_through():
    matrix = np.random.default_rng(1).normal(size=(20, 64))

    def model(c):
        return matrix @ (np.exp(-c[0] * X[1]) * (c[1] * X[0] / (c[2] + X[0])) ** 2)

    y = noisy(model([0.3, 2.0, 0.8]), 0.02)
    objective = objective_of(
        X,
        y,
        3,
        outer=Partial(lambda outputs, c, X: jnp.exp(-c[0] * X[1]) * outputs**2),
        mixing=matrix[None, None],
        reserved=np.int32(1),
    )
    found = fitted(objective, "c1 x0 * c2 x0 + /", [0.1, 1, 1])
    np.testing.assert_allclose(
        found.constants, by_scipy(lambda c: model(c) - y, [0.1, 1, 1]), rtol=1e-6
    )


def test_only_the_blocks_in_use_count_and_each_row_by_its_weight():
    y, weights = noisy(2 * X[0], 0.3), np.linspace(0.1, 2, 64)
    blocks = X.reshape(2, 4, 16).swapaxes(0, 1), y.reshape(4, 16), weights.reshape(1, 4, 16)
    found = fitted(Objective(*blocks, np.int32(3), Bounds.none(1)), "c0 x0 *", [1])
    slope, loss = np.linalg.lstsq((weights * X[0])[:48, None], (weights * y)[:48])[:2]
    np.testing.assert_allclose([found.constants[0], found.loss], [slope[0], loss[0]])


def test_a_row_at_zero_does_not_spoil_a_fitted_power():
    x = X * (np.arange(64) > 0)
    found = fitted(objective_of(x, 2 * x[0] ** 0.4, 2), "c0 x0 c1 pow *", [1, 1])
    np.testing.assert_allclose(found.constants, [2, 0.4])


def test_an_infeasible_start_has_infinite_loss():
    assert fitted(objective_of(X, X[0], 2), "c0 c1 x0 * log *", [1, -1]).loss == np.inf


@pytest.mark.parametrize("words", [SATURATION, "c0 x1 * c1 x0 * exp *", "c0 1 c1 x0 ^2 * + ^-2 *"])
def test_a_guess_has_the_size_of_the_data(words):
    data, tree = X * np.array([[1e-9], [1e6]]), spell(words, 24)
    draws = np.random.default_rng(0).uniform(size=(20, 3, 24))
    guesses = jax.jit(
        jax.vmap(lambda d, t: guess(t, jnp.asarray(data), jnp.log(1e20), d, 2), (0, None))
    )
    sizes = [
        np.median(np.abs(Formula(tree, np.asarray(c))(data, 64))) for c in guesses(draws, tree)
    ]
    assert 1e19 < np.median(sizes) < 1e21
