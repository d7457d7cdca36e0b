import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxsr.expressions.links import link
from jaxsr.expressions.operators import POWER
from jaxsr.expressions.postfix import Formula, spell, stack
from jaxsr.models.linearisation import prepare
from jaxsr.search.archive import Candidate, Scored, empty, merge
from jaxsr.search.edits.gains import Sites, gains
from jaxsr.search.edits.sensitivity import sensitivity
from jaxsr.search.edits.splice import TEMPLATE, Edit, splice
from tests.support import noisy, objective_of

pytestmark = pytest.mark.usefixtures("x64")

X = np.random.default_rng(0).uniform(0.5, 3, (2, 64))
a, b = X


def spliced(words, constants, edit, nodes=20, reserved=0):
    tree, padded = jax.device_put(spell(words, nodes)), jnp.array([*constants, 0, 0, 0][:4], float)
    term = jax.device_put(spell("c0 x1 * exp", 6))
    child, values, fits = splice(tree, link(tree), padded, edit, term, jnp.full(4, -0.3), reserved)
    return Formula(jax.device_get(child), np.asarray(values)), fits


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (Edit(2, TEMPLATE["add"], 2, value=0.5), 2 * a + 0.5 * np.exp(-0.3 * b) + 7),
        (
            Edit(1, TEMPLATE["binomial"], 1, POWER, -4, 0.5),
            2 * a / (1 + 0.5 * np.exp(-0.3 * b)) ** 2 + 7,
        ),
        (Edit(4, TEMPLATE["times"], 4, scale=3.0), (2 * a + 7) * np.exp(-0.3 * b) * 3),
        (Edit(1, TEMPLATE["fitted power"], 1, value=1.3), 2 * a**1.3 + 7),
        (Edit(4, TEMPLATE["keep"], 2), 2 * a),
        (Edit(2, TEMPLATE["keep"], 1), a + 7),
    ],
)
def test_a_splice_computes_what_its_template_says(edit, expected):
    child, fits = spliced("c0 x0 * c1 +", [2, 7], edit)
    assert fits
    np.testing.assert_allclose(child(X, 64), expected)


def test_a_splice_keeps_shared_and_reserved_constants():
    child, _ = spliced("c2 x0 * c1 + c2 /", [9, 5, 2], Edit(4, TEMPLATE["keep"], 2), reserved=1)
    np.testing.assert_array_equal(child.tree, spell("c1 x0 * c1 /", 20))
    assert child.constants.tolist() == [9, 2, 0, 0]


def test_a_splice_says_when_nodes_or_constants_run_out():
    edit = Edit(2, TEMPLATE["add"], 2, value=0.5)
    assert not spliced("c0 x0 * c1 +", [2, 7], edit, nodes=11)[1]
    assert spliced("c0 x0 * c1 +", [2, 7], edit, nodes=12)[1]
    assert not spliced("c0 x0 * c1 + c2 *", [2, 7, 1], edit)[1]


def test_gains_are_those_of_a_regression_on_the_jacobian_and_the_new_direction():
    y = noisy(2 * a / (1 + 0.7 * a + 0.2 * b))
    parent = Candidate(spell("c0 x0 * c1 x0 + ^-1 *", 12), jnp.array([2.0, 1.5]), jnp.int32(0))
    terms = stack([spell(words, 4) for words in ("x1", "x0 ^2", "x1 log")]), jnp.zeros((3, 2))
    sites = Sites(jnp.array([5, 7]), jnp.array([False, True]))
    found = jax.jit(lambda o, p: gains(o, prepare(p.tree, 0, True), p, sites, terms, True))(
        objective_of(X, y, 2), parent
    )
    value = 2 * a / (1.5 + a)
    jacobian = [value, -value / (1.5 + a)]
    before = np.linalg.lstsq(np.transpose(jacobian), y - value)[1]
    for site, direction in enumerate([-value / (1.5 + a), value]):
        for term, g in enumerate([b, a**2, np.log(b)]):
            slopes, after = np.linalg.lstsq(np.transpose([*jacobian, direction * g]), y - value)[:2]
            assert found.left[site, term] == pytest.approx(after[0] / before[0])
            assert found.step[site, term] == pytest.approx(slopes[-1])


def test_a_redundant_constant_is_spare_and_the_others_can_take_it_up():
    parent = Candidate(spell("c0 c1 c2 x0 * + ^-1 *", 12), jnp.array([6e8, 2e3, 5e3]), jnp.int32(0))
    y = Formula(parent.tree, np.asarray(parent.constants))(X, 64)
    found = jax.jit(lambda o, p: sensitivity(o, prepare(p.tree, 0, True), p))(
        objective_of(X, y, 3), parent
    )
    assert found.spare[1]
    np.testing.assert_allclose(found.undo[1], [1, 1, 1], atol=1e-3)


def test_the_archive_keeps_the_cheaper_of_two_equal_fits_and_the_best_of_each_cost():
    archive = empty(4, 1, float)
    misfit, cost = jnp.array([-100, -100, -20, -19, -300.0]), jnp.array([30, 20, 5, 6, 50.0])
    candidates = jax.tree.map(lambda part: part[:5], archive.entries.candidate)
    merged = jax.jit(merge)(archive, Scored(candidates, misfit, misfit, cost))
    assert merged.entries.score[:5].tolist() == [-250, -80, -15, -13, np.inf]
    assert merged.dominance[:4].tolist() == [0, 0, 0, 1]
