"""A result's bands: where the true law's values lie, or new measurements."""

import warnings
from collections.abc import Callable
from numbers import Real

import numpy as np

from jaxsr.errors import ExtrapolationWarning, InputError
from jaxsr.inference import bands
from jaxsr.result.records import Record

Simulated = dict[str, np.ndarray]  # a table of runs, times and values


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}")


def of_rows(
    record: Record, columns: np.ndarray | dict[int, np.ndarray], rows: int, level: float
) -> np.ndarray:
    """Half the band of each target's law at those columns, as (rows, targets)."""
    errors = record.law.uncertainty
    laws = record.law.formula.each()
    deviations = [bands.deviations(law.jacobian(columns, rows), errors) for law in laws]
    return errors.quantile(level) * np.column_stack(deviations)


def of_curves(
    record: Record, values_at: Callable[[np.ndarray], np.ndarray], level: float
) -> np.ndarray:
    """Half the band of any (rows, columns) that follow from the constants, as a run's states do."""
    errors = record.law.uncertainty
    deviations = bands.deviations_by_differences(values_at, record.law.formula.constants, errors)
    return errors.quantile(level) * deviations


def of_noise(record: Record, values: np.ndarray, level: float) -> np.ndarray:
    """Half the interval of measurements round their true values (rows, targets)."""
    quality = record.quality
    deviations = quality.noise.at(values)
    return bands.noise_margin(deviations, record.law.uncertainty, level, quality.absolute)


def simulated_names(table: Simulated, record: Record) -> list[str]:
    """The columns of a simulated table that the law gave, without those of runs and times."""
    time = record.dynamics and record.dynamics.time
    return [name for name, cells in table.items() if cells.dtype.kind == "f" and name != time]


def of_runs(
    record: Record, simulate: Callable[[Record], Simulated], level: float, noise: bool
) -> tuple[Simulated, Simulated]:
    """The two edges of the band round a simulated table. Runs and times stay as they are."""
    simulated = simulate(record)
    names = simulated_names(simulated, record)

    def values_at(constants: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
            table = simulate(record.with_constants(constants))
        return np.column_stack([table[name] for name in names])

    margins = dict(zip(names, of_curves(record, values_at, level).T, strict=True))
    if noise:
        targets = record.measured
        measured = np.column_stack([simulated[name] for name in targets])
        for name, margin in zip(targets, of_noise(record, measured, level).T, strict=True):
            margins[name] = np.hypot(margins[name], margin)
    low = simulated | {name: simulated[name] - margin for name, margin in margins.items()}
    high = simulated | {name: simulated[name] + margin for name, margin in margins.items()}
    return low, high
