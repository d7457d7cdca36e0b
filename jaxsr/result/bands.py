"""A result's bands: where the true law's values lie, or new measurements."""

import warnings
from collections.abc import Callable, Collection
from numbers import Real

import numpy as np

from jaxsr.errors import ExtrapolationWarning, InputError
from jaxsr.inference import bands
from jaxsr.inference.uncertainty import quantile
from jaxsr.io.names import matches
from jaxsr.result.labelled import LawRows, evaluated
from jaxsr.result.records import Record

Simulated = dict[str, np.ndarray]  # a table of runs, times and values


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")


def of_rows(record: Record, rows: LawRows, level: float, new_labels: bool = False) -> np.ndarray:
    """Half the band of each target's law on those rows, as (rows, targets)."""
    law = record.law
    if rows.labels or law.random:

        def values_at(moved: Record) -> np.ndarray:
            return evaluated(moved.law.formula, moved.law, moved.source, rows)

        return of_curves(record, values_at, level, new_labels or rows.labels.keys())
    jacobians = (each.jacobian(rows.columns, rows.count) for each in law.formula.each())
    deviations = [bands.deviations(jacobian, law.uncertainty) for jacobian in jacobians]
    return law.uncertainty.quantile(level) * np.column_stack(deviations)


def of_curves(
    record: Record,
    values_at: Callable[[Record], np.ndarray],
    level: float,
    scattered: Collection[str] | bool = True,
) -> np.ndarray:
    """Half the band of any (rows, columns) that follow from a record, as a run's states do.

    A row without a known label has a random constant's common value. If its column is among the
    `scattered`, the row is of a new label, and the band covers the scatter too.
    """
    unknowns = _Unknowns(record)
    errors = record.law.uncertainty
    differences = bands.Differences(
        lambda point: values_at(unknowns.record_at(point)), unknowns.point, unknowns.sizes
    )
    within = differences.variance(unknowns.root)
    between = np.zeros_like(within)
    for name, scatter in record.law.random.items():
        # The scatter, and the error that it leaves in the common value, rest on the labels alone.
        labels = len(scatter.deviations)
        variance = differences.variance(unknowns.new_label(name))
        within = np.maximum(within - variance / labels, 0)
        new = scattered if isinstance(scattered, bool) else scatter.column in scattered
        between += quantile(labels - 1, level) ** 2 * variance * (new + 1 / labels)
    margins = np.sqrt(errors.quantile(level) ** 2 * within + between)
    return np.where(differences.lost(unknowns.flat), np.inf, margins)


class _Unknowns:
    """A law's constants, and then the deviations of each random one, as one point."""

    def __init__(self, record: Record) -> None:
        self.record = record
        law = record.law
        errors = law.uncertainty
        constants = law.formula.constants
        # A constant that happens to be near zero must not make the steps vanish in rounding.
        own = np.abs(constants) + bands.STEP * np.where(np.isfinite(errors.std), errors.std, 0)
        points = [constants]
        sizes = [own]
        roots = [np.pad(errors.spread, ((0, 0), (0, len(law.random))))]
        self.places = {}
        for name, scatter in law.random.items():
            count = len(scatter.deviations)
            self.places[name] = sum(map(len, points)) + np.arange(count)
            points.append(np.array([*scatter.deviations.values()]))
            size = 1 if scatter.relative else own[law.names.index(name)] + scatter.std
            sizes.append(np.full(count, size))
            unknown = np.zeros((count, roots[0].shape[1]))
            roots.append(unknown if scatter.errors is None else scatter.errors)
        self.point = np.concatenate(points)
        self.sizes = np.concatenate(sizes)
        self.root = np.vstack(roots)
        self.flat = np.pad(errors.flat_directions, ((0, len(self.point) - len(constants)), (0, 0)))

    def record_at(self, point: np.ndarray) -> Record:
        record = self.record.with_constants(point[: len(self.record.law.names)])
        random = {}
        for name, scatter in record.law.random.items():
            deviations = zip(scatter.deviations, point[self.places[name]].tolist(), strict=True)
            random[name] = scatter._replace(deviations=dict(deviations))
        return record._replace(law=record.law._replace(random=random))

    def new_label(self, name: str) -> np.ndarray:
        """The move of a random constant by its scatter, which leaves the known labels in place."""
        law = self.record.law
        scatter = law.random[name]
        place = law.names.index(name)
        direction = np.zeros((len(self.point), 1))
        direction[place] = scatter.std * (self.point[place] if scatter.relative else 1)
        direction[self.places[name]] = -scatter.std
        return direction


def of_noise(record: Record, values: np.ndarray, level: float) -> np.ndarray:
    """Half the interval of measurements round their true values (rows, targets)."""
    quality = record.quality
    errors = record.law.uncertainty
    factor = errors.quantile(level)
    if quality.absolute and quality.mae:
        count = record.source.rows * len(record.measured)
        peakedness = np.sqrt(quality.rss / count) / quality.mae
        factor = bands.absolute_error_quantile(peakedness, errors, level)
    return factor * quality.noise.at(values)


def simulated_names(table: Simulated, record: Record) -> list[str]:
    """The columns of a simulated table that the law gave, without those of runs and times."""
    time = record.dynamics and record.dynamics.time
    return [name for name, cells in table.items() if cells.dtype.kind == "f" and name != time]


def of_runs(
    record: Record,
    simulate: Callable[[Record], Simulated],
    level: float,
    noise: bool,
    headers: Collection[str],
) -> tuple[Simulated, Simulated]:
    """The two edges of the band round a simulated table. `headers` are those it was made from."""
    simulated = simulate(record)
    names = simulated_names(simulated, record)

    def values_at(moved: Record) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            table = simulate(moved)
        return np.column_stack([table[name] for name in names])

    labelled = [s.column for s in record.law.random.values() if matches(s.column, headers)]
    margins = dict(
        zip(names, of_curves(record, values_at, level, noise or labelled).T, strict=True)
    )
    if noise:
        targets = record.measured
        measured = np.column_stack([simulated[name] for name in targets])
        for name, margin in zip(targets, of_noise(record, measured, level).T, strict=True):
            margins[name] = np.hypot(margins[name], margin)
    low = simulated | {name: simulated[name] - margin for name, margin in margins.items()}
    high = simulated | {name: simulated[name] + margin for name, margin in margins.items()}
    return low, high
