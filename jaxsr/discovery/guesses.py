"""Users' guesses and earlier results as a search's first candidates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, INTEGER, NUMBER, OPERATORS
from jaxsr.expressions.postfix import Formula, Node, node, rewrite
from jaxsr.expressions.tabulation import RESPELT
from jaxsr.fit.multistart import fit_globally
from jaxsr.io.formulas import parse_guess
from jaxsr.models.regression import Fitting
from jaxsr.request import Guesses
from jaxsr.result.result import Result
from jaxsr.search.archive import Candidate
from jaxsr.search.data import Data, noise_weights
from jaxsr.search.finalists import as_candidates, fits_in
from jaxsr.settings import Settings

MOST_GUESSES = 64
GUESS_GENERATIONS = 5  # of starts for a guess's named constants; the search refits it anyway


class Text(NamedTuple):
    formula: str
    written: bool  # by the user, and so to be refused if unusable; else from an earlier result


def texts_of(guesses: Guesses, target: str, symbols: Mapping[str, str]) -> list[Text]:
    """The formulas that the guesses have for one target or state."""
    if guesses is None:
        return []
    texts: list[Text] = []
    for guess in guesses if isinstance(guesses, list | tuple) else [guesses]:
        if isinstance(guess, Result):
            texts += [Text(text, False) for text in guess.renamed(target, symbols)]
        elif isinstance(guess, Mapping):
            own = (name for name in guess if name in (target, symbols.get(target)))
            texts += [Text(guess[name], True) for name in own]
        else:
            texts.append(Text(guess, True))
    return texts[:MOST_GUESSES]


def candidates(
    texts: Sequence[Text], names: list[str], data: Data, settings: Settings, seed: int
) -> Candidate | None:
    """The guesses as the search spells them. Named constants are fitted, and numbers are starts."""
    formulas = []
    for text, written in texts:
        formula = parse_guess(text, names)
        if count := len(formula.constants):
            bounds = np.tile(data.bounds, (count, 1)).T
            weights = noise_weights(data)[0]
            fitting = Fitting(formula, data.X, data.y, weights, data.absolute, bounds, data.mixing)
            formula = formula._replace(constants=fit_globally(fitting, seed, GUESS_GENERATIONS)[0])
        formula = _as_the_search_spells(formula)
        used = {OPERATORS[op].name for op in formula.tree.op if OPERATORS[op].arity}
        unusable = used - {*data.operators}
        if not unusable and fits_in(formula, settings):
            formulas.append(formula)
        elif written and unusable:
            raise InputError(
                f"the guess {text!r} uses {min(unusable)}, which is not among the operators"
            )
        elif written:
            raise InputError(f"the guess {text!r} is too long for the search")
    return as_candidates(formulas, data.proportional, settings)


def _as_the_search_spells(formula: Formula) -> Formula:
    """With sums and powers for differences and quotients, and a constant for each number."""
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
