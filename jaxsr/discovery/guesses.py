"""Users' guesses and earlier results as a search's first candidates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, INTEGER, NUMBER, OPERATORS
from jaxsr.expressions.postfix import Formula, Node, node, rewrite
from jaxsr.expressions.tabulation import RESPELT
from jaxsr.fit.multistart import fit_globally
from jaxsr.io.formulas import parse_guess
from jaxsr.models.regression import Fitting
from jaxsr.search.archive import Candidate
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import as_candidates, fits_in
from jaxsr.settings import Settings

MOST = 64


def texts_of(guesses: Any, target: str, symbols: Mapping[str, str]) -> list[tuple[str, bool]]:
    """The formulas for one target or state, and whether the user wrote each."""
    texts: list[tuple[str, bool]] = []
    for guess in (
        guesses if isinstance(guesses, list | tuple) else [] if guesses is None else [guesses]
    ):
        if hasattr(guess, "renamed"):
            texts += [(text, False) for text in guess.renamed(target, symbols)]
        elif isinstance(guess, Mapping):
            texts += [
                (text, True)
                for name, text in guess.items()
                if name in (target, symbols.get(target))
            ]
        else:
            texts.append((guess, True))
    return texts[:MOST]


def candidates(
    texts: Sequence[tuple[str, bool]], names: list[str], data: Data, settings: Settings, seed: int
) -> Candidate | None:
    """Named constants are fitted first. A number is a constant's starting value."""
    formulas = []
    for text, written in texts:
        formula = parse_guess(text, names)
        if count := len(formula.constants):
            bounds = np.tile(data.bounds, (count, 1)).T
            fitting = Fitting(
                formula, data.X, data.y, noise_weights(data)[0], data.absolute, bounds, data.mixing
            )
            formula = formula._replace(constants=fit_globally(fitting, seed, 5)[0])
        formula = _as_the_search_spells(formula)
        unusable = {OPERATORS[op].name for op in formula.tree.op if OPERATORS[op].arity} - {
            *data.operators
        }
        if not unusable and fits_in(formula, settings):
            formulas.append(formula)
        elif written:
            cause = (
                f"uses {min(unusable)}, which is not among the operators"
                if unusable
                else "is too long for the search"
            )
            raise InputError(f"the guess {text!r} {cause}")
    return as_candidates(formulas, data.proportional, settings)


def _as_the_search_spells(formula: Formula) -> Formula:
    constants = formula.constants.tolist()

    def change(op: int, arg: int, operands: list[list[Node]]) -> list[Node] | None:
        if op in RESPELT:
            return [*operands[0], *operands[1], *map(node, " ".join(RESPELT[op]).split())]
        if op == NUMBER or (op == INTEGER and abs(arg) != 1):
            constants.append(formula.numbers[arg] if op == NUMBER else arg)
            return [(CONSTANT, len(constants) - 1)]
        return None

    tree = rewrite(formula.tree, change)
    return Formula(tree, np.array(constants, float))
