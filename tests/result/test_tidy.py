import numpy as np
import pytest
from hypothesis import assume, given, settings

from jaxsr.expressions.operators import CONSTANT
from jaxsr.expressions.postfix import Formula, Tree, compute, spell
from jaxsr.expressions.printing import pretty, python
from jaxsr.expressions.tidy import tidy
from tests.support import trees, values

NAMES = ["S", "I", "E"]
X = np.random.default_rng(0).uniform(0.2, 2, (3, 6)) * [[1], [1], [-1]]


@pytest.mark.parametrize(
    ("words", "constants", "expected"),
    [
        ("c0 1 c1 x0 ^-1 * + ^-1 *", [2.3, 0.8], "2.3·S / (0.8 + S)"),
        ("x0 c0 c1 x0 * + ^-1 *", [0.4, 0.5], "2·S / (0.8 + S)"),
        ("c0 c1 x0 ^-1 + ^-1 *", [0.008, 2e4], "4e-7·S / (5e-5 + S)"),
        ("c0 x0 c1 x1 * + c2 + ^-2 *", [8, 3, 2], "2 / (1 + 0.5·S + 1.5·I)^2"),
        ("c0 x0 * c1 + x0 *", [-0.1, 0.8], "0.8·S - 0.1·S^2"),
        ("c0 x0 sin c1 x1 * + *", [-2.4, 0.125], "-0.3·I - 2.4·sin(S)"),
        ("c0 1 -1 c1 x0 * exp * + *", [1.4, -0.4], "1.4·(1 - exp(-0.4·S))"),
        ("c0 c1 x0 ^-1 * exp * x1 *", [3e7, -6000], "3e7·I·exp(-6000 / S)"),
        ("c0 1 c1 x0 c2 pow * + ^-1 *", [1.3, 2.4, -1.7], "1.3·S^1.7 / (2.4 + S^1.7)"),
        ("c0 1 c1 x0 * + ^2 * exp", [-8, -0.5], "exp(-2·(S - 2)^2)"),
        ("x0 x0 * -1 * x1 ^0.5 *", [], "-S^2·sqrt(I)"),
        ("c0 c1 x0 * * c2 x0 * +", [2, 3, 1.5], "7.5·S"),
    ],
)
def test_laws_are_written_as_people_write_them(words, constants, expected):
    assert pretty(tidy(Formula(spell(words), np.array(constants))), NAMES) == expected


@settings(max_examples=600)
@given(trees(leaves=10))
def test_tidying_and_printing_keep_the_values(words):
    tree = spell(words)
    # Each use gets a constant of its own, as in the search.
    uses = tree.op == CONSTANT
    tree = tree._replace(arg=np.where(uses, np.cumsum(uses) - 1, tree.arg))
    formula = Formula(tree, np.random.default_rng(len(words)).uniform(-1, 2, uses.sum()))
    # The search admits no formula with a node that is not finite.
    with np.errstate(all="ignore"):
        for end in range(1, len(tree.op) + 1):
            nodes = compute(
                Tree(tree.op[:end], tree.arg[:end]), formula.constants, X, np, np.float64
            )
            assume(np.isfinite(nodes[-1]).all())
    expected = formula(X, 6)
    wobble = np.abs(formula(X * (1 + 1e-12), 6) - expected)
    assume(np.all(np.abs(expected) < 1e6) and np.all(wobble < 1e-9))
    tidied = tidy(formula)
    np.testing.assert_allclose(tidied(X, 6), expected, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(eval_text(python(tidied, NAMES)), expected, rtol=1e-7, atol=1e-9)


def eval_text(text):
    return values(text, dict(zip(NAMES, X, strict=True)))
