"""A search's fixed inputs, and how a table of numbers becomes them.

Shapes are padded to a few classes, so that tables of similar size share compiled code.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax.tree_util import Partial

from jaxsr.data.precision import distinct_rows, last_digit
from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.expressions.operators import OPERATORS, VARIABLE
from jaxsr.expressions.postfix import nodes_of, pack
from jaxsr.models.blocks import BLOCK, SEARCH_ROWS, in_blocks, lay_out, magnitudes, output_sizes
from jaxsr.models.objective import Objective
from jaxsr.models.outer import interpreted
from jaxsr.search import probes
from jaxsr.search.admissible import Domain
from jaxsr.search.data import Data, Outer, constant_bounds, noise_weights, reading_sizes
from jaxsr.search.dimensions import Units
from jaxsr.search.edits.terms import Terms, library
from jaxsr.search.misfit import CONSTANT_NOISE, PROPORTIONAL_NOISE, Evidence
from jaxsr.search.shapes import tests
from jaxsr.settings import Settings

OUTER_NODES = (48, 640)  # the two sizes to which a known structure is padded
KERNEL_NODES, KERNEL_CONSTANTS = 60, 16  # beyond these, XLA hands a reduction to a library
UNLIMITED = 2**30
PRICED_SAMPLES = 100  # denser samples of the same runs give a junk term no more places to fit


class Task(NamedTuple):
    """All that it takes to fit and score a candidate."""

    objective: Objective
    evidence: Evidence
    domain: Domain

    def native(self, settings: Settings) -> bool:
        """Whether the work on a tree is known to hold nothing that a CPU kernel cannot."""
        small = settings.nodes <= KERNEL_NODES and settings.constants <= KERNEL_CONSTANTS
        safe = self.objective.bare or self.objective.kernel_safe
        return safe and small and not settings.parallel


class Problem(NamedTuple):
    """All that a search needs besides its state."""

    task: Task
    terms: Terms
    columns: HostOrTraced  # how many are not padding
    sizes: HostOrTraced  # (trees,): the logarithm of a typical output of each tree
    noises: HostOrTraced  # (2,): the noise models to try, which may be one model twice
    budget: HostOrTraced  # the most structures to fit


def pose(data: Data, settings: Settings, budget: int | None = None) -> Problem:
    """The problem of finding the trees for a table."""
    task = pose_task(data, settings)
    noises = [CONSTANT_NOISE, PROPORTIONAL_NOISE]
    if data.sigma is not None:
        noises = [noises[data.proportional]] * 2
    points = data.X if data.mixing else data.X[:, :BLOCK]
    return Problem(
        task,
        library(points, np.asarray(task.domain.allowed), settings.constants),
        columns=np.int32(len(data.X)),
        sizes=np.full(task.objective.trees, np.log(output_sizes(data.y, data.mixing)).mean()),
        noises=np.array(noises, np.int32),
        budget=np.int32(UNLIMITED if budget is None else min(UNLIMITED, budget)),
    )


def pose_task(data: Data, settings: Settings) -> Task:
    """Lay the rows out in blocks, with their weights under each noise model."""
    size = np.exp(np.log(reading_sizes(data.y)).mean())
    weights = noise_weights(data)
    # With equal geometric means, the two noise models' losses compare as their likelihoods do.
    weights /= size * np.exp(np.log(weights).mean(axis=1, keepdims=True))
    X = data.X if data.outer is None else np.vstack([data.X, data.outer.columns])
    bounds = constant_bounds(data, settings)
    objective = lay_out(X, data.y, weights, bounds, data.absolute, data.mixing)
    if data.outer is not None:
        objective = _inside(data.outer, objective, len(data.X))
    width = objective.X.shape[1]
    return Task(objective, _evidence(data, X, weights, size, width), _domain(data, width))


def _evidence(data: Data, X: np.ndarray, weights: np.ndarray, size: float, width: int) -> Evidence:
    number = data.y.dtype.type
    rows = data.mixing.measurements if data.mixing else len(data.y)
    independent = rows if data.mixing else distinct_rows(X, data.y)
    head = data.y[:SEARCH_ROWS]
    steps = weights[:, :SEARCH_ROWS] * last_digit(head, magnitudes(head))
    units = None
    if data.units is not None and data.outer is None:
        table: HostOrTraced = data.units.astype(number)
        columns: HostOrTraced = np.pad(table[:-1], ((0, width + 1 - len(table)), (0, 0)))
        units = Units(columns, table[-1:])
    return Evidence(
        rows=number(rows),
        independent=number(independent),
        rounding=np.mean(steps**2, axis=1) / 12,  # the variance of a uniform error
        variation=number(min(np.ptp(data.y) / size, 1)),
        columns=number(max(len(data.X), 1)),
        priced=number(min(independent, PRICED_SAMPLES) if data.mixing else independent),
        units=units,
    )


def _domain(data: Data, width: int) -> Domain:
    allowed: HostOrTraced = np.array([not o.arity or o.name in data.operators for o in OPERATORS])
    usable = [range(len(data.X))] if data.outer is None else data.outer.reach
    reach: HostOrTraced = np.array([np.isin(np.arange(width), each) for each in usable])
    points = probes.probes_of(data.X, data.down_to_zero).astype(data.y.dtype)
    shapes = data.shapes and tests(data.shapes, data.X, data.y, width)
    return Domain(allowed, reach, in_blocks(points, 0, probes.BLOCKS, width), shapes)


def _inside(outer: Outer, objective: Objective, columns: int) -> Objective:
    """The objective with the known structure round its trees, whose outputs that reads first."""
    trees = len(outer.reach)

    def place(column: int) -> int:
        return -1 - column if column < 0 else trees + columns + column

    nodes = [(op, place(arg) if op == VARIABLE else arg) for op, arg in nodes_of(outer.tree)]
    small = len(nodes) <= OUTER_NODES[0]
    structure = Partial(interpreted, pack(nodes, OUTER_NODES[not small]))
    reserved = np.int32(outer.constants)
    return replace(objective, outer=structure, trees=trees, reserved=reserved, kernel_safe=small)
