import numpy as np
import pytest

import jaxsr
from jaxsr.expressions.operators import OPERATORS
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.runtime.cores import on_host
from jaxsr.search.products.beam import Beam
from jaxsr.search.products.fits import LEAVES, WIDTH
from jaxsr.search.products.skeletons import ONE, Factor, Term, children, finished
from jaxsr.search.products.table import Table
from tests.support import is_exactly, noisy, uniform, values

TABLE = uniform(200, **dict.fromkeys("abcde", (1, 3)))
X = np.array(list(TABLE.values()))
a, b, c, d, e = X
EVERY = frozenset(range(len(OPERATORS)))


def table_of(X, y):
    return Table(X, y, np.ones(len(y)), np.arange(len(X)))


def test_any_skeleton_is_spelt_as_a_tree_of_the_same_values():
    rng, columns = np.random.default_rng(0), np.array([a, np.where(b > 2, b, -b), c, d])
    table, compared = table_of(columns, 7 * a), 0
    for _ in range(60):
        child = finished((Term(0),))
        for _ in range(5):
            family = children(child.skeleton, table.menu, EVERY)
            child = family[rng.integers(len(family))]
        leaves = np.zeros((LEAVES, WIDTH))
        leaves[:, 0] = rng.uniform(0.1, 0.5, LEAVES)
        leaves[:, 1:5] = rng.choice([0, 0, 1, -1, 2, 0.5], (LEAVES, 4))
        products = leaves[:, :1] * np.exp(leaves[:, 1:5] @ table.logs)
        expected = table.size * Formula(child.tree, np.empty(0))([*products, *columns], 200)
        found, calm = table.formulas(child, leaves)[0](columns, 200), abs(expected) < 1e3
        np.testing.assert_allclose(found[calm], expected[calm], rtol=1e-6, atol=1e-6)
        compared += calm.any()
    assert compared > 40


def test_a_column_is_moved_into_a_bracket_where_that_is_shorter():
    root = finished((Term(0, (Factor("", (Term(ONE), Term(1)), 0.5),)),))
    leaves = np.zeros((LEAVES, WIDTH))
    leaves[:2, :3] = [[5, 1, 0], [3, -2, 2]]
    (formula,) = table_of(X[:2], a).formulas(root, leaves)
    np.testing.assert_array_equal(formula.tree, spell("c0 x0 ^2 c1 x1 ^2 * + ^0.5 *"))


def test_the_beam_rounds_exponents_and_keeps_to_the_operators():
    law = 3 * a * b**2 / (1 + 0.5 * c * d / e)
    rational = np.array([not each.transcendental for each in OPERATORS])
    with on_host():
        beam = Beam(table_of(X, noisy(law)), rational, 0, map)
        found = beam.grow() + beam.grow()
    assert all(rational[formula.tree.op].all() for formula in found)
    assert min(np.abs(formula(X, 200) / law - 1).max() for formula in found) < 0.005


@pytest.mark.parametrize("limit", [7000, 9000, 11_000])
def test_further_searches_keep_to_the_limit_on_evaluations(limit):
    y = noisy(a * np.exp(b / c) * np.sqrt(1 + (d - e) ** 2 * b))
    settings = jaxsr.Settings(patience=1)
    assert jaxsr.discover(TABLE, y, certify=False, settings=settings).evaluations > limit
    found = jaxsr.discover(TABLE, y, certify=False, settings=settings, max_evaluations=limit)
    assert (found.evaluations, found.stopped) == (limit, "max_evaluations")


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_product_in_a_function_is_found_in_any_units(scale):
    table = {"a": a * scale, "b": b / scale, "c": c, "d": np.maximum(d - 1.2, 0), "e": 0 * e + 2}
    y = scale * a * np.exp(-0.9 * b * table["d"] / c**2)
    found = jaxsr.discover(table, noisy(y), certify=False)
    assert len(found.constants) == 2
    np.testing.assert_allclose(found.predict(table), y, rtol=0.03)


@pytest.mark.parametrize(
    "law",
    [
        "2.1*a*sqrt(1 + 1.7*b**2/(c*d)) - 0.6*d*e",
        "1.3*a*exp(0.9*b/c - 0.8*b*d/e)",
    ],
)
def test_a_product_of_several_columns_is_found_inside_a_function(law):
    assert is_exactly(jaxsr.discover(TABLE, noisy(values(law, TABLE)), certify=False), law, TABLE)
