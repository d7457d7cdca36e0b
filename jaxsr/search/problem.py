"""A search's fixed inputs, and how a table of numbers becomes them.

Shapes are padded to a few classes, so that tables of similar size share compiled code.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from jaxsr.fitting.admissible import Domain
from jaxsr.fitting.objective import Bounds, Objective
from jaxsr.fitting.score import CONSTANT_NOISE, PROPORTIONAL_NOISE, Evidence
from jaxsr.search.terms import Terms, library
from jaxsr.settings import Settings
from jaxsr.trees.operators import DEFAULT_OPERATORS, OPERATORS

BLOCK = 256
SEARCH_ROWS = 16 * BLOCK  # the most rows that a search looks at; its finalists get them all
COLUMNS = 32
UNLIMITED = 2**30


class Task(NamedTuple):
    """All that it takes to fit and score a candidate."""

    objective: Objective
    evidence: Evidence
    domain: Domain

    def native(self, settings: Settings) -> bool:
        """Whether the work on a tree is known to hold nothing that a CPU kernel cannot."""
        small = settings.nodes <= 60 and settings.constants <= 16
        return self.objective.plain and small and not settings.parallel


class Problem(NamedTuple):
    task: Task
    terms: Terms
    columns: Any  # how many are real
    sizes: Any  # (trees,): the logarithm of a typical output of each tree
    noises: Any  # (2,): the noise models to try, which may be one model twice
    budget: Any  # the most structures to fit


class Data(NamedTuple):
    """A table as finite numbers, and what the user asked of the fit."""

    X: np.ndarray  # (columns, rows)
    y: np.ndarray
    sigma: np.ndarray | str | None = None
    absolute: bool = False
    operators: Collection[str] = DEFAULT_OPERATORS

    def rows(self, chosen: Any) -> "Data":
        sigma = self.sigma[chosen] if isinstance(self.sigma, np.ndarray) else self.sigma
        return self._replace(X=self.X[:, chosen], y=self.y[chosen], sigma=sigma)


def pose(data: Data, settings: Settings, budget: int | None = None) -> Problem:
    """The problem of finding one tree for a table."""
    task, noises = pose_task(data, settings), [CONSTANT_NOISE, PROPORTIONAL_NOISE]
    if data.sigma is not None:
        noises = [noises[isinstance(data.sigma, str) and data.sigma == "proportional"]] * 2
    return Problem(
        task,
        library(data.X[:, :BLOCK], np.asarray(task.domain.allowed), settings.constants),
        columns=np.int32(len(data.X)),
        sizes=np.log(magnitudes(data.y)).mean(keepdims=True),
        noises=np.array(noises, np.int32),
        budget=np.int32(min(UNLIMITED, budget or UNLIMITED)),
    )


def pose_task(data: Data, settings: Settings, signal: np.ndarray | None = None) -> Task:
    """Lay the rows out in blocks. Proportional noise follows `signal`, or else the target."""
    (columns, rows), dtype = data.X.shape, data.y.dtype
    used: Any = np.int32(-(-rows // BLOCK))
    blocks = max(SEARCH_ROWS // BLOCK, 2 ** int(np.ceil(np.log2(used))))
    width = -(-columns // COLUMNS) * COLUMNS if rows <= SEARCH_ROWS else columns

    def in_blocks(values: np.ndarray, filler: Any, blocks: int, width: int) -> Any:
        """Padding repeats a real row, so that it is finite wherever the data is."""
        count, used = len(values), -(-values.shape[1] // BLOCK)
        padding = np.broadcast_to(filler, (count, used * BLOCK - values.shape[1]))
        laid = np.zeros((blocks, width, BLOCK), dtype)
        laid[:used, :count] = (
            np.hstack([values, padding]).reshape(count, used, BLOCK).swapaxes(0, 1)
        )
        return laid

    size = magnitudes(data.y)
    # A fitted signal can pass through zero where the data does not, and would pin the fit there.
    size = size if signal is None else np.maximum(np.abs(signal), size / 3)
    sigma = data.sigma if isinstance(data.sigma, np.ndarray) else np.ones(rows, dtype)
    # With equal geometric means, the two noise models' losses compare as their likelihoods do.
    level = np.exp(np.log(size).mean() - np.log(sigma).mean())
    weights = 1 / np.stack([sigma * level, size])
    objective = Objective(
        in_blocks(data.X, data.X[:, :1], blocks, width),
        in_blocks(data.y[None], 0, blocks, 1)[:, 0],
        in_blocks(weights, 0, blocks, 2).swapaxes(0, 1).copy(),
        used,
        Bounds.none(settings.constants, dtype),
        absolute=data.absolute,
    )
    sample = data.rows(slice(SEARCH_ROWS))
    evidence = Evidence(
        dtype.type(rows),
        dtype.type(_distinct_rows(data)),
        np.mean((weights[:, :SEARCH_ROWS] * _last_digit(sample.y)) ** 2, axis=1) / 12,
        dtype.type(max(columns, 1)),
    )
    allowed: Any = np.array([not o.arity or o.name in data.operators for o in OPERATORS])
    return Task(objective, evidence, Domain(allowed, in_blocks(_probes(data.X), 0, 2, width)))


def magnitudes(y: np.ndarray) -> np.ndarray:
    """`|y|`, with zeros raised to the smallest other value so that they can be divided by."""
    size = np.abs(y)
    return np.maximum(size, size[size > 0].min() if size.any() else 1)


def _distinct_rows(data: Data) -> int:
    """Count by a random projection, which is many times quicker than sorting whole rows."""
    rng, total = np.random.default_rng(0), np.zeros(len(data.y))
    for column in (*data.X, data.y):
        total += column * (rng.uniform(1, 2) / (np.abs(column).max() or 1))
    return len(np.unique(total))


def _last_digit(y: np.ndarray) -> np.ndarray:
    """The step to which each value seems rounded, in decimals or in significant digits."""
    size = magnitudes(y)
    decade, step = 10.0 ** np.floor(np.log10(size)), np.zeros_like(y)
    for unit in (decade, decade.max()):
        for digits in range(10):
            scaled = y / unit * 10.0**digits
            if np.all(np.abs(scaled - np.round(scaled)) < 1e-5) and np.all(
                size >= unit / 10.0**digits / 2
            ):
                step = np.maximum(step, unit / 10.0**digits)
                break
    return step


def _probes(X: np.ndarray) -> np.ndarray:
    """Points in the data's range, at which a formula has to be finite too.

    Columns that vary on their own have the whole box for their range, corners included. Columns
    that move together, such as a pressure and its ceiling, have only what lies between the rows.
    """
    rng, (columns, rows) = np.random.default_rng(0), X.shape
    low, high = X.min(axis=1, keepdims=True), X.max(axis=1, keepdims=True)
    a, b = X[:, rng.integers(rows, size=(2, BLOCK))].swapaxes(0, 1)
    between = a + rng.uniform(size=BLOCK) * (b - a)
    if columns > 1:
        with np.errstate(all="ignore"):
            sample = (X[:, :SEARCH_ROWS] - low) / (high - low)
            if not np.all(np.abs(np.corrcoef(sample) - np.eye(columns)) < 0.3):
                return np.hstack([between, (a + b) / 2])
    shares = rng.permuted(np.tile(np.linspace(0, 1, BLOCK), (columns, 1)), axis=1)
    shares[:, ::2] = shares[:, ::2] if columns == 1 else shares[:, ::2].round()
    return np.hstack([between, np.clip(low + shares * (high - low), low, high)])
