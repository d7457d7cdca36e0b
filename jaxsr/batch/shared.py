"""One law for all groups, each with constants of its own.

The candidates are what some groups' own searches found. Each is fitted to more and more groups,
and the best third is kept each time, so that only the best few are fitted to many.
"""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from jaxsr.batch.jobs import Outcome
from jaxsr.discovery.templates import spare_names
from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, rewrite
from jaxsr.expressions.printing import python
from jaxsr.inference.ranking import constants_price
from jaxsr.io.names import symbols as symbols_of
from jaxsr.result.result import Result

SEARCHED_GROUPS = 12
JUDGED_GROUPS = 48
TABLE_CANDIDATES = 96
SYSTEM_CANDIDATES = 12  # fewer, as their fits take longer
FEWEST_KEPT = 3
NODE_PRICE = 2.0  # paid once, since the structure is shared
SIZE_REACH = 8  # nodes by which a formula differs from its group's answer when its vote is halved

Keywords = dict[str, Any]
Run = Callable[[Sequence[object], Keywords], list[Outcome]]


class _Candidate(NamedTuple):
    formula: str | dict[str, str]
    size: int


def shared_law(tables: Sequence[object], keywords: Keywords, run: Run) -> Keywords:
    """The keywords that fit the law to a group, under the noise by which it was chosen."""
    order = np.random.default_rng(keywords.get("seed", 0)).permutation(len(tables))
    tables = [tables[place] for place in order[:JUDGED_GROUPS]]
    searched = run(tables[:SEARCHED_GROUPS], keywords | {"certify": False})
    results = [outcome for outcome in searched if isinstance(outcome, Result)]
    if not results:
        raise InputError(f"no group could be searched: {searched[0]}")

    keywords = {k: v for k, v in keywords.items() if k not in ("features", "guesses", "shapes")}
    growing = sum(result.quality.noise.proportional for result in results)
    if keywords.get("sigma") is None and 2 * growing > len(results):
        keywords["sigma"] = "proportional"

    candidates = _candidates(results)
    scores = np.array([NODE_PRICE * candidate.size for candidate in candidates])
    left = np.arange(len(candidates))
    done = 0
    while done < len(tables) and (len(left) > 1 or not done):
        groups = tables[done : done + max(done, 2)]
        fits = (keywords | {"certify": False, "formula": candidates[k].formula} for k in left)
        table = np.array([[*map(_score, run(groups, fit))] for fit in fits])
        # A group that no law can be fitted to says nothing of any.
        scores[left] += table[:, np.isfinite(table).any(axis=0)].sum(axis=1)
        left = left[np.argsort(scores[left], kind="stable")[: max(len(left) // 3, FEWEST_KEPT)]]
        done += len(groups)
    return keywords | {"formula": candidates[left[0]].formula}


def _candidates(results: list[Result]) -> list[_Candidate]:
    """First those that most groups rank near their own answer."""
    votes: dict[tuple[str, ...], float] = {}
    sizes = {}
    for result in results:
        answer = result.law.formula
        rivals = [rival.formula for rival in result.rivals]
        for formula in (answer, *rivals, *(entry.formula for entry in result.front)):
            if result.dynamics or VARIABLE in formula.tree.op:
                texts = _with_names(formula, result)
                vote = 1 / (1 + abs(formula.size - answer.size) / SIZE_REACH)
                votes[texts] = votes.get(texts, 0) + vote
                sizes[texts] = formula.size
    if not votes:
        raise InputError("no group's target depends on its columns")
    ranked = sorted(votes, key=lambda texts: -votes[texts])
    first = results[0]
    if first.dynamics is None:
        return [_Candidate(texts[0], sizes[texts]) for texts in ranked[:TABLE_CANDIDATES]]
    return [
        _Candidate(dict(zip(first.targets, texts, strict=True)), sizes[texts])
        for texts in ranked[:SYSTEM_CANDIDATES]
    ]


def _with_names(formula: Formula, result: Result) -> tuple[str, ...]:
    """Its text with a name for each constant, which no column has in any letter case."""
    symbols = list(result.symbols.values())
    columns = {*symbols, *symbols_of(result.source.offered).values()}
    spare = spare_names({name.lower() for name in columns})
    names = [*symbols, *islice(spare, len(formula.constants))]
    tree = rewrite(
        formula.tree, lambda op, k, _: [(VARIABLE, len(symbols) + k)] if op == CONSTANT else None
    )
    return tuple(python(each, names) for each in formula._replace(tree=tree).each())


def _score(outcome: Outcome) -> float:
    """The likelihood's misfit with BIC's price for the constants, corrected for few values."""
    if not isinstance(outcome, Result):
        return np.inf
    values = outcome.source.rows * len(outcome.targets)
    return outcome.quality.misfit + constants_price(len(outcome.constants), values)
