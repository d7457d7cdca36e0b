"""Times, inputs, labels and known starts, from a table to runs."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

from jaxsr import InputError
from jaxsr.io.experiments import select_runs

A = [1.0, 0.8, 0.65, 0.5]
MINUTES = [0, 20, 45, 60]
START = dt.datetime(2026, 3, 17, 23, 20)
DATES = [START + dt.timedelta(minutes=m) for m in MINUTES]


def runs_of(table, inputs=(), experiment=None, initial=None, hold=(), time="t", states=("A",)):
    return select_runs(table, time, states, inputs, experiment, initial, hold, None, None)


def written(form):
    return [date.strftime(form) for date in DATES]


@pytest.mark.parametrize(
    "t",
    [
        ["0:00:00", "0:20:00", "0:45:00", "1:00:00"],
        ["0", "0:20", "0:45", "1:00"],
        ["00:00.0", "20:00.0", "45:00.0", "60:00.0"],
        ["23:40:00", "24:00:00", "24:25:00", "1 day, 0:40:00"],
        [dt.timedelta(minutes=m) for m in MINUTES],
        pd.to_timedelta(MINUTES, "min"),
        [date.time() for date in DATES],
        DATES,
        pd.Series(DATES).dt.tz_localize("Europe/Berlin"),
        *map(written, ["%H:%M", "%I:%M:%S %p", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M"]),
        *map(written, ["%d.%m.%Y %H:%M", "%d.%m.%y, %H:%M", "%d/%m/%Y %H:%M", "%d-%b-%Y %H:%M"]),
        *map(written, ["%m/%d/%Y %I:%M %p", "%b %d, %Y %H:%M:%S"]),
        ["01.02.2026 23:20", "01.02.2026 23:40", "02.02.2026 0:05", "02.02.2026 0:20"],
        ["1/2/2026 9:00", "1/2/2026 9:20", "1/2/2026 9:45", "1/2/2026 10:00"],
    ],
)
def test_times_in_any_spelling_count_in_seconds(t):
    found = runs_of({"t": t, "A": A})
    assert np.diff(found.dataset.runs.t).tolist() == [1200, 1500, 900]
    assert "seconds" in found.notes[0]


def test_two_fields_are_minutes_and_seconds_if_the_header_says_so():
    table = {"t (mm:ss)": ["0:00", "0:30", "1:00", "10:15"], "A": A}
    assert runs_of(table).dataset.runs.t.tolist() == [0, 30, 60, 615]


def test_a_date_in_its_own_column_adds_its_days():
    table = {"day": ["17.03.2026", None, "19.03.2026", None], "A": A}
    t = runs_of(table | {"t": ["9:00", "10:00", "11:00", "12:00"]}).dataset.runs.t
    assert (np.diff(t) / 3600).tolist() == [1, 49, 1]


@pytest.mark.parametrize(
    ("t", "cause"),
    [
        (["01/02/2026", "02/02/2026", "03/02/2026", "04/02/2026"], "the day or the month"),
        (["2026-02-27", "2026-02-28", "2026-02-30", "2026-03-01"], "'2026-02-30' in data row 3"),
        (["2026-02-27", "2026-02-28", "12:00", "2026-03-01"], "'12:00' in data row 3"),
        (["0:00", "0:30", "45", "1:00"], "'45' in data row 3"),
        (["0:00", "20:00", "0:00", "20:00"], "backward in data row 3, from 20:00 to 0:00"),
        ([*written("%Y-%m-%d %H:%M+01:00")[:3], "2026-03-18 00:20"], "time zone"),
    ],
)
def test_unclear_times_get_their_cause(t, cause):
    with pytest.raises(InputError, match=cause):
        runs_of({"t": t, "A": A})


@pytest.mark.parametrize("t", [written("%Y-%m-%d %H:%M"), np.array(DATES, "M8[ns]"), DATES])
@pytest.mark.parametrize("start", ["2026-03-17T23:10", "17.03.2026 23:10", -600])
def test_a_known_start_keeps_its_distance_from_dated_rows(t, start):
    found = runs_of({"t": t, "A": A}, ["t"], initial={"t": start, "A": 1.1})
    assert found.dataset.runs.t.tolist() == [-600, 0, 1200, 2700, 3600]
    np.testing.assert_allclose(found.dataset.runs.inputs_at(np.array([0]), np.array([0.5])), -300)


def test_a_dated_start_needs_a_dated_table():
    with pytest.raises(InputError, match="as a date, but the table does not"):
        runs_of({"t": MINUTES, "A": A}, initial={"t": "2026-03-17", "A": 1.1})


def test_labels_in_a_frame_stay_text_also_in_initial():
    names = ["1.1", "1.10", "007", "7", "1E3", "None", "NA"]
    table = pd.DataFrame({"run": np.repeat(names, 4), "t": MINUTES * 7, "A": A * 7})
    found = runs_of(
        table, experiment="run", initial={"run": ["1.10", "None", 1000], "A": [2, 3, 4]}
    )
    assert found.names == names
    np.testing.assert_equal(
        found.dataset.runs.known_starts[:, 0], [np.nan, 2, np.nan, np.nan, 4, 3, np.nan]
    )


def halfway(values, hold=()):
    """How an input with these values is read, and its value in the middle of each interval."""
    t = np.arange(float(len(values)))
    found = runs_of({"t": t, "A": np.exp(-t), "F": values}, ["F"], hold=hold)
    nodes = np.arange(len(t) - 1)
    return found.readings["F"], found.dataset.runs.inputs_at(nodes, np.full(len(nodes), 0.5))[0]


def sparse(rows, levels, count):
    values = np.full(count, np.nan)
    values[rows] = levels
    return values


@pytest.mark.parametrize(
    ("rows", "levels", "count"),
    [
        ([0, 10, 20, 30], [1, 4, 0.5, 2], 41),
        ([0, 10, 20, 30], [1, 4, 0.5, 2], 40),
        ([0, 10, 20, 30], [1, 4, 0.5, 2], 31),
        ([0, 2, 4, 6], [1, 4, 0.5, 2], 8),
        ([0, 10, 20, 30, 40], [1, 4, 0.5, 2, 2], 41),
        ([0, 10, 20, 30], [1.37, 2.19, 4.21, 4.21], 31),
        ([0, 5, 10, 20, 30], [1, 4, 4, 0.5, 2], 41),
        (range(6), [1, 4, 0.5, 2, 5, 1], 6),
        ([0, 7], [1.37, 4.21], 20),
        ([0, 5, 14], [1.37, 2.19, 4.21], 20),
        ([0, 5, 10, 15, 20], [300, 310, 320, 330, 340], 25),
        ([0, 5, 10, 15, 20], [0.5, 1, 2, 4, 8], 25),
        ([0, 3, 9, 13, 20, 22], [1.37, 3.82, 0.61, 2.95, 4.13, 0.77], 25),
    ],
)
def test_an_input_that_is_written_where_it_changes_is_held(rows, levels, count):
    values = sparse(rows, levels, count)
    reading, middles = halfway(values)
    assert reading == "held"
    assert middles.tolist() == pd.Series(values).ffill().tolist()[:-1]


@pytest.mark.parametrize("rows", [range(0, 41, 5), range(0, 41, 3), [0, 4, 11, 15, 22, 30, 33, 38]])
def test_a_smooth_input_that_is_measured_now_and_then_is_interpolated(rows):
    reading, middles = halfway(sparse(rows, 2 + np.sin(np.array(rows) / 8), 41))
    assert reading == "spline"
    np.testing.assert_allclose(middles[:38], 2 + np.sin(np.arange(0.5, 38) / 8), atol=0.02)


def test_a_ramp_that_is_given_by_its_ends_is_a_line():
    np.testing.assert_allclose(halfway(sparse([0, 10], [300, 310], 11))[1], np.arange(300.5, 310))


def test_a_ramp_between_plateaus_is_no_staircase():
    t = np.arange(30)
    reading, middles = halfway(np.clip(t, 10, 15) + 20.0 * (t >= 25))
    assert reading == "held and spline"
    np.testing.assert_allclose(middles, np.clip(t[:-1] + 0.5, 10, 15) + 20 * (t[:-1] >= 25))
    assert halfway(np.clip(t, 10, 15), hold=["F"])[0] == "held"


def test_a_noisy_step_does_not_ring():
    levels = np.repeat([1.0, 4.0, 2.0], 10)
    reading, middles = halfway(levels + 0.01 * np.random.default_rng(0).normal(size=30))
    assert reading == "held and spline"
    np.testing.assert_allclose(middles, levels[:-1], atol=0.04)


def test_a_condition_is_constant_and_positions_follow_the_runs():
    table = {"run": list("abababab"), "t": np.repeat(MINUTES, 2), "T": [300, 320, *[None] * 6]}
    table |= {"No": range(1, 9), "A": [">2", 2, 1, "n.d.", 0.5, 0.7, "< 0,02", "≤0.1"]}
    found = runs_of(table, ["T"], "run", states=None)
    assert found.readings == {"T": "constant"}
    assert found.dataset.observations.row.tolist() == [0, 2, 4, 6, 1, 5, 7]
    assert found.dataset.as_matrix()[1][:, 0].tolist() == [2, 1, 0.5, 0.02, 2, 0.7, 0.1]
    assert found.dataset.observations.censored.tolist() == [1, 0, 0, -1, 0, 0, -1]
    assert found.empty_cells == {"A": 1}
    assert found.columns_left_out == {"No": "counts rows"}


@pytest.mark.parametrize("column", ["t", "F"])
def test_a_limit_in_a_time_or_an_input_is_refused(column):
    with pytest.raises(InputError, match="'<1' in data row 1, but only a target or a state"):
        runs_of({"t": MINUTES, "A": A, "F": A} | {column: ["<1", 2, 3, 4]}, ["F"])


def test_settings_need_the_one_that_the_run_starts_with():
    with pytest.raises(InputError, match="needs a value in the first row of run '1'"):
        halfway(sparse([10, 20, 30], [4, 0.5, 2], 41))
    table = {"t": range(1, 21), "A": np.linspace(1, 2, 20), "F": sparse([0, 9], [1, 4], 20)}
    assert runs_of(table, ["F"], initial={"t": 0, "A": 1}).readings == {"F": "held"}


def test_a_scattered_signal_that_pauses_by_chance_has_no_step():
    values = [0.02, 0.15, 0.24, 0.77, 1, 0.86, 0.57, 0.33, 0.34, 0.32, 0.05, 0.03, 0.01]
    assert halfway(values)[0] == "spline"
