"""Several laws that a user proposes for one data set, fitted and ranked.

Each is first fitted as if alone. All are then compared without the leader's outliers and under its
kind of noise, so that none wins by what it sets aside.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Formula, rewrite
from jaxsr.inference import ranking
from jaxsr.inference.rivals import MOST_DELTA, MOST_RIVALS
from jaxsr.result.labelled import at_labels
from jaxsr.result.records import Alternatives, Finding, Ranked, Rival
from jaxsr.result.result import Result

# Fits the candidate of that name again, with its proof, and with those columns besides its own.
Conclude = Callable[[str, Sequence[str]], Result]


def best_of(fits: Mapping[str, Callable[[], Result]], conclude: Conclude, proved: bool) -> Result:
    """The best candidate's result, with the ranking, and with the close ones as its rivals."""
    results, failures = _fitted(fits)
    deltas = _deltas(results)
    best, *others = deltas
    close = [name for name in others if deltas[name] <= MOST_DELTA]

    winner = results[best]
    lacking = _columns_lacking(winner, [results[name] for name in close])
    if lacking or (proved and winner.record.setup is None and winner.stopped != "interrupted"):
        winner = conclude(best, lacking)

    weights = ranking.weights(np.array([*deltas.values()])).tolist()
    ranked = [
        Ranked(name, delta, weight, results[name].equations, results[name].constants)
        for (name, delta), weight in zip(deltas.items(), weights, strict=True)
    ]
    ranked += [Ranked(name, np.inf, 0.0, {}, {}, why) for name, why in failures.items()]
    rivals = [rival for n in close if (rival := _as_rival(n, results[n], deltas[n], winner))]
    rivals = sorted([*rivals, *winner.rivals], key=lambda rival: rival.delta)

    findings = [
        Finding("unfitted_candidate", f"The candidate {name!r} could not be fitted: {why}.")
        for name, why in failures.items()
    ]
    if close:
        names = " or ".join(map(repr, close))
        findings.append(Finding("close_candidates", f"The data cannot tell {best!r} from {names}."))
    alternatives = Alternatives(winner.front, rivals[:MOST_RIVALS], tuple(ranked))
    return winner.revised(winner.law.with_findings(*findings), alternatives)


def _fitted(fits: Mapping[str, Callable[[], Result]]) -> tuple[dict[str, Result], dict[str, str]]:
    """The results, and for each candidate that has none, the reason."""
    results: dict[str, Result] = {}
    failures: dict[str, str] = {}
    for name, fit in fits.items():
        if any(result.stopped == "interrupted" for result in results.values()):
            failures[name] = "interrupted"
            continue
        try:
            result = fit()
        except InputError as error:
            failures[name] = str(error)
            continue
        if _price(result) < np.inf:
            results[name] = result
        else:
            count = len(result.constants)
            failures[name] = (
                f"{_observations(result)} values are too few to judge {count} constants"
            )
    if not results:
        name, why = next(iter(failures.items()))
        raise InputError(f"no candidate could be fitted; of {name!r}: {why}")
    return results, failures


def _deltas(results: Mapping[str, Result]) -> dict[str, float]:
    """How much worse each scores than the best, on the scale of chi-squared. The best is first."""
    leader = min(results, key=lambda name: results[name].quality.misfit + _price(results[name]))
    for name, result in results.items():
        same = result.record.measured == results[leader].record.measured
        if not same or _observations(result) != _observations(results[leader]):
            raise InputError(f"the candidates {leader!r} and {name!r} explain different values")
    misfits = {name: result.quality.misfit for name, result in results.items()}
    fits = {name: result.local_fit for name, result in results.items() if result.local_fit}
    if len(fits) == len(results):
        misfits = {name: fit.misfit_under(fits[leader].errors) for name, fit in fits.items()}

    # Exact fits differ by rounding alone, so only their constants can decide.
    exact = [name for name, fit in fits.items() if fit.exact]
    misfits |= dict.fromkeys(exact, min(misfits.values()))
    scores = {name: misfit + _price(results[name]) for name, misfit in misfits.items()}
    least = min(scores.values())
    return {name: scores[name] - least for name in sorted(scores, key=scores.__getitem__)}


def _observations(result: Result) -> int:
    if result.local_fit:
        return result.local_fit.dataset.observations.count
    return result.source.rows * len(result.record.measured)


def _price(result: Result) -> float:
    """Of the constants that were free to move, and of each scatter between labels."""
    law = result.law
    held = 0 if law.bounds is None else int(np.equal(*law.bounds).sum())
    return ranking.constants_price(len(law.names) - held + len(law.random), _observations(result))


def _columns_lacking(winner: Result, others: Sequence[Result]) -> list[str]:
    """The table's columns that the others read and the winner does not."""
    lacking: dict[str, None] = {}
    for other in others:
        read = [h for h in other.symbols if h not in other.targets and h not in other.law.varied]
        lacking |= dict.fromkeys(header for header in read if header not in winner.symbols)
    return list(lacking)


def _as_rival(name: str, result: Result, delta: float, winner: Result) -> Rival | None:
    """In the winner's columns. A system with other states, or other columns, cannot be one.

    A mechanism keeps its own states.
    """
    setups = result.record.setup, winner.record.setup
    own, columns = (
        [*each.symbols, *(("start", header) for header in (setup.start_columns if setup else ()))]
        for each, setup in zip((result, winner), setups, strict=True)
    )
    formulas = [result.law.formula, *([setups[0].formula] if setups[0] else [])]
    formulas = [at_labels(formula, result.law, result.source) for formula in formulas]
    needed = {own[place] for formula in formulas for place in formula.columns}
    scheme = result.law.scheme
    if scheme:
        columns[: len(winner.targets)] = result.targets
    comparable = len({*columns}) == len(columns) if scheme else result.targets == winner.targets
    if not comparable or not needed <= {*columns}:
        return None

    def moved(formula: Formula) -> Formula:
        def change(op: int, place: int, _: object) -> list[tuple[int, int]] | None:
            return [(op, columns.index(own[place]))] if op == VARIABLE else None

        return formula._replace(tree=rewrite(formula.tree, change))

    root = result.law.uncertainty.spread
    setup = moved(formulas[1]) if setups[0] else None
    if scheme:
        scheme = scheme._replace(rates=moved(at_labels(scheme.rates, result.law, result.source)))
    return Rival(moved(formulas[0]), delta, root @ root.T, setup, name=name, scheme=scheme)
