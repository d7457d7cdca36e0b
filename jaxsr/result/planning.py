"""The next experiment: the conditions under which the answer and its rivals differ most.

Two laws are separated by the chi-squared that one's prediction leaves the other, after the noise
and both laws' freedom to refit their constants are allowed for (Buzzi-Ferraris' criterion).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from jaxsr.data.noise import Noise
from jaxsr.errors import InputError, SimulationError
from jaxsr.expressions.printing import short
from jaxsr.inference.rivals import MOST_DELTA
from jaxsr.io.names import find
from jaxsr.result.records import Dynamics, Rival, Source

STEPS, LEGS = 4, 24  # of an input's profile, and of a run as it is planned
Forecast = tuple[np.ndarray, np.ndarray, np.ndarray]  # values, slopes in constants, and in a start


@dataclass(frozen=True)
class Experiment:
    """What to measure next.

    Attributes:
        conditions: A row's values; or a run's initial states and its constant inputs.
        separations: The chi-squared that it is expected to put between the answer and each rival.
        t, inputs: A run's sampling times, and each input at those times, held until the next.
    """

    conditions: dict[str, float]
    separations: list[float]
    t: np.ndarray | None = None
    inputs: dict[str, np.ndarray] | None = None

    def to_dict(self) -> dict[str, Any]:
        report = {"conditions": dict(self.conditions), "separations": list(self.separations)}
        if self.t is None or self.inputs is None:
            return report
        return report | {
            "t": self.t.tolist(),
            "inputs": {n: v.tolist() for n, v in self.inputs.items()},
        }

    def __str__(self) -> str:
        values = ", ".join(f"{name} = {short(value)}" for name, value in self.conditions.items())
        lines = [f"Measure at {values}."]
        if self.t is not None:
            lines = [
                f"Start at {values}, and take {len(self.t)} samples up to time {short(self.t[-1])}."
            ]
            for name, profile in (self.inputs or {}).items():
                steps = np.flatnonzero(np.diff(profile, prepend=np.nan) != 0)
                if name not in self.conditions:
                    levels = (f"{short(profile[k])} from {short(self.t[k])}" for k in steps)
                    lines.append(f"Set {name} to {', '.join(levels)}.")
        gains = ", ".join(short(gain, 2) for gain in self.separations)
        lines.append(f"Expected chi-squared against each rival: {gains}.")
        if min(self.separations) < MOST_DELTA:
            lines.append("That is too little to settle it: repeat it, or allow wider ranges.")
        return "\n".join(lines)


def plan(
    laws: Sequence[Rival], source: Source, noise: Noise, dynamics: Dynamics | None, ranges: Any
) -> Experiment:
    """The best experiment within `ranges`. The first of the laws is the answer."""
    names = list(source.symbols)
    box, duration = source.ranges.copy(), dynamics.duration if dynamics else 0.0
    if not isinstance(ranges or {}, Mapping):
        raise InputError("ranges must map each column to its (lowest, highest) value")
    for name, given in (ranges or {}).items():
        column = find(str(name), [*names, *([dynamics.time] if dynamics else [])])
        ends = _ends(column, given)
        if dynamics is None or column != dynamics.time:
            box[names.index(column)] = ends
        elif not (duration := float(np.ptp(ends) or ends[0])) > 0:
            raise InputError(f"the range of {column!r} must be longer than 0")
    with np.errstate(all="ignore"):
        if dynamics is None:
            return _row(laws, names, box, noise)
        return _run(laws, source, box, noise, dynamics, duration)


def _ends(name: str, given: Any) -> np.ndarray:
    try:
        ends = np.broadcast_to(np.array(given, float), 2)
    except (TypeError, ValueError):
        ends = np.full(2, np.nan)
    if not -np.inf < ends[0] <= ends[1] < np.inf:
        raise InputError(
            f"the range of {name!r} must be a number or (lowest, highest), not {given!r}"
        )
    return ends


def _row(laws: Sequence[Rival], names: list[str], box: np.ndarray, noise: Noise) -> Experiment:
    def separate(points: np.ndarray) -> np.ndarray:
        forecasts = []
        for law in laws:
            trees, count = law.formula.each(), len(points)
            values = np.stack([each(points.T, count) for each in trees], axis=1)
            slopes = np.stack([each.jacobian(points.T, count).T for each in trees], axis=1)
            forecasts.append((values, slopes, slopes[:, :, :0]))
        return _separations(laws, forecasts, noise.at(forecasts[0][0]))

    point, gains = _maximise(separate, laws, box, 2048)
    return Experiment(dict(zip(names, point.tolist(), strict=True)), gains)


def _run(
    laws: Sequence[Rival],
    source: Source,
    box: np.ndarray,
    noise: Noise,
    dynamics: Dynamics,
    duration: float,
) -> Experiment:
    from jaxsr.models.simulation import with_sensitivities

    names, n, samples = list(source.symbols), len(source.targets), dynamics.samples
    steps = int(np.clip((samples - 1) // 3, 1, STEPS))
    legs = max(min(LEGS, samples - 1) // steps, 1) * steps
    levels = [1 if name in dynamics.conditions else steps for name in names[n:]]
    scale = np.abs(source.ranges[:n]).max(axis=1) + 1e-100

    def profiles(point: np.ndarray, count: int, of: int) -> np.ndarray:
        """The inputs at the start of each of `count` legs, when `of` legs make the run."""
        parts = np.split(point[n:], np.cumsum(levels))[:-1]
        values = [p[np.minimum(np.arange(count) * len(p) // of, len(p) - 1)] for p in parts]
        if dynamics.time in names:
            values[names.index(dynamics.time) - n] = (np.arange(count) + 0.5) * duration / of
        return np.reshape(values, (len(levels), count))

    def separate(points: np.ndarray) -> np.ndarray:
        forecasts = []
        for law in laws:
            runs = [
                with_sensitivities(
                    law.formula, scale, p[:n], profiles(p, legs, legs).T, duration / legs
                )
                for p in points
            ]
            layers = np.reshape(runs, (len(points), (legs + 1) * n, -1))
            forecasts.append((layers[..., 0], layers[..., 1 + n :], layers[..., 1 : 1 + n]))
        sigma = noise.at(forecasts[0][0].reshape(len(points), -1, n)).reshape(len(points), -1)
        return _separations(laws, forecasts, sigma * np.sqrt((legs + 1) / samples))

    point, gains = _maximise(separate, laws, np.repeat(box, [1] * n + levels, axis=0), 40)
    inputs = dict(zip(names[n:], profiles(point, samples, samples - 1), strict=True))
    inputs.pop(dynamics.time, None)
    conditions = dict(zip(names, point[:n].tolist(), strict=False))
    conditions |= {name: float(inputs[name][0]) for name in dynamics.conditions}
    return Experiment(conditions, gains, np.linspace(0, duration, samples), inputs)


def _separations(
    laws: Sequence[Rival], forecasts: Sequence[Forecast], sigma: np.ndarray
) -> np.ndarray:
    """For each pair of laws and each experiment; NaN where one of the two is not defined."""
    loose = []
    for law, (_, slopes, starts) in zip(laws, forecasts, strict=True):
        std = np.sqrt(np.diag(law.covariance)) + 1e-150
        variances, axes = np.linalg.eigh(law.covariance / std / std[:, None])
        root = std[:, None] * axes * np.sqrt(np.maximum(variances, 0))
        # The start of the new run will be fitted too, so a difference that it can absorb is none.
        parts = slopes @ root, starts * 30 * sigma[:, : starts.shape[2], None].swapaxes(1, 2)
        loose.append(
            np.nan_to_num(np.concatenate(parts, axis=2) / sigma[:, :, None], posinf=0, neginf=0)
        )
    gains = []
    for a, b in combinations(range(len(laws)), 2):
        gap, freedom = (forecasts[a][0] - forecasts[b][0]) / sigma, np.dstack([loose[a], loose[b]])
        axes, sizes, _ = np.linalg.svd(freedom, full_matrices=False)
        along = np.einsum("erk,er->ek", axes, gap)
        rest = gap - np.einsum("erk,ek->er", axes, along)
        gains.append(np.sum(rest**2, axis=1) + np.sum(along**2 / (1 + sizes**2), axis=1))
    return np.array(gains)


def _maximise(
    separate: Callable[[np.ndarray], np.ndarray], laws: Sequence[Rival], box: np.ndarray, count: int
) -> tuple[np.ndarray, list[float]]:
    """Draw points that favour the box's faces, and then vary some coordinates of the best."""
    rng, (low, high) = np.random.default_rng(0), box.T
    weights = np.array([np.exp(-(a.delta + b.delta) / 4) for a, b in combinations(laws, 2)])
    best, point, gains = -np.inf, low, np.zeros(len(weights))
    for keep in (0, 0, 0.7):
        shares = np.clip(rng.uniform(-0.6, 1.6, (count, len(box))), 0, 1)
        by_ratio = (low > 0) & (rng.uniform(size=shares.shape) < 0.5)
        points = np.where(by_ratio, low * (high / low) ** shares, low + shares * (high - low))
        points = np.where(rng.uniform(size=shares.shape) < keep, point, np.clip(points, low, high))
        found = separate(points)
        merits = np.nan_to_num(
            weights @ np.log1p(found), nan=-np.inf, posinf=-np.inf, neginf=-np.inf
        )
        if merits[top := np.argmax(merits)] > best:
            best, point, gains = merits[top], points[top], found[:, top]
    if best < 0:
        raise SimulationError("some rival is undefined everywhere in those ranges")
    return point, gains[: len(laws) - 1].tolist()
