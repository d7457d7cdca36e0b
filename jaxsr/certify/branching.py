"""Branch and bound over the constants alone, with each box bounded against all rows at once."""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

import jax
import numpy as np

from jaxsr.certify.bound import DEPTH, Verdict, judge
from jaxsr.certify.certificate import GAP
from jaxsr.certify.enclosure import CODES, Code
from jaxsr.certify.planes import Question
from jaxsr.expressions.operators import ARITY
from jaxsr.fit.multistart import tie
from jaxsr.models.blocks import (
    SEARCH_ROWS,
    block_count,
    in_blocks,
    residuals_in_block,
    screening_order,
)
from jaxsr.models.linear_operator import blocked
from jaxsr.models.regression import Fitting
from jaxsr.models.separation import Separated
from jaxsr.runtime.compiled import serialisable, stage
from jaxsr.runtime.cores import spread

# What the compiled bound has room for. A box has a side for each nonlinear constant.
SIDES = 4
PARTS = 7
NODES = 256
COLUMNS = 24
BOXES = 128  # in one call
LANES = 4  # calls in a round, which the cores share
MOST_CUTS = 36  # of one side; a box that needs more holds a singular point
AIM = 0.98 * GAP  # which leaves a little of the gap for rounding
PROMISING = 3  # times the best norm: a point estimated below this is worth evaluating
BETTER = 1e-4  # of the best norm, by which a point must beat it to start a local fit
FAR = 0.9  # of a constant's value: a singular point nearer the answer stays in the box

serialisable(Verdict)


def within_reach(fitting: Fitting, separated: Separated) -> bool:
    """Whether the compiled bound can take a formula. With more sides it would not finish."""
    growth = [1 - ARITY[op] for part in separated.parts for op, _ in part]
    return (
        len(separated.nonlinear) <= SIDES
        and len(separated.parts) <= PARTS
        and len(growth) <= NODES
        and len(separated.columns) <= COLUMNS
        and np.cumsum(growth).max() <= len(separated.parts) + DEPTH
        # Intervals are summed end to end, which a negative share would turn round.
        and (fitting.mixing is None or fitting.mixing.matrix.min() >= 0)
    )


class Boxes(NamedTuple):
    ends: np.ndarray  # (boxes, 2, SIDES)
    bound: np.ndarray
    cuts: np.ndarray  # (boxes, SIDES): how often each side has been halved

    def where(self, chosen: np.ndarray) -> "Boxes":
        return Boxes(*(part[chosen] for part in self))


class Branching:
    """The boxes that may still hold a better fit than the best known.

    `improve` takes constants to start from, and returns the least loss known after a local fit with
    the answer's constants. An end of the box may be pulled in where `user_bounds` is infinite.
    Inside, losses are norms of the residuals.
    """

    def __init__(
        self,
        fitting: Fitting,
        separated: Separated,
        improve: Callable[[np.ndarray], tuple[float, np.ndarray]],
        user_bounds: np.ndarray,
    ) -> None:
        self.fitting = fitting
        self.separated = separated
        self.improve = improve
        self.box = fitting.bounds.copy()
        self.movable = np.isinf(user_bounds)
        self.question = jax.device_put(_question(fitting, separated))
        nonlinear = separated.nonlinear
        whole = np.pad(self.box[:, nonlinear], ((0, 0), (0, SIDES - len(nonlinear))))
        self.boxes = Boxes(whole[None], np.zeros(1), np.zeros((1, SIDES), int))
        self.answer = fitting.formula.constants
        self.best = self._norm(fitting.loss(self.answer))
        self.excess = 1.0  # the answer's norm over the best, where an alias of it fits a bit better
        self.exact = self._norm(fitting.tolerance)
        self.discarded = np.inf  # the least bound of any box that was ruled out
        self.stuck = False
        # Sides are cut evenly within this distance of zero, and by ratio beyond it.
        self.knee = np.abs(whole).max(axis=0) * 1e-5 + 1e-300
        self.knee[: len(nonlinear)] += np.abs(self.answer[nonlinear]) / 4
        self.judge = stage(judge, *self._arguments(self.boxes.ends))
        self.judge.ready()

    @property
    def lower_bound(self) -> float:
        """Of the mean loss, over all of `box`."""
        return self._loss(min(self.best, self.discarded, self.boxes.bound.min(initial=np.inf)))

    def hull(self) -> tuple[np.ndarray, float]:
        """The least box round the answer and all that is not ruled out; and the bound outside."""
        nonlinear = self.separated.nonlinear
        corners = self.boxes.ends[..., : len(nonlinear)].swapaxes(0, 1)
        points = np.vstack([self.answer[nonlinear], *corners])
        box = self.box.copy()
        box[:, nonlinear] = points.min(axis=0), points.max(axis=0)
        return box, self._loss(min(self.best, self.discarded))

    def run(self, seconds: float) -> None:
        """Go on until no box is left, or no more can be done."""
        deadline = monotonic() + seconds
        with spread() as mapper:
            while len(self.boxes.bound) and not self.stuck and monotonic() < deadline:
                self.advance(mapper)

    def advance(self, mapper: Callable[..., Iterable[Verdict]]) -> None:
        """Bound the boxes of the lowest bounds so far, and halve those that are not ruled out."""
        most = LANES * int(np.clip(16 * BOXES // self.question.blocks, 1, BOXES // 2))
        # Among boxes that have no bound yet, the smallest show soonest if one never will.
        order = np.lexsort((-self.boxes.cuts.sum(axis=1), self.boxes.bound))
        now = self.boxes.where(order[:most])
        later = self.boxes.where(order[most:])
        lanes = np.array_split(now.ends, min(LANES, len(now.bound)))
        verdict = Verdict._make(map(np.concatenate, zip(*mapper(self._judge, lanes), strict=True)))
        self._try_best_point(now.ends, verdict)
        now = now._replace(bound=np.maximum(verdict.bound, now.bound))
        live = now.bound < self._enough
        self.discarded = min(self.discarded, now.bound[~live].min(initial=np.inf))
        halves = self._halve(now.where(live), np.asarray(verdict.blame)[live])
        self.boxes = Boxes(*map(np.concatenate, zip(later, *halves, strict=True)))
        if (worn := self.boxes.cuts.max(axis=1) > MOST_CUTS).any():
            self.stuck = not self._leave_out(self.boxes.ends[np.argmax(worn)])

    @property
    def _enough(self) -> float:
        """The bound that rules a box out."""
        if self.best <= self.exact:
            return 0.0
        return self.best * self.excess * (1 - AIM) ** (1 / self.fitting.power)

    def _norm(self, loss: float) -> float:
        return (loss * len(self.fitting.y)) ** (1 / self.fitting.power)

    def _loss(self, norm: float) -> float:
        return float(norm**self.fitting.power / len(self.fitting.y))

    def _arguments(self, ends: np.ndarray) -> tuple[object, ...]:
        padded = np.resize(ends, (BOXES, 2, SIDES))
        count = np.int32(len(ends))
        return self.question, padded, count, np.float64(self.best), np.float64(self._enough)

    def _judge(self, ends: np.ndarray) -> Verdict:
        verdict = self.judge(*self._arguments(ends))
        return Verdict._make(np.asarray(part)[: len(ends)] for part in verdict)

    def _try_best_point(self, ends: np.ndarray, verdict: Verdict) -> None:
        """A local fit from the most promising point, if that is better than the best known."""
        estimates = np.where(verdict.bound < self._enough, verdict.estimate, np.inf)
        place = np.argmin(np.nan_to_num(estimates, nan=np.inf))
        if not estimates[place] < PROMISING * self.best:
            return
        low, high = ends[place]
        point = np.asarray(verdict.point[place])
        _, _, linear, nonlinear = self.separated
        constants = np.empty(len(linear) + len(nonlinear))
        constants[linear] = point[1 : 1 + len(linear)]
        constants[nonlinear] = (low + (point[-SIDES:] + 1) / 2 * (high - low))[: len(nonlinear)]
        constants = np.clip(constants, *self.box)
        if self._norm(self.fitting.loss(constants)) < self.best * (1 - BETTER):
            least, self.answer = self.improve(constants)
            self.best = self._norm(least)
            loss = self.fitting.loss(self.answer)
            ties = least < loss <= tie(self.fitting) * least
            self.excess = self._norm(loss) / self.best if ties else 1.0

    def _halve(self, boxes: Boxes, blame: np.ndarray) -> list[Boxes]:
        """Cut the side that most widens the values: evenly near zero, and by ratio far from it."""
        if not self.separated.nonlinear:
            self.stuck = len(boxes.bound) > 0
            return [boxes]
        low, high = boxes.ends.swapaxes(0, 1)
        stretched = np.arcsinh(boxes.ends / self.knee)
        widths = np.ptp(stretched, axis=1)
        cuts = np.sinh(stretched.mean(axis=1)) * self.knee
        cuts = np.where((low < 0) & (high > 0) & (widths > 1), 0, np.clip(cuts, low, high))
        # A side that still matters that near zero is under a logarithm or the like: go by decades.
        near, far = np.sort(np.abs(boxes.ends), axis=1).swapaxes(0, 1)
        deep = (far < self.knee / 30) & (near < far / 3) & ((low >= 0) | (high <= 0))
        inner = np.where(near > 0, np.sqrt(near) * np.sqrt(far), far * (far / self.knee))
        cuts = np.where(deep, np.sign(low + high) * inner, cuts)
        widths = np.where(deep, 0.03, widths)

        # Every side keeps a small priority, so that none goes uncut for ever.
        blame = np.nan_to_num(blame) + 1e-300
        priority = (blame / blame.sum(axis=1, keepdims=True) + 0.02) * np.sqrt(widths)
        side = np.arange(SIDES) == np.argmax(priority, axis=1, keepdims=True)
        below = np.stack([low, np.where(side, cuts, high)], axis=1)
        above = np.stack([np.where(side, cuts, low), high], axis=1)
        return [Boxes(ends, boxes.bound, boxes.cuts + side) for ends in (below, above)]

    def _leave_out(self, ends: np.ndarray) -> bool:
        """Pull the box in to just short of a point that no cutting settles, if that is allowed.

        At such a point every row has its pole at once, as `K + x**n` has at K = -1 and n = 0.
        """
        nonlinear = self.separated.nonlinear
        answer = self.answer[nonlinear]
        point = np.clip(answer, *ends[:, : len(nonlinear)])
        end = (point > answer).astype(int)
        distance = np.abs(point - answer) / (np.abs(answer) + 1e-300) * self.movable[end, nonlinear]
        side = int(np.argmax(distance))
        if distance[side] < FAR:
            return False
        edge = float(f"{point[side] + (answer[side] - point[side]) / 50:.2g}")
        if not min(point[side], answer[side]) < edge < max(point[side], answer[side]):
            return False
        self.box[end[side], nonlinear[side]] = edge
        sides = self.boxes.ends[:, :, side]
        sides[:] = np.clip(sides, *self.box[:, nonlinear[side]])
        self.boxes = self.boxes.where(np.ptp(sides, axis=1) > 0)
        return True


def _question(fitting: Fitting, separated: Separated) -> Question:
    """The problem in padded arrays, so that small tables all share one compiled bound."""
    rows = fitting.X.shape[1]
    mixing = fitting.mixing
    small = rows <= SEARCH_ROWS
    limits = np.zeros((2, PARTS if small else len(separated.parts)))
    limits[:, 0] = 1
    limits[:, 1 : len(separated.parts)] = fitting.bounds[:, separated.linear]

    # The first blocks have to stand for the whole table.
    order = slice(None) if mixing else screening_order(fitting.X, seed=0, count=rows)
    columns = separated.columns[:, order]
    used, blocks = block_count(rows)
    measured = np.stack([fitting.y, fitting.weights])[:, order]
    target, weights = in_blocks(measured, 0, blocks, 2, residuals_in_block(mixing)).swapaxes(0, 1)
    return Question._make(
        [
            _code(separated),
            in_blocks(columns, columns[:, :1], blocks, COLUMNS if small else len(columns)),
            target,
            weights,
            used,
            limits,
            np.int32(len(separated.parts)),
            np.int32(len(separated.nonlinear)),
            np.bool_(fitting.absolute),
            mixing and blocked(mixing, blocks),
        ]
    )


def _code(separated: Separated) -> Code:
    nodes = [
        (CODES.index(op), arg, 1 - ARITY[op], owner)
        for owner, part in enumerate(separated.parts)
        for op, arg in part
    ]
    case, arg, growth, owner = np.pad(nodes, ((0, NODES - len(nodes)), (0, 0))).T
    slot = np.cumsum(growth) - 1
    return Code._make(np.asarray(part, np.int32) for part in (case, arg, slot, owner, len(nodes)))
