"""Where an input steps and where it moves smoothly, judged from how its values were written."""

import numpy as np

# Interpolating a value from its neighbours misses by this share of a typical change at most, in a
# smooth signal. A sine with five samples a period has 0.59, and unrelated levels have 0.87.
MOST_ROUGHNESS = 0.6
UNRELATED = 0.75  # and above this, round values are settings even if each row has its own
# Fewer values than this look smooth by chance too often.
FEWEST_SMOOTH = 4
# A step is this many times the usual change and those around it, and this share of the range.
STEP_CONTRAST, STEP_SHARE = 8, 0.1


def smooth_gaps(t: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each gap between values that are not NaN, whether to interpolate across it.

    Across the others the input keeps its value, and steps at the next.
    """
    given = np.flatnonzero(~np.isnan(values))
    times, levels = t[given], values[given]
    changes = np.diff(levels) != 0
    if 2 * changes.sum() <= len(changes):
        return _ramps(times, levels)
    new = np.append(True, changes)
    are_round = _are_round(levels[new])
    # The last setting is often written again in the last row, and round ones anywhere.
    are_settings = are_round or changes[:-1].all()
    if are_settings and _written_where_it_changes(t, values, given[new]):
        return np.zeros_like(changes)
    if are_round and len(levels) >= FEWEST_SMOOTH and _roughness(times, levels) > UNRELATED:
        return np.zeros_like(changes)
    return ~_steps(times, levels)


def lacks_first_setting(t: np.ndarray, values: np.ndarray) -> bool:
    """Whether settings are written where they change, but not the one that the run starts with."""
    given = np.flatnonzero(~np.isnan(values))
    if len(given) < 2 or given[0] == 0 or not np.diff(values[given]).all():
        return False
    return _are_round(values[given]) and _written_where_it_changes(t, values, given)


def stretches(flags: np.ndarray) -> np.ndarray:
    """The first index and the end of each unbroken stretch of true flags, as (stretches, 2)."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _written_where_it_changes(t: np.ndarray, values: np.ndarray, given: np.ndarray) -> bool:
    """Whether the empty cells mean "as above", rather than "not measured"."""
    # Up to one empty cell for every two values is a logger's dropouts.
    if 3 * len(given) >= 2 * (len(t) - given[0]):
        return False
    levels = values[given]
    is_smooth = _roughness(t[given], levels) <= MOST_ROUGHNESS
    if given[-1] == len(t) - 1:
        # A setting that is changed at the last time would act on nothing, so this is a reading.
        return not is_smooth and (len(given) < FEWEST_SMOOTH or _are_round(levels))
    overdue = t[-1] - t[given[-1]] >= np.diff(t[given]).max() * (1 - 1e-9)
    if len(given) < FEWEST_SMOOTH or not is_smooth:
        return True
    return len(given) < 3 * FEWEST_SMOOTH and bool(overdue or _are_round(levels))


def _are_round(levels: np.ndarray) -> bool:
    """Whether the changes are such as a person sets: 0.5, 3, 10 or 25, but not 1.37."""
    changes = np.abs(np.diff(levels))
    halves = 2 * changes / 10 ** np.floor(np.log10(changes))
    return bool(np.allclose(halves, np.round(halves), atol=1e-6, rtol=0))


def _roughness(t: np.ndarray, levels: np.ndarray) -> float:
    """How far the values lie off the line through their neighbours, over their typical change."""
    if len(levels) < 3:
        return 0.0
    shares = (t[1:-1] - t[:-2]) / (t[2:] - t[:-2])
    misses = levels[1:-1] - levels[:-2] - shares * (levels[2:] - levels[:-2])
    return float(np.sqrt(np.mean(misses**2) / np.mean(np.diff(levels) ** 2)))


def _ramps(t: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The gaps in which an input that mostly keeps its value moves smoothly to another."""
    ramps = np.zeros(len(levels) - 1, bool)
    moves = stretches(np.diff(levels) != 0)
    for first, last in moves[moves[:, 1] - moves[:, 0] >= FEWEST_SMOOTH - 1]:
        part = slice(first, last + 1)
        if _roughness(t[part], levels[part]) <= MOST_ROUGHNESS:
            ramps[first:last] = ~_steps(t[part], levels[part])
    return ramps


def _steps(t: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The gaps in which an input that is always changing, if only by noise, jumps."""
    sizes = np.abs(np.diff(levels))
    steps = sizes > max(STEP_SHARE * np.ptp(levels), STEP_CONTRAST * np.median(sizes))
    # A long gap has a large change, and a short one a steep slope, without being a step.
    for change in (sizes, sizes / np.diff(t)):
        padded = np.pad(change, 2)
        around = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
        steps &= change > STEP_CONTRAST * around
    # A fast decay is steepest in its first gap, so a step needs a gap on either side.
    steps[[0, -1]] = False
    return steps
