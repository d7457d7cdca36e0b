"""What a result is made of: plain data, with one tree in each formula for each target or state."""

from typing import NamedTuple

import numpy as np

from jaxsr.certify.certificate import Certificate
from jaxsr.data.noise import Noise
from jaxsr.expressions.postfix import Formula
from jaxsr.inference.uncertainty import Uncertainty


class Source(NamedTuple):
    """What is kept of the table."""

    targets: tuple[str, ...]
    symbols: dict[str, str]  # each column's header and its name in formulas, in the trees' order
    offered: tuple[str, ...]  # the columns that were considered, used or not
    ranges: np.ndarray  # (columns, 2)
    rows: int
    rows_left_out: int
    columns_left_out: dict[str, str]  # and why


class Law(NamedTuple):
    """The answer, and what is known of its constants."""

    formula: Formula
    names: list[str]  # of its constants
    functions: dict[str, Formula]  # what was found for a user's unknown functions
    merged: dict[str, int]  # a user's constants that were redundant, and the values they were given
    uncertainty: Uncertainty
    certificate: Certificate
    units: list[str | None] | None = None  # of its constants, if the columns have them


class Quality(NamedTuple):
    """How well the answer fits, and how it was come by."""

    rss: float
    mae: float
    kind: str  # of the noise: constant, proportional or given
    noise: Noise
    evaluations: int
    stopped: str
    size: np.ndarray  # of each target, in the units of its noise's level


class Entry(NamedTuple):
    """A formula of the front."""

    formula: Formula
    size: int
    rss: float


class Rival(NamedTuple):
    """A different law that the data cannot tell from the answer."""

    formula: Formula
    delta: float
    covariance: np.ndarray  # of its constants


class Alternatives(NamedTuple):
    front: list[Entry]
    rivals: list[Rival]


class Validation(NamedTuple):
    """One run against the law integrated from that run's start, with a value for each state."""

    name: str
    start: float
    initial: np.ndarray
    rmse: np.ndarray  # NaN for a state that the run has no value of


class Dynamics(NamedTuple):
    """What a differential equation's result has besides."""

    time: str
    experiment: str | None
    hold: tuple[str, ...]
    conditions: tuple[str, ...]  # the inputs that were constant within every run
    duration: float  # of a typical run,
    samples: int  # and its number of times
    runs: list[Validation]


def front_of(answer: Entry, loss: float, others: list[tuple[Entry, float]]) -> list[Entry]:
    """The answer, and each formula with a lower loss than all those of fewer nodes."""
    entries: list[Entry] = []
    best = np.inf
    ranked = sorted([(answer, loss), *others], key=lambda e: (e[0].size, e[0] is not answer, e[1]))
    for entry, its in ranked:
        if entry is answer or (its < best and not (entries and entries[-1].size == entry.size)):
            best = min(best, its)
            entries.append(entry)
    return entries
