"""`discover`'s keywords, checked before any time goes on the data."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.expressions.operators import DEFAULT_OPERATORS, SEARCHABLE
from jaxsr.settings import NAMED_SPACES, PAPER_OPERATORS, Settings

PROOF_SECONDS = 3.0
PAPER_EVALUATIONS, PAPER_BOUNDS = 100, (-50.0, 50.0)
UNBOUNDED = (-np.inf, np.inf)


class Options(NamedTuple):
    seed: int
    time_limit: float | None
    max_evaluations: int | None
    absolute: bool
    operators: frozenset[str]
    proof_seconds: float
    solver: str | None
    settings: Settings


def checked(
    seed: Any = 0,
    time_limit: Any = None,
    max_evaluations: Any = None,
    loss: Any = None,
    operators: Any = None,
    certify: Any = True,
    solver: Any = None,
    settings: Settings | None = None,
    preset: Any = None,
) -> Options:
    """The options, or the error that names the first bad one."""
    _require(preset in (None, "paper"), "preset", preset, "'paper' or None")
    _require(isinstance(settings, Settings | None), "settings", settings, "a jaxsr.Settings")
    if preset:
        settings, loss = settings or Settings.paper(), loss or "absolute"
        max_evaluations = PAPER_EVALUATIONS if max_evaluations is None else max_evaluations
    if operators is None and settings and settings.space is not None:
        operators = PAPER_OPERATORS if settings.space in NAMED_SPACES else SEARCHABLE
    _require(
        isinstance(seed, Integral) and 0 <= int(seed) < 2**63, "seed", seed, "a whole number from 0"
    )
    if time_limit is not None:
        positive = isinstance(time_limit, Real) and float(time_limit) > 0
        _require(positive, "time_limit", time_limit, "a positive number of seconds")
    if max_evaluations is not None:
        positive = isinstance(max_evaluations, Integral) and int(max_evaluations) > 0
        _require(positive, "max_evaluations", max_evaluations, "a positive whole number")
    _require(loss in (None, "squared", "absolute"), "loss", loss, "'squared' or 'absolute'")
    valid = isinstance(certify, Real | np.bool_) and 0 <= float(certify) < 1e6
    _require(valid, "certify", certify, "True, False or a number of seconds")
    _require(solver is None or isinstance(solver, str), "solver", solver, "a Pyomo solver's name")
    seconds = (
        PROOF_SECONDS * bool(certify) if isinstance(certify, bool | np.bool_) else float(certify)
    )
    return Options(
        int(seed),
        time_limit,
        max_evaluations,
        loss == "absolute",
        _operators(operators),
        seconds,
        solver and solver.lower(),
        settings or Settings(),
    )


def limits(
    bounds: Any, names: Sequence[str], preset: str | None = None
) -> tuple[np.ndarray, tuple[float, float]]:
    """The bounds on the named constants, as (2, constants), and the pair for any that are found."""
    default = PAPER_BOUNDS if preset else UNBOUNDED
    if not isinstance(bounds, Mapping):
        pair = default if bounds is None else _pair("bounds", bounds)
        return np.tile(pair, (len(names), 1)).T, pair
    for name in bounds:
        if not names:
            raise InputError(f"bounds name {name!r}, but only a formula's own constants have names")
        if name not in names:
            raise unknown("constant", str(name), names)
    pairs = [_pair(f"the bounds of {n}", bounds[n]) if n in bounds else default for n in names]
    return np.reshape(pairs, (-1, 2)).T, default


def _pair(name: str, pair: Any) -> tuple[float, float]:
    what = "a pair (lower, upper) of numbers or None, with lower <= upper"
    _require(isinstance(pair, Sequence | np.ndarray) and len(pair) == 2, name, pair, what)
    low, high = (
        end if given is None else given for given, end in zip(pair, UNBOUNDED, strict=True)
    )
    numbers = isinstance(low, Real) and isinstance(high, Real)
    _require(numbers and -np.inf < high >= low and low < np.inf, name, pair, what)
    return float(low), float(high)


def _require(holds: Any, name: str, value: Any, what: str) -> None:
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
