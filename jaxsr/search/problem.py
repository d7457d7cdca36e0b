"""A search's fixed inputs, and how a table of numbers becomes them.

Shapes are padded to a few classes, so that tables of similar size share compiled code.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from jaxsr.data.amounts import amounts_among
from jaxsr.expressions.operators import OPERATORS, VARIABLE
from jaxsr.expressions.postfix import nodes_of, pack
from jaxsr.models.blocks import BLOCK, SEARCH_ROWS, in_blocks, lay_out, magnitudes, output_sizes
from jaxsr.models.objective import Objective
from jaxsr.models.outer import interpreted
from jaxsr.search.admissible import Domain
from jaxsr.search.data import Data, Outer, constant_bounds, noise_weights, reading_sizes
from jaxsr.search.dimensions import Units
from jaxsr.search.edits.terms import Terms, library
from jaxsr.search.misfit import CONSTANT_NOISE, PROPORTIONAL_NOISE, Evidence
from jaxsr.search.shapes import tests
from jaxsr.settings import Settings

OUTER_NODES = (48, 640)
UNLIMITED = 2**30
PRICED_SAMPLES = 100  # denser samples of the same runs give a junk term no more places to fit


class Task(NamedTuple):
    """All that it takes to fit and score a candidate."""

    objective: Objective
    evidence: Evidence
    domain: Domain

    def native(self, settings: Settings) -> bool:
        """Whether the work on a tree is known to hold nothing that a CPU kernel cannot."""
        small = settings.nodes <= 60 and settings.constants <= 16
        return (
            (self.objective.bare or self.objective.kernel_safe) and small and not settings.parallel
        )


class Problem(NamedTuple):
    task: Task
    terms: Terms
    columns: Any  # how many are real
    sizes: Any  # (trees,): the logarithm of a typical output of each tree
    noises: Any  # (2,): the noise models to try, which may be one model twice
    budget: Any  # the most structures to fit


def pose(data: Data, settings: Settings, budget: int | None = None) -> Problem:
    """The problem of finding the trees for a table."""
    task, noises = pose_task(data, settings), [CONSTANT_NOISE, PROPORTIONAL_NOISE]
    if data.sigma is not None:
        noises = [noises[data.proportional]] * 2
    return Problem(
        task,
        library(
            data.X if data.mixing else data.X[:, :BLOCK],
            np.asarray(task.domain.allowed),
            settings.constants,
        ),
        columns=np.int32(len(data.X)),
        sizes=np.full(task.objective.trees, np.log(output_sizes(data.y, data.mixing)).mean()),
        noises=np.array(noises, np.int32),
        budget=np.int32(UNLIMITED if budget is None else min(UNLIMITED, budget)),
    )


def pose_task(data: Data, settings: Settings) -> Task:
    """Lay the rows out in blocks, with their weights under each noise model."""
    (columns, rows), dtype, outer = data.X.shape, data.y.dtype, data.outer
    weights = noise_weights(data)
    # With equal geometric means, the two noise models' losses compare as their likelihoods do.
    size = np.exp(np.log(reading_sizes(data.y)).mean())
    weights /= size * np.exp(np.log(weights).mean(axis=1, keepdims=True))
    X = data.X if outer is None else np.vstack([data.X, outer.columns])
    objective = lay_out(
        X, data.y, weights, constant_bounds(data, settings), data.absolute, data.mixing
    )
    width = objective.X.shape[1]
    reach: Any = (np.arange(width) < columns)[None]
    if outer is not None:
        objective = _inside(outer, objective, columns)
        reach = np.array([np.isin(np.arange(width), each) for each in outer.reach])

    independent = data.mixing.measurements if data.mixing else _distinct_rows(X, data.y)
    evidence = Evidence(
        dtype.type(data.mixing.measurements if data.mixing else rows),
        dtype.type(independent),
        np.mean((weights[:, :SEARCH_ROWS] * _last_digit(data.y[:SEARCH_ROWS])) ** 2, axis=1) / 12,
        dtype.type(min(np.ptp(data.y) / size, 1)),
        dtype.type(max(columns, 1)),
        dtype.type(min(independent, PRICED_SAMPLES) if data.mixing else independent),
        None if data.units is None or outer else _units(data.units.astype(dtype), width),
    )
    allowed: Any = np.array([not o.arity or o.name in data.operators for o in OPERATORS])
    probes = _emptied(_probes(data.X)) if data.down_to_zero else _probes(data.X)
    probes = in_blocks(probes.astype(dtype), 0, 2, width)
    return Task(
        objective,
        evidence,
        Domain(allowed, reach, probes, data.shapes and tests(data.shapes, data.X, data.y, width)),
    )


def _units(table: Any, width: int) -> Units:
    return Units(np.pad(table[:-1], ((0, width + 1 - len(table)), (0, 0))), table[-1:])  # type: ignore[arg-type]


def _inside(outer: Outer, objective: Objective, columns: int) -> Objective:
    trees = len(outer.reach)
    nodes = [
        (op, arg if op != VARIABLE else -1 - arg if arg < 0 else trees + columns + arg)
        for op, arg in nodes_of(outer.tree)
    ]
    small = len(nodes) <= OUTER_NODES[0]
    structure = Partial(interpreted, pack(nodes, OUTER_NODES[not small]))
    reserved = np.int32(outer.constants)
    return replace(objective, outer=structure, trees=trees, reserved=reserved, kernel_safe=small)


def _distinct_rows(X: np.ndarray, y: np.ndarray) -> int:
    """Count by a random projection, which is many times quicker than sorting whole rows."""
    rng, total = np.random.default_rng(0), np.zeros(len(y))
    for column in (*X, y):
        total += column * (rng.uniform(1, 2) / (np.abs(column).max() or 1))
    return len(np.unique(total))


def _last_digit(y: np.ndarray) -> np.ndarray:
    """The step to which each value seems rounded, in decimals or in significant digits."""
    size = magnitudes(y)
    decade, step = 10.0 ** np.floor(np.log10(size)), np.zeros_like(y)
    for unit in (decade, decade.max()):
        for digits in range(10):
            scaled = y / unit * 10.0**digits
            whole = np.all(np.abs(scaled - np.round(scaled)) < 1e-5)
            # Values that vary by less than a step are a small signal on a round offset.
            resolved = np.all(np.minimum(size, np.ptp(y)) >= unit / 10.0**digits / 2)
            if whole and resolved:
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
    # Zero is where a formula most often has a pole too narrow for any other point to show.
    for column in np.flatnonzero((low < 0) & (high > 0)):
        between[column, column % BLOCK] = 0
    if columns > 1:
        with np.errstate(all="ignore"):
            sample = (X[:, :SEARCH_ROWS] - low) / (high - low)
            if not np.all(np.abs(np.corrcoef(sample) - np.eye(columns)) < 0.3):
                return np.hstack([between, (a + b) / 2])
    shares = rng.permuted(np.tile(np.linspace(0, 1, BLOCK), (columns, 1)), axis=1)
    shares[:, ::2] = shares[:, ::2] if columns == 1 else shares[:, ::2].round()
    return np.hstack([between, np.clip(low + shares * (high - low), low, high)])


def _emptied(probes: np.ndarray) -> np.ndarray:
    """Some of the points with zero in some or all of the columns that are amounts."""
    rng = np.random.default_rng(0)
    chances = np.where(np.arange(probes.shape[1]) % 8, 0, rng.uniform(0, 1.2, probes.shape[1]))
    amounts = amounts_among(probes)[:, None]
    return np.where(amounts & (rng.uniform(size=probes.shape) < chances), 0, probes)
