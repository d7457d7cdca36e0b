"""Profile likelihoods: how the fit worsens as one constant moves and the others follow it.

A point's *height* is the square root of its chi-squared over the best fit's. For a linear model it
is the distance in standard errors, so the two kinds of interval agree there.
"""

from typing import NamedTuple

import numpy as np

from jaxsr.inference.local_fit import LocalFit
from jaxsr.inference.uncertainty import Uncertainty

# Of a constant's value. If every interval is narrower, the model is as good as linear over them.
WIDE = 0.25
# Of half the interval. An end that is off by this much costs about one point of coverage.
MISLEADING = 0.2
NARROW = 0.9  # of its value: a profile interval within this determines a constant after all
MOST_PROFILED = 8  # constants, the least certain first
MOST_OBSERVATIONS = 20_000  # past which a profile would take longer than the fit
TABLE_STRIDE = 0.3  # in height, between the rows of a profile that is asked for
TABLE_REACH = 1.4  # times the height of the 95% interval's ends
MOST_STEPS = 60
MOST_FAILURES = 8  # steps to where the model has no value; after so many it is taken to end there
AS_GOOD_AS_ZERO = 1e-50  # of the fitted value
EXTREME = 1e100  # by which another constant may grow or shrink, short of overflow
JUMP = 1e-4  # of the value: a step so short is taken however steeply it rises
STEEPEST = 2.5  # strides that one step may rise
FASTEST_GROWTH = 4.0  # of a step over the one before
FASTEST_FALL = 8.0  # of a constant towards zero, in one step,
PLATEAU_FALL = 1e3  # and after a step that rose by less than
PLATEAU_RISE = 1e-3
FAR = 1e3  # times the value and its error, past which an interval counts as unbounded
MOST_ELASTICITY = 4.0  # for one constant to follow another as a power
END_ITERATIONS = 5
END_ACCURACY = 0.01  # in height


class Point(NamedTuple):
    value: float
    height: float
    constants: np.ndarray


def profile(fit: LocalFit, place: int) -> list[Point]:
    """Points of one constant's profile in rising order, to beyond the ends of its interval."""
    reach = TABLE_REACH * fit.uncertainty.heights[place]
    below, above = (_Walk(fit, place, side).to(reach, TABLE_STRIDE) for side in (-1, 1))
    return [*below[:0:-1], *above]


def with_profile_intervals(fit: LocalFit) -> Uncertainty:
    """The fit's uncertainty, with profile intervals for the constants whose linear ones mislead."""
    errors = fit.uncertainty
    constants = fit.best.constants
    with np.errstate(all="ignore"):
        widths = np.nan_to_num(errors.margin / np.abs(constants))
    if not np.any(widths > WIDE) or fit.dataset.observations.count > MOST_OBSERVATIONS:
        return errors
    # Absolute loss has corners, at which the local fits stop short.
    if fit.likelihood.absolute or fit.exact:
        return errors

    limits = np.full((len(constants), 2), np.nan)
    for place in np.argsort(-widths)[:MOST_PROFILED].tolist():
        if not widths[place] > WIDE / 2 or (fit.spent and fit.spent()):
            break
        walks = [_Walk(fit, place, side) for side in (-1, 1)]
        margin = errors.margin[place]
        if margin < np.inf and all(walk.is_linear() for walk in walks):
            continue
        ends = np.array([walk.end() for walk in walks])
        if margin == np.inf:
            # A fit that has run off towards infinity is flat there, yet may have a limit behind it.
            if any(walk.points[-1].height >= walk.height for walk in walks):
                limits[place] = ends
        elif np.abs(np.abs(ends - constants[place]) - margin).max() > MISLEADING * margin:
            limits[place] = ends
    if np.isnan(limits).all():
        return errors
    narrow = np.all(np.abs(limits.T - constants) < np.abs(constants) * NARROW, axis=0)
    determined = (errors.determined | narrow) & ~np.isinf(limits).any(axis=1)
    return errors._replace(limits=limits, determined=determined)


class _Walk:
    """Along one side of a profile, in steps that adapt so that each rises about equally."""

    def __init__(self, fit: LocalFit, place: int, side: int) -> None:
        self.fit = fit
        self.place = place
        self.side = side
        self.bound = fit.bounds[int(side > 0), place]
        self.std = fit.uncertainty.std[place]
        self.height = fit.uncertainty.heights[place]  # at the end of the interval
        self.points = [Point(float(fit.best.constants[place]), 0.0, fit.best.constants)]
        self.trend = fit.uncertainty.trend(place)  # of all constants, as this one moves
        self.ended = False  # whether it met a bound, or the end of the model's domain

    def is_linear(self) -> bool:
        """Whether the profile has about the right height at the linear interval's end."""
        value = self.points[0].value + self.side * self.height * self.std
        if self.side * (value - self.bound) > 0:
            return False
        return abs(self._at(value).height / self.height - 1) < MISLEADING / 2

    def end(self) -> float:
        """The end of the 95% interval."""
        outside = self.to(self.height, self.height / 2)[-1]
        if outside.height < self.height:
            if self.ended:
                return outside.value
            return 0.0 if self.side * outside.value < 0 else self.side * np.inf
        inside = self.points[-2]
        for _ in range(END_ITERATIONS):
            share = (self.height - inside.height) / (outside.height - inside.height)
            point = self._at(inside.value + share * (outside.value - inside.value))
            if not END_ACCURACY < abs(point.height - self.height) < np.inf:
                break
            inside, outside = (point, outside) if point.height < self.height else (inside, point)
        return point.value

    def to(self, reach: float, stride: float) -> list[Point]:
        """The points from the best fit up to the height `reach`, or as far as there are any."""
        size = abs(self.points[0].value)
        scale = self.std if 0 < self.std < np.inf else size or 1.0
        step = stride * scale
        zero_tried = False
        failures = 0
        fall = FASTEST_FALL
        for _ in range(MOST_STEPS):
            last = self.points[-1]
            self.ended = last.value == self.bound or failures == MOST_FAILURES
            gone = (
                abs(last.value) > FAR * (size + scale)
                or 0 < abs(last.value) < AS_GOOD_AS_ZERO * size
            )
            if self.ended or gone or self._is_extreme(last) or last.height >= reach:
                break
            value = last.value + self.side * step
            value = min(value, self.bound) if self.side > 0 else max(value, self.bound)

            # A long step across zero could land on another branch, behind a pole.
            if last.value and value / last.value < 1 / fall:
                if not zero_tried and self.side * self.bound >= 0:
                    zero_tried = True
                    if (zero := self._at(0.0)).height < reach:
                        self._add(zero)
                        continue
                value = last.value / fall

            point = self._at(value)
            rise = point.height - last.height
            step = abs(value - last.value)
            fall = PLATEAU_FALL if rise < PLATEAU_RISE else FASTEST_FALL
            if rise < STEEPEST * stride or (rise < np.inf and step < JUMP * min(abs(value), scale)):
                self._add(point)
                step *= stride / max(rise, stride / FASTEST_GROWTH)
            else:
                failures += rise == np.inf
                step /= STEEPEST
        return self.points

    def _is_extreme(self, point: Point) -> bool:
        with np.errstate(all="ignore"):
            ratios = np.abs(point.constants / self.points[0].constants)
        ratios = ratios[(ratios > 0) & (ratios < np.inf)]
        return bool(np.any((ratios > EXTREME) | (ratios < 1 / EXTREME)))

    def _add(self, point: Point) -> None:
        last = self.points[-1]
        if point.value != last.value:
            self.trend = (point.constants - last.constants) / (point.value - last.value)
            self.points.append(point)

    def _at(self, value: float) -> Point:
        fitted = self.fit.held(self.place, value, self._start(value))
        return Point(value, max(self.fit.delta(fitted), 0) ** 0.5, fitted.constants)

    def _start(self, value: float) -> np.ndarray:
        """The other constants follow their trend: as powers if they can, which suits a product."""
        last = self.points[-1]
        with np.errstate(all="ignore"):
            straight = last.constants + self.trend * (value - last.value)
            if np.sign(value) * np.sign(last.value) <= 0:
                return straight
            elasticity = self.trend * last.value / last.constants
            power = last.constants * (value / last.value) ** elasticity
        return np.where(np.abs(elasticity) < MOST_ELASTICITY, power, straight)
