"""Why jaxsr missed a law.

The law and the pick are both given to a search as guesses. If the law loses even so, the data and
the prices decided: it was *not picked*. Otherwise the search failed. The law was *badly fitted* if
the rounds of a search fit a tree that tidies to its structure, and else it was *never proposed*.
"""

from typing import Any

import numpy as np
import sympy as sp

import jaxsr
from benchmarks.judge import judge, parse
from jaxsr.discovery import guesses
from jaxsr.expressions.algebra import Sum, read
from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.tidy import tidy
from jaxsr.runtime.cores import on_host
from jaxsr.search.data import Data
from jaxsr.search.driver import Search
from jaxsr.search.finalists import rows_of


def widened(problem: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """The problem with a range for each column that its law does not use."""
    return problem | {"variables": dict.fromkeys(names, (0.1, 5)) | problem["variables"]}


def cause(
    problem: dict[str, Any], names: list[str], X: np.ndarray, y: np.ndarray, pick: str, seed: int
) -> str:
    law = str(parse(problem["formula"], names).xreplace({sp.pi: np.pi}))
    table, data, settings = dict(zip(names, X.T, strict=True)), Data(X.T, y), jaxsr.Settings()
    try:
        with on_host():
            spelt = guesses.candidates([(law, True)], names, data, settings, seed)
    except jaxsr.InputError:
        return "beyond the operators or the size"
    # A pick that is too long as a guess, once tidied, is left out.
    texts = [law, pick] if guesses.candidates([(pick, False)], names, data, settings, seed) else law
    both = jaxsr.discover(table, y, certify=False, guesses=texts, max_evaluations=5000)
    if not judge(widened(problem, names), both.equation).recovered:
        return "not picked"
    truth, fitted = Formula(*rows_of(spelt, 0)[:2]), set()

    def watch(status: Any) -> None:
        for batch, *_ in status.reports if status else ():
            candidates = rows_of(batch.candidate, np.asarray(batch.wanted))
            for op, arg, constants in zip(
                *map(np.asarray, (*candidates[0], candidates[1])), strict=True
            ):
                formula = Formula(type(truth.tree)(op, arg), constants)
                if formula.columns == truth.columns and formula.size < truth.size + 6:
                    fitted.add(_structure(read(tidy(formula))))

    Search(data, settings, seed, 10, watch=watch).run()
    return "badly fitted" if _structure(read(tidy(truth))) in fitted else "never proposed"


def _structure(terms: Sum) -> frozenset[Any]:
    """A sum without its coefficients."""
    return frozenset(
        frozenset(
            (op, column, *map(_structure, operands), exponent.fitted or exponent.value)
            for (op, column, operands), exponent in term.factors
        )
        for term in terms
    )
