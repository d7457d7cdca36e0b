"""Branch and bound over the constants alone, with each box bounded against all rows at once."""

from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsr.certify.bound import DEPTH, Verdict, judge
from jaxsr.certify.certificate import GAP
from jaxsr.certify.enclosure import CODES, Code
from jaxsr.certify.planes import Question
from jaxsr.certify.separation import Separated
from jaxsr.expressions.operators import ARITY
from jaxsr.models.blocks import (
    SEARCH_ROWS,
    block_count,
    in_blocks,
    residuals_in_block,
    screening_order,
)
from jaxsr.models.linear_operator import blocked
from jaxsr.models.regression import Fitting
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import spread

SIDES, PARTS, NODES, COLUMNS = 4, 7, 256, 24
LANES, BOXES = 4, 128  # boxes in each lane of a round
MOST_CUTS = 36  # of one side; a box that needs more holds a singular point

jax.export.register_namedtuple_serialization(Verdict, serialized_name="jaxsr.Verdict")


def within_reach(separated: Separated) -> bool:
    """Whether the compiled bound has room for a formula. With more sides it would not finish."""
    growth = [1 - ARITY[op] for part in separated.parts for op, _ in part]
    sizes = len(separated.curved), len(separated.parts), len(growth), len(separated.columns)
    fits = all(np.less_equal(sizes, (SIDES, PARTS, NODES, COLUMNS)))
    return fits and np.cumsum(growth).max() <= len(separated.parts) + DEPTH


class Boxes(NamedTuple):
    ends: np.ndarray  # (boxes, 2, SIDES)
    bound: np.ndarray
    cuts: np.ndarray  # (boxes, SIDES): how often each side has been halved

    def where(self, chosen: Any) -> "Boxes":
        return Boxes(*(part[chosen] for part in self))


class Branching:
    """The boxes that may still hold a better fit than the best known.

    `improve` takes constants to start from, and returns the least loss known after a local fit with
    the answer's constants. `movable` marks the ends of the box that the user did not set.
    """

    def __init__(
        self,
        fitting: Fitting,
        separated: Separated,
        improve: Callable[[np.ndarray], tuple[float, np.ndarray]],
        movable: Any = False,
    ) -> None:
        self.fitting, self.separated, self.improve = fitting, separated, improve
        self.box, self.movable = (
            fitting.bounds.copy(),
            np.broadcast_to(movable, fitting.bounds.shape),
        )
        self.question = jax.device_put(_question(fitting, separated))
        curved, self.answer = separated.curved, fitting.formula.constants
        whole = np.pad(self.box[:, curved], ((0, 0), (0, SIDES - len(curved))))
        self.boxes = Boxes(whole[None], np.zeros(1), np.zeros((1, SIDES), int))
        self.best = self._norm(fitting.loss(self.answer))
        self.discarded = np.inf  # the least bound of any box that was ruled out
        self.stuck = False
        self.knee = np.abs(whole).max(axis=0) * 1e-5 + 1e-300
        self.knee[: len(curved)] += np.abs(self.answer[curved]) / 4
        self.judge = stage(judge, *self._arguments(self.boxes.ends))
        self.judge.ready()

    @property
    def lower_bound(self) -> float:
        """Of the mean loss, over all of `box`."""
        return self._loss(min(self.best, self.discarded, self.boxes.bound.min(initial=np.inf)))

    def hull(self) -> tuple[np.ndarray, float]:
        """The least box round the answer and all that is not ruled out; and the bound outside."""
        box, curved = self.box.copy(), self.separated.curved
        points = np.vstack(
            [self.answer[curved], *self.boxes.ends.swapaxes(0, 1)[..., : len(curved)]]
        )
        box[:, curved] = points.min(axis=0), points.max(axis=0)
        return box, self._loss(min(self.best, self.discarded))

    def run(self, seconds: float) -> None:
        """Go on until no box is left, or no more can be done."""
        deadline = monotonic() + seconds
        with spread() as mapper:
            while len(self.boxes.bound) and not self.stuck and monotonic() < deadline:
                self.advance(mapper)

    def advance(self, mapper: Callable[..., Any]) -> None:
        """Bound the boxes of the lowest bounds so far, and halve those that are not ruled out."""
        most = LANES * int(np.clip(16 * BOXES // self.question.blocks, 1, BOXES // 2))
        # Among boxes that have no bound yet, the smallest show soonest if one never will.
        order = np.lexsort((-self.boxes.cuts.sum(axis=1), self.boxes.bound))
        now, later = self.boxes.where(order[:most]), self.boxes.where(order[most:])
        lanes = np.array_split(now.ends, min(LANES, len(now.bound)))
        parts: Any = map(np.concatenate, zip(*mapper(self._judge, lanes), strict=True))
        verdict = Verdict(*parts)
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
        exact = self.best <= self._norm(self.fitting.tolerance)
        return 0.0 if exact else self.best * (1 - 0.98 * GAP) ** (1 / self.fitting.power)

    def _norm(self, loss: float) -> float:
        return (loss * len(self.fitting.y)) ** (1 / self.fitting.power)

    def _loss(self, norm: float) -> float:
        return float(norm**self.fitting.power / len(self.fitting.y))

    def _arguments(self, ends: np.ndarray) -> tuple[Any, ...]:
        padded, count = np.resize(ends, (BOXES, 2, SIDES)), np.int32(len(ends))
        return self.question, padded, count, np.float64(self.best), np.float64(self._enough)

    def _judge(self, ends: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(part)[: len(ends)] for part in self.judge(*self._arguments(ends))]

    def _try_best_point(self, ends: np.ndarray, verdict: Verdict) -> None:
        """A local fit from the most promising point, if that is better than the best known."""
        estimates = np.where(verdict.bound < self._enough, verdict.estimate, np.inf)
        place = np.argmin(np.nan_to_num(estimates, nan=np.inf))
        if not estimates[place] < 3 * self.best:
            return
        (low, high), point = ends[place], np.asarray(verdict.point[place])
        linear, curved = self.separated.linear, self.separated.curved
        constants = np.empty(len(linear) + len(curved))
        constants[linear] = point[1 : 1 + len(linear)]
        constants[curved] = (low + (point[-SIDES:] + 1) / 2 * (high - low))[: len(curved)]
        constants = np.clip(constants, *self.box)
        if self._norm(self.fitting.loss(constants)) < self.best * (1 - 1e-4):
            loss, self.answer = self.improve(constants)
            self.best = self._norm(loss)

    def _halve(self, boxes: Boxes, blame: np.ndarray) -> list[Boxes]:
        """Cut the side that most widens the values: evenly near zero, and by ratio far from it."""
        if not self.separated.curved:
            self.stuck = len(boxes.bound) > 0
            return [boxes]
        low, high = boxes.ends.swapaxes(0, 1)
        stretched = np.arcsinh(boxes.ends / self.knee)
        cuts, widths = np.sinh(stretched.mean(axis=1)) * self.knee, np.ptp(stretched, axis=1)
        cuts = np.where((low < 0) & (high > 0) & (widths > 1), 0, np.clip(cuts, low, high))
        # A side that still matters that near zero is under a logarithm or the like: go by decades.
        near, far = np.sort(np.abs(boxes.ends), axis=1).swapaxes(0, 1)
        deep = (far < self.knee / 30) & (near < far / 3) & ((low >= 0) | (high <= 0))
        inner = np.where(near > 0, np.sqrt(near) * np.sqrt(far), far * (far / self.knee))
        cuts, widths = (
            np.where(deep, np.sign(low + high) * inner, cuts),
            np.where(deep, 0.03, widths),
        )

        blame = np.nan_to_num(blame) + 1e-300
        urgency = (blame / blame.sum(axis=1, keepdims=True) + 0.02) * np.sqrt(widths)
        side = np.arange(SIDES) == np.argmax(urgency, axis=1, keepdims=True)
        halves = (low, np.where(side, cuts, high)), (np.where(side, cuts, low), high)
        return [Boxes(np.stack(ends, axis=1), boxes.bound, boxes.cuts + side) for ends in halves]

    def _leave_out(self, ends: np.ndarray) -> bool:
        """Pull the box in to just short of a point that no cutting settles, if that is allowed.

        At such a point every row has its pole at once, as `K + x**n` has at K = -1 and n = 0.
        """
        curved = self.separated.curved
        answer, count = self.answer[curved], len(curved)
        point = np.clip(answer, *ends[:, :count])
        which = (point > answer).astype(int)
        distance = np.abs(point - answer) / (np.abs(answer) + 1e-300) * self.movable[which, curved]
        side = int(np.argmax(distance))
        if distance[side] < 0.9:
            return False
        edge = float(f"{point[side] + (answer[side] - point[side]) / 50:.2g}")
        if not min(point[side], answer[side]) < edge < max(point[side], answer[side]):
            return False
        self.box[which[side], curved[side]] = edge
        self.boxes.ends[:, :, side] = np.clip(
            self.boxes.ends[:, :, side], *self.box[:, curved[side]]
        )
        self.boxes = self.boxes.where(np.ptp(self.boxes.ends[:, :, side], axis=1) > 0)
        return True


def _question(fitting: Fitting, separated: Separated) -> Question:
    rows, mixing = fitting.X.shape[1], fitting.mixing
    small = rows <= SEARCH_ROWS
    nodes = [
        (CODES.index(op), n, 1 - ARITY[op], j) for j, p in enumerate(separated.parts) for op, n in p
    ]
    case, arg, growth, owner = np.pad(nodes, ((0, NODES - len(nodes)), (0, 0))).T
    code: Any = [
        np.asarray(part, np.int32) for part in (case, arg, np.cumsum(growth) - 1, owner, len(nodes))
    ]
    limits = np.zeros((2, PARTS if small else len(separated.parts)))
    limits[:, 0], limits[:, 1 : len(separated.parts)] = 1, fitting.bounds[:, separated.linear]

    # The first blocks have to stand for the whole table.
    order = slice(None) if mixing else screening_order(fitting.X, seed=0, count=rows)
    columns = separated.columns[:, order]
    used, blocks = block_count(rows)
    target, weights = in_blocks(
        np.stack([fitting.y, fitting.weights])[:, order], 0, blocks, 2, residuals_in_block(mixing)
    ).swapaxes(0, 1)
    fields: Any = (
        in_blocks(columns, columns[:, :1], blocks, COLUMNS if small else len(columns)),
        target,
        weights,
        used,
        limits,
        np.int32(len(separated.parts)),
        np.int32(len(separated.curved)),
        np.bool_(fitting.absolute),
        mixing and blocked(mixing, blocks),
    )
    return Question(Code(*code), *fields)
