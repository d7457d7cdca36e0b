"""`discover`: from a table to its law."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.progress import display
from jaxsr.results.printing import pretty
from jaxsr.results.result import Result
from jaxsr.results.tidy import tidy
from jaxsr.settings import Settings
from jaxsr.tables.selection import Selection, select
from jaxsr.trees.operators import DEFAULT_OPERATORS, SEARCHABLE
from jaxsr.trees.postfix import Formula, spell

if TYPE_CHECKING:
    from jaxsr.search.driver import Status


def discover(
    table: Any,
    target: Any,
    *,
    features: Iterable[str] | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    loss: str = "squared",
    sigma: Any = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    settings: Settings | None = None,
    progress: bool | None = None,
) -> Result:
    """Find the formula that best explains `target`, for its length, from the other columns.

    Args:
        table: A pandas or Polars frame, a mapping of names to arrays, or a 2-D array.
        target: A column's name, or an array with a value for each row.
        features: The columns that the formula may use. By default, every numeric one.
        seed: The same seed, data and machine give the same result, unless a time limit cuts in.
        time_limit: Seconds of search, not counting compilation.
        max_evaluations: The most structures whose constants are fitted.
        loss: "squared", or "absolute" for data with outliers.
        sigma: Each row's standard deviation (an array or a column's name), or "constant" or
            "proportional". By default the likelier of those two.
        operators: Such as ["+", "-", "*"]. By default + - * / sqrt pow exp log sin cos.
        certify: Accepted for the proof of the constants, which this version reports as skipped.
        settings: Tuning knobs.
        progress: Whether to show progress on standard error. By default, on a terminal.

    Raises:
        InputError: With one line that names what is wrong with the input.
    """
    _require(
        isinstance(seed, Integral) and 0 <= seed < 2**63, "seed", seed, "a whole number from 0"
    )
    if time_limit is not None:
        positive = isinstance(time_limit, Real) and time_limit > 0
        _require(positive, "time_limit", time_limit, "a positive number of seconds")
    if max_evaluations is not None:
        positive = isinstance(max_evaluations, Integral) and max_evaluations > 0
        _require(positive, "max_evaluations", max_evaluations, "a positive whole number")
    _require(loss in ("squared", "absolute"), "loss", loss, "'squared' or 'absolute'")
    valid = isinstance(certify, Real | np.bool_) and certify >= 0
    _require(bool(valid), "certify", certify, "True, False or a number of seconds")
    allowed = _operators(operators)
    chosen = select(table, target, features, sigma)
    conclude = partial(Result, chosen, certify=bool(certify))
    if np.ptp(chosen.y) == 0:
        return conclude([Formula(spell("c0"), chosen.y[:1])], stopped="converged")

    with display(progress) as show:
        from jaxsr.search import driver
        from jaxsr.search.problem import Data

        data = Data(chosen.X, chosen.y, chosen.sigma, loss == "absolute", allowed)
        watch = partial(_report, show, chosen)
        found = driver.run(data, settings or Settings(), seed, time_limit, max_evaluations, watch)
    return conclude(
        [tidy(formula) for formula in found.formulas],
        losses=found.losses,
        proportional=found.proportional,
        evaluations=found.evaluations,
        stopped=found.stopped,
    )


def _require(holds: bool, name: str, value: Any, what: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {what}, not {value!r}")


def _operators(names: Iterable[str] | None) -> frozenset[str]:
    if names is None:
        return frozenset(DEFAULT_OPERATORS)
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    chosen = {"pow" if name in ("^", "**") else str(name) for name in names}
    for name in sorted(chosen - set(SEARCHABLE)):
        raise unknown("operator", name, SEARCHABLE)
    if "*" not in chosen:
        raise InputError("operators must include '*', which every fitted coefficient needs")
    # The search spells a difference as a sum, and repeated products as whole powers.
    return frozenset(chosen | {"power"} | ({"+"} if "-" in chosen else set()))


def _report(
    show: Callable[[Callable[[], str]], None], chosen: Selection, status: "Status | None"
) -> None:
    if status is None:
        show(lambda: "compiling the search")
    else:
        names = list(chosen.symbols.values())
        show(
            lambda: (
                f"{status.evaluations:,} formulas fitted, best {pretty(tidy(status.best()), names)}"
            )
        )
