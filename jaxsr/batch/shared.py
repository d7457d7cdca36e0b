"""One law for all groups, each with constants of its own.

The candidates are what some groups' own searches found. Each is fitted to more and more groups,
and the best third is kept each time, so that only the best few are fitted to many.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxsr.batch.jobs import Outcome
from jaxsr.discovery.templates import spare_names
from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, rewrite
from jaxsr.expressions.printing import python
from jaxsr.result.result import Result

SEARCHED, JUDGED = 12, 48  # groups
CANDIDATES = 96, 12  # for tables, and for runs, whose fits take longer
NODE_COST = 2.0
Run = Callable[[Sequence[Any], dict[str, Any]], list[Outcome]]


def shared_law(tables: Sequence[Any], keywords: dict[str, Any], run: Run) -> dict[str, Any]:
    """The keywords that fit the law to a group, under the noise by which it was chosen."""
    order = np.random.default_rng(keywords.get("seed", 0)).permutation(len(tables))[:JUDGED]
    quick, tables = {"certify": False}, [tables[place] for place in order]
    searched = run(tables[:SEARCHED], keywords | quick)
    results = [outcome for outcome in searched if isinstance(outcome, Result)]
    if not results:
        raise InputError(f"no group could be searched: {searched[0]}")
    laws, scores = _candidates(results), dict[int, float]()
    keywords = {k: v for k, v in keywords.items() if k not in ("features", "guesses", "shapes")}
    if keywords.get("sigma") is None and 2 * sum(r.noise == "proportional" for r in results) > len(
        results
    ):
        keywords["sigma"] = "proportional"
    left, done = list(range(len(laws))), 0
    while done < len(tables) and (len(left) > 1 or not done):
        groups = tables[done : done + max(done, 2)]
        table = np.array(
            [[*map(_score, run(groups, keywords | quick | {"formula": laws[k][0]}))] for k in left]
        )
        # A group that no law can be fitted to says nothing of any.
        for k, score in zip(
            left, table[:, np.isfinite(table).any(axis=0)].sum(axis=1), strict=True
        ):
            scores[k] = scores.get(k, NODE_COST * laws[k][1]) + score
        left, done = (
            sorted(left, key=scores.__getitem__)[: max(len(left) // 3, 3)],
            done + len(groups),
        )
    return keywords | {"formula": laws[left[0]][0]}


def _candidates(results: list[Result]) -> list[tuple[Any, int]]:
    """Formulas and their sizes, first those that most groups rank near their own answer."""
    votes: dict[tuple[str, ...], float] = {}
    sizes, first = {}, results[0]
    for result in results:
        answer = result.law.formula
        for formula in (
            answer,
            *(r.formula for r in result.rivals),
            *(e.formula for e in result.front),
        ):
            texts = _with_names(formula, result)
            if result.dynamics or VARIABLE in formula.tree.op:
                votes[texts] = votes.get(texts, 0) + 1 / (1 + abs(formula.size - answer.size) / 8)
                sizes[texts] = formula.size
    if not votes:
        raise InputError("no group's target depends on its columns")
    best = sorted(votes, key=lambda texts: -votes[texts])[: CANDIDATES[bool(first.dynamics)]]
    return [
        (dict(zip(first.targets, t, strict=True)) if first.dynamics else t[0], sizes[t])
        for t in best
    ]


def _with_names(formula: Formula, result: Result) -> tuple[str, ...]:
    """Its text with a name for each constant."""
    symbols = list(result.symbols.values())
    names = [*symbols, *(n for n, _ in zip(spare_names(symbols), formula.constants, strict=False))]
    tree = rewrite(
        formula.tree, lambda op, k, _: [(VARIABLE, len(symbols) + k)] if op == CONSTANT else None
    )
    return tuple(python(each, names) for each in formula._replace(tree=tree).each())


def _score(outcome: Outcome) -> float:
    """BIC with the correction for few rows."""
    if not isinstance(outcome, Result):
        return np.inf
    rows, count, noise = outcome.source.rows, len(outcome.constants), outcome.quality.noise
    values = rows * len(outcome.targets)
    if values <= count + 1:
        return np.inf
    sizes = np.maximum(noise.level, 1e-10 * outcome.quality.size)
    misfit = 2 * rows * np.log(sizes).sum() + (
        0 if outcome.dynamics else rows * np.log(1 - count / rows)
    )
    return float(misfit + count * np.log(values) + 2 * count * (count + 1) / (values - count - 1))
