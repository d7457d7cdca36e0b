"""What several test files need: random trees, small objectives, and the judge's verdict."""

import jax.numpy as jnp
import numpy as np
import sympy as sp
from hypothesis import strategies as st

from benchmarks.judge import judge_on, parse
from jaxsr.models.objective import Bounds, Objective

UNARY = "exp log sin cos tanh asin atan abs ^2 ^3 ^-1 ^-2 ^4 ^0.5 ^-0.5 ^1.5".split()
BINARY = ["+", "-", "*", "/"]


def trees(unary=UNARY, binary=BINARY, leaves=8):
    """Postfix words over three columns and four constants."""
    return st.recursive(
        st.sampled_from(["x0", "x1", "x2", "c0", "c1", "c2", "c3", "1"]),
        lambda below: st.one_of(
            st.tuples(below, below, st.sampled_from(binary)),
            st.tuples(below, below, st.sampled_from(binary[::-1])),
            st.tuples(below, st.sampled_from(unary)),
            st.tuples(below, st.just("c3 pow")),
        ).map(" ".join),
        max_leaves=leaves,
    ).filter(lambda words: len(words.split()) <= 40)


def objective_of(X, y, constants, **general):
    """One block with unit weights."""
    general.setdefault("bounds", Bounds.none(constants))
    X, y = jnp.asarray(X), jnp.asarray(y)
    return Objective(X[None], y[None], jnp.ones((1, 1, len(y))), jnp.int32(1), **general)


def values(formula, table):
    """A formula's text evaluated by SymPy, on a mapping of symbols to columns."""
    law = sp.lambdify([sp.Symbol(name) for name in table], parse(formula, list(table)))
    return law(*table.values()) + np.zeros(len(next(iter(table.values()))))


def is_exactly(result, law, table):
    """Whether the result is `law`, written in its symbols, with no constant to spare."""
    columns = {symbol: np.asarray(table[name], float) for name, symbol in result.symbols.items()}
    X = np.column_stack(list(columns.values()))
    return judge_on(list(columns), X, values(law, columns), law, result.equation).exact


def uniform(rows, seed=0, **ranges):
    rng = np.random.default_rng(seed)
    return {name: rng.uniform(*span, rows) for name, span in ranges.items()}


def noisy(y, share=0.01, seed=1):
    return y + share * np.std(y) * np.random.default_rng(seed).standard_normal(len(y))
