import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy as sp
from hypothesis import assume, given, settings

from jaxsr.expressions.interpreter import blank_tape, evaluate
from jaxsr.expressions.loops import map_over
from jaxsr.expressions.operators import OPERATORS
from jaxsr.expressions.postfix import Formula, spell, stack
from jaxsr.models.linearisation import linearise, prepare
from jaxsr.runtime.kernels import kernel
from tests.support import UNARY, objective_of, trees

X = np.random.default_rng(0).uniform(0.2, 0.9, (3, 8))
CONSTANTS = np.array([0.7, -0.4, 1.3, 0.45])
XS, CS = sp.symbols("x:3", real=True), sp.symbols("c:4", real=True)


def by_sympy(words):
    """An independent reading of postfix words, which does not use the operator table."""
    pending = []
    for word in words.split():
        if word in ("+", "-", "*", "/", "pow"):
            b, a = pending.pop(), pending.pop()
            pending.append({"+": a + b, "-": a - b, "*": a * b, "/": a / b, "pow": a**b}[word])
        elif word[0] == "^":
            pending.append(pending.pop() ** sp.Rational(word[1:]))
        elif word in UNARY:
            pending.append(getattr(sp, word.replace("abs", "Abs"))(pending.pop()))
        else:
            pending.append({str(s): s for s in (*XS, *CS, sp.S.One)}[word])
    return pending[0]


@jax.jit
def sweep(tree):
    tape = blank_tape(tree, jnp.asarray(X))
    at = linearise(objective_of(X, np.zeros(8), 4), prepare(tree), CONSTANTS, 0, 0, (tape, tape))
    return at.residual, at.jacobian, at.values


def check_against_sympy(words):
    with jax.enable_x64(True):
        value, jacobian, tape = map(np.asarray, sweep(spell(words, 40)))
    tape = tape[: len(words.split())]
    # Near a singularity, rounding rightly differs between the two.
    tame = np.all((np.abs(tape) < 1e4) & (np.abs(tape) > 1e-4))
    if not tame or ("asin" in words and np.any(np.abs(np.abs(tape) - 1) < 1e-9)):
        return False
    law = by_sympy(words)
    point = dict(zip((*XS, *CS), (*X[:, 0], *CONSTANTS), strict=True))
    assert value[0] == pytest.approx(complex(law.evalf(30, subs=point)), rel=1e-8)
    for slope, c in zip(jacobian[:, 0], CS, strict=True):
        ahead, behind = (
            law.evalf(50, subs=point | {c: sp.Rational(point[c]) + sp.Rational(side, 10**15)})
            for side in (1, -1)
        )
        assert slope == pytest.approx(complex((ahead - behind) * 10**15 / 2), rel=1e-6, abs=1e-7)
    np.testing.assert_allclose(Formula(spell(words), CONSTANTS)(X, 8), value, rtol=1e-8)
    return True


@settings(max_examples=150)
@given(trees())
def test_values_and_slopes_agree_with_sympy(words):
    assume(check_against_sympy(words))


@pytest.mark.parametrize("word", [*UNARY, "c1 +", "c1 -", "c1 *", "c1 /", "c3 pow", "^-7", "^7.5"])
def test_every_operator_agrees_with_sympy(word):
    assert check_against_sympy(f"c0 x0 c2 * + c3 * {word}")


def test_the_tests_cover_the_operator_table():
    covered = {*UNARY, "+", "-", "*", "/", "pow", "power", "sqrt"}
    assert {operator.name for operator in OPERATORS if operator.arity} <= covered


@pytest.mark.parametrize("words", ["c1 log", "c1 ^0.5", "x0 x0 x0 - /", "c2 asin", "c1 c3 pow"])
def test_no_operator_is_protected(words, x64):
    assert not np.isfinite(sweep(spell(words, 40))[0]).any()


def test_several_trees_follow_one_another(x64):
    found = evaluate(
        spell("c0 x0 * x1 exp c0 x2 + ^-1", 12), jnp.asarray(CONSTANTS), jnp.asarray(X), 3
    )
    np.testing.assert_allclose(found, [0.7 * X[0], np.exp(X[1]), 1 / (0.7 + X[2])])


def test_every_way_of_mapping_gives_the_same_values():
    batch = stack([spell(words, 8) for words in ("x0 x1 /", "c0 x2 * sin", "x1 ^-2")])
    expected = [X[0] / X[1], np.sin(0.7 * X[2]), X[1] ** -2]

    def one(tree, X, unused):
        return evaluate(tree, jnp.asarray(CONSTANTS), X)[0]

    for mapped in (
        lambda b, X: map_over(lambda tree: one(tree, X, X), b),
        lambda b, X: map_over(lambda tree: one(tree, X, X), b, parallel=True),
        lambda b, X: jax.vmap(kernel(one), (0, None, None))(b, X, X + 1),
    ):
        found = jax.jit(mapped)(batch, X.astype(np.float32))
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, rtol=1e-5)
