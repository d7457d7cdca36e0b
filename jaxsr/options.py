"""`discover`'s keywords, checked before any time goes on the data."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.expressions.operators import DEFAULT_OPERATORS, SEARCHABLE
from jaxsr.settings import NAMED_SPACES, PAPER_OPERATORS, Settings

PROOF_SECONDS = 3.0
PAPER_EVALUATIONS = 100
PAPER_BOUNDS = (-50.0, 50.0)
UNBOUNDED = (-np.inf, np.inf)


# What users may give as `bounds`: a pair for all constants, or one for each named constant.
Pair = tuple[float | None, float | None]
GivenBounds = Pair | Mapping[str, Pair] | None


class Options(NamedTuple):
    """How to search and prove, whatever the kind of data."""

    seed: int
    time_limit: float | None
    max_evaluations: int | None
    absolute: bool
    operators: frozenset[str]
    proof_seconds: float
    solver: str | None
    settings: Settings
    paper: bool


class Bounds(NamedTuple):
    named: np.ndarray  # (2, constants), on those of a user's formula
    others: tuple[float, float]  # on any that the search brings


def checked(
    seed: int = 0,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    loss: str | None = None,
    operators: Iterable[str] | None = None,
    certify: bool | float = True,
    solver: str | None = None,
    settings: Settings | None = None,
    preset: str | None = None,
) -> Options:
    """The options, or the error that names the first bad one."""
    _require(preset in (None, "paper"), "preset", preset, "'paper' or None")
    _require(isinstance(settings, Settings | None), "settings", settings, "a jaxsr.Settings")
    if preset:
        settings = settings or Settings.paper()
        loss = loss or "absolute"
        max_evaluations = PAPER_EVALUATIONS if max_evaluations is None else max_evaluations
    if operators is None and settings and settings.space is not None:
        operators = PAPER_OPERATORS if settings.space in NAMED_SPACES else SEARCHABLE
    whole = isinstance(seed, Integral) and 0 <= seed < 2**63
    _require(whole, "seed", seed, "a whole number from 0")
    if time_limit is not None:
        positive = isinstance(time_limit, Real) and time_limit > 0
        _require(positive, "time_limit", time_limit, "a positive number of seconds")
    if max_evaluations is not None:
        positive = isinstance(max_evaluations, Integral) and max_evaluations > 0
        _require(positive, "max_evaluations", max_evaluations, "a positive whole number")
    _require(loss in (None, "squared", "absolute"), "loss", loss, "'squared' or 'absolute'")
    valid = isinstance(certify, Real | np.bool_) and 0 <= float(certify) < 1e6
    _require(valid, "certify", certify, "True, False or a number of seconds")
    _require(solver is None or isinstance(solver, str), "solver", solver, "a Pyomo solver's name")
    switch = isinstance(certify, bool | np.bool_)
    return Options(
        seed=int(seed),
        time_limit=time_limit,
        max_evaluations=max_evaluations,
        absolute=loss == "absolute",
        operators=_operators(operators),
        proof_seconds=PROOF_SECONDS * bool(certify) if switch else float(certify),
        solver=solver and solver.lower(),
        settings=settings or Settings(),
        paper=preset is not None,
    )


def bounds_of(given: GivenBounds, names: Sequence[str], paper: bool = False) -> Bounds:
    """The user's `bounds` for a formula whose constants have those `names`."""
    default = PAPER_BOUNDS if paper else UNBOUNDED
    if not isinstance(given, Mapping):
        pair = default if given is None else _pair("bounds", given)
        return Bounds(np.tile(pair, (len(names), 1)).T, pair)
    for name in given:
        if not names:
            raise InputError(f"bounds name {name!r}, but only a formula's own constants have names")
        if name not in names:
            raise unknown("constant", str(name), names)
    pairs = [_pair(f"the bounds of {n}", given[n]) if n in given else default for n in names]
    return Bounds(np.reshape(pairs, (-1, 2)).T, default)


def _pair(name: str, pair: Pair) -> tuple[float, float]:
    what = "a pair (lower, upper) of numbers or None, with lower <= upper"
    _require(isinstance(pair, Sequence | np.ndarray) and len(pair) == 2, name, pair, what)
    low = -np.inf if pair[0] is None else pair[0]
    high = np.inf if pair[1] is None else pair[1]
    _require(isinstance(low, Real) and isinstance(high, Real), name, pair, what)
    _require(low <= high and low < np.inf and high > -np.inf, name, pair, what)
    return float(low), float(high)


def _require(holds: bool, name: str, value: object, what: str) -> None:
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
