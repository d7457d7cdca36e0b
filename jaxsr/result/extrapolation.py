"""The warning that a law is being used outside the range of the data it was fitted to."""

import sys
import warnings
from collections.abc import Mapping

import numpy as np

from jaxsr.errors import ExtrapolationWarning
from jaxsr.expressions.printing import short
from jaxsr.result.records import Record

ROUNDING = 1e-6  # of a range's ends, which a unit's conversion or float32 may move that far
# A state's range is that of the fitted curves at the sampled times. A peak between two samples or
# a noisy first reading lies a little beyond it, and is no extrapolation.
BETWEEN_SAMPLES = 0.05  # of the range
NOISY_START = 4.0  # standard deviations
MOST_NAMED = 3


def warn_outside(values: Mapping[str, np.ndarray], record: Record) -> None:
    """Warn once if any of those columns leaves its range."""
    source = record.source
    ranges = dict(zip(source.symbols, source.ranges, strict=True))
    parts = []
    for header, column in values.items():
        if header in record.law.varied:
            continue
        low, high = ends = ranges[header]
        slack = ROUNDING * np.abs(ends)
        if record.dynamics and header in source.targets:
            slack += BETWEEN_SAMPLES * (high - low)
        if record.dynamics and header in record.measured:
            deviations = record.quality.noise.at(ends[:, None])
            slack += NOISY_START * deviations[:, record.measured.index(header)]
        excess = np.fmax(low - slack[0] - column, column - high - slack[1])
        if np.any(excess > 0):
            furthest = column[np.nanargmax(excess)]
            digits = next((n for n in (4, 6) if not low <= float(short(furthest, n)) <= high), 9)
            furthest, low, high = (short(value, digits) for value in (furthest, low, high))
            parts.append(f"{header!r} reaches {furthest}, and was fitted from {low} to {high}")
    if parts:
        more = "; and so on" if len(parts) > MOST_NAMED else ""
        message = f"outside the data's range: {'; '.join(parts[:MOST_NAMED])}{more}"
        warnings.warn(ExtrapolationWarning(message), stacklevel=_frames_within_jaxsr())


def _frames_within_jaxsr() -> int:
    """The `stacklevel` of the user's own call."""
    frame = sys._getframe(1)
    level = 1
    while frame.f_back and str(frame.f_globals.get("__package__")).partition(".")[0] == "jaxsr":
        frame = frame.f_back
        level += 1
    return level
