"""The admissibility test and the score."""

import jax
import numpy as np
import pytest

from jaxsr.expressions.links import link
from jaxsr.expressions.operators import SEARCHABLE
from jaxsr.expressions.postfix import spell
from jaxsr.search.admissible import admissible
from jaxsr.search.data import Data
from jaxsr.search.misfit import misfit
from jaxsr.search.prior import cost
from jaxsr.search.problem import pose_task
from jaxsr.settings import Settings

pytestmark = pytest.mark.usefixtures("x64")

rng = np.random.default_rng(0)
FEW = np.array([[1.0, 2.0, 3.0, 6.0]])
INDEPENDENT = rng.uniform(0, 1, (2, 100))
ORDERED = np.sort(INDEPENDENT, axis=0)


def task_of(X, y=None, **options):
    return pose_task(Data(X, X[0] + 0.5 if y is None else y, **options), Settings())


def passes(X, words, *constants, **options):
    task = task_of(X, **options)
    values = np.array([*constants, 0.0, 0.0][:2])
    return bool(jax.jit(admissible)(task.domain, task.objective, spell(words, 12), values))


@pytest.mark.parametrize(
    "words",
    [
        "x0 c0 + ^-1",
        "x0 c0 + ^-2",
        "1 x0 c0 + /",
        "x0 c0 + ^2 ^-1",
        "1 x0 c0 + abs x0 * /",
        "x0 c0 + ^2 log",
        "x0 c0 + ^2 c0 pow",
    ],
)
def test_a_pole_between_rows_is_refused_and_one_outside_is_not(words):
    assert not passes(FEW, words, -4.5, operators=SEARCHABLE)
    assert passes(FEW, words, -6.5, operators=SEARCHABLE)


@pytest.mark.parametrize("words", ["x0 c0 + x0 /", "x0 c0 + ^2 1 + ^-1", "x0 c0 + ^2 c1 pow"])
def test_a_zero_that_reaches_no_divisor_is_no_pole(words):
    assert passes(FEW, words, -4.5, 0.7)


def test_a_divisor_that_dips_through_zero_between_two_rows_is_refused():
    assert not passes(FEW, "x0 c0 + ^2 c1 + ^-1", -4.5, -0.1)
    assert passes(FEW, "x0 c0 + ^2 c1 + ^-1", -4.5, 0.1)


def test_a_pole_at_zero_is_refused_however_narrow():
    assert not passes(FEW - 2.5, "x0 c0 x0 ^2 * + ^-1", -1e15)


def test_an_infinity_that_a_later_node_hides_is_refused():
    assert not passes(FEW - 1, "c0 x0 ^-1 * exp", -1)


def test_the_range_is_the_box_only_if_the_columns_are_independent():
    corner = -0.5 * (INDEPENDENT.sum(0).max() + INDEPENDENT.max(1).sum())
    assert not passes(INDEPENDENT, "x0 x1 + c0 + ^-1", corner)
    assert passes(ORDERED, "x1 x0 - ^-1")


def test_only_allowed_operators_pass():
    assert passes(FEW, "x0 ^2", operators={"*", "power"})
    assert not passes(FEW, "x0 ^-1", operators={"*", "power"})
    assert not passes(FEW, "x0 tanh")


def price(words, rows=200):
    tree = jax.device_put(spell(words, 16))
    evidence = task_of(rng.uniform(size=(1, rows))).evidence
    return float(jax.jit(cost)(evidence, tree, link(tree), np.ones(4)))


def test_the_cost_prefers_plain_laws():
    saturation = price("c0 x0 * c1 x0 + ^-1 *")
    assert saturation < price("c0 c1 x0 log * +") < price("c0 c1 x0 log exp * +")
    assert price("c0 x0 *") < price("c0 x0 ^0.5 *") < price("c0 x0 c1 pow *")
    assert price("c0 x0 * 1 x0 + ^-1 *") < saturation


def test_as_many_constants_as_rows_cost_everything():
    assert price("c0 c1 x0 * + c2 x0 ^2 * +", rows=3) == np.inf


def test_nothing_is_gained_below_the_datas_own_precision():
    def gain(y, worse, better):
        task = task_of(INDEPENDENT, y)
        losses = 100 * (np.array([worse, better]) * task.objective.weights[0, 0, 0]) ** 2
        return -np.diff(misfit(task.evidence, losses, 0, False))[0]

    y = 3 * INDEPENDENT[0] - 1
    assert gain(y, 1e-12, 1e-15) == 0
    assert gain(y, 2e-3, 1e-3) > 100
    assert gain(y.round(2), 2e-3, 1e-3) == 0
    assert gain(y.round(2), 2e-3, 1e-15) > 100


def test_repeated_rows_are_no_more_evidence():
    assert task_of(np.tile(INDEPENDENT, 3)).evidence.independent == 100
