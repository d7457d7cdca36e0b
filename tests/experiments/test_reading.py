"""How an experiment's keywords are read, and the one line for a model that cannot be."""

import numpy as np
import pytest

from jaxsr.errors import InputError
from jaxsr.io.experiments import Experiments
from jaxsr.io.processes import ProcessTable
from jaxsr.request import request_of

TABLE = {
    "run": np.repeat(["a", "b", "c"], 4),
    "lot": np.repeat(["x", "y", "x"], 4),
    "t": np.tile([0.0, 1, 2, 4], 3),
    "A": np.linspace(2, 1, 12),
    "A0": np.repeat([1.0, 2, np.nan], 4),
    "signal": np.linspace(0, 1, 12),
    "Feed": np.repeat([1.0, 2, 3], 4),
}
MODEL = {
    "time": "t",
    "experiment": "run",
    "formula": {"A": "-k*A", "B": "k*A"},
    "observe": {"signal": "e*B"},
    "initial": {"B": 0},
}


def read(table=TABLE, **changes):
    return request_of(MODEL | changes).read(table)[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"initial": None}, "initial must give the start of 'B', as it is not measured"),
        ({"observe": {"signal": "e*Feed"}}, r"'signal' in terms of none of the states \(A, B\)"),
        ({"observe": {"sygnal": "B"}}, "did you mean 'signal'"),
        ({"observe": "signal"}, "observe must be a mapping"),
        ({"observe": {"t": "B"}}, "'t' is measured, so it cannot have another role"),
        ({"formula": {"B": "-k*B"}, "observe": None}, "nothing is measured"),
        (
            {"formula": {"Aa": "-k*Aa"}, "observe": None, "initial": None},
            "did you mean 'A'",
        ),
        ({"initial": {"B": 0, "D": 1}}, "no state named 'D'"),
        ({"initial": {"B": "A0"}}, "data row 9 starts a run, so it needs a value of 'A0'"),
        ({"initial": {"A": "2*B", "B": 1}}, "the state 'B', which has no column"),
        ({"initial": {"B": "feed"}}, "did you mean 'Feed'"),
        ({"initial": {"B": "f(Feed)"}}, "cannot hold an unknown function"),
        ({"initial": {"B": 0, "t": 0.5}}, "the start of run 'a' is after its first row"),
        ({"define": {"r": "k*s", "s": "A"}}, "uses 's' before that is defined"),
        ({"define": {"r": "k*r"}}, "uses 'r' before that is defined"),
        ({"define": {"Feed": "2"}}, "'Feed' is a column or a state"),
        ({"define": {f"x{n}": f"x{n - 1}*x{n - 1}" for n in range(1, 40)}}, "more than 4000 parts"),
        ({"doses": {"D": "Feed"}}, "no state named 'D'"),
        ({"doses": {"B": "lot"}}, "'lot'"),
        ({"vary": {"kk": "lot"}}, "no constant named 'kk'; did you mean 'k'"),
        ({"vary": {"k": "t"}}, "'t' changes within a run, in data row 2"),
        ({"vary": "lot"}, "vary must map each constant to a column"),
        ({"vary": {"k": "run"}, "random": {"k": "run"}}, "both vary and random"),
        ({"random": {"k": "lot"}}, "at least 3 labels in 'lot', which has 2"),
        ({"time": None}, "conserve a total, so the steady state depends on the start of 'A'"),
        ({"time": None, "doses": {"B": "Feed"}}, "doses need a time"),
        ({"sigma": {"A": 0.1}}, "no entry for .*'signal'"),
        ({"preset": "paper"}, "the paper preset needs every state measured"),
    ],
)
def test_an_impossible_model_gets_one_line(changes, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(**changes)
    assert "\n" not in str(error.value)


def test_measured_states_keep_the_route_that_has_a_proof():
    plain = read(formula={"A": "-r"}, define={"r": "k*A^2"}, observe=None, initial={"A": 2})
    assert isinstance(plain, Experiments)
    assert plain.groups[0].template.names == ("k",)
    assert isinstance(read(), ProcessTable)


def test_a_state_and_a_column_may_differ_only_in_case():
    table = {"t": TABLE["t"][:4], "c": TABLE["A"][:4]}
    found = read(
        table, experiment=None, formula={"C": "-k*C"}, observe={"c": "C/V"}, initial={"C": 1}
    )
    assert (found.states, found.observables, found.template.names) == (("C",), ("c",), ("k", "V"))


def test_a_reading_that_restates_its_start_is_no_observation():
    counts = [
        read(initial={"B": 0} | start).dataset.observations.count for start in ({}, {"A": "A"})
    ]
    assert counts == [24, 21]


def test_a_table_of_starts_serves_a_hidden_state_and_leaves_other_starts_to_the_fit():
    starts = {"run": ["c", "a", "b"], "t": [-1, -2, 0], "B": [3, 1, 2], "A": [5, np.nan, 4]}
    found = read(initial=starts)
    began, states = found.process.known_starts(found.design)
    assert (began.tolist(), states.tolist()) == ([-2, 0, -1], [[2, 1], [4, 2], [5, 3]])
    assert (found.fitted_starts > 0).tolist() == [[True, False], [False, False], [False, False]]


def test_a_date_is_a_start_and_not_a_formula():
    table = {"t": [f"2026-03-17 10:{minute}" for minute in (10, 20, 30)], "signal": [1, 2, 3]}
    found = read(table, experiment=None, initial={"t": "2026-03-17 10:00", "A": 1, "B": 0})
    assert (found.design.t - found.process.known_starts(found.design)[0]).tolist() == [
        600,
        1200,
        1800,
    ]


@pytest.mark.parametrize("W", [[1, 1, 1, 1, 1, 1], [1, 2, 1, 2, 1, 2], [3, 1, 2, 2, 5, 4]])
def test_outlets_need_no_column_of_runs(W):
    table = {"W": W, "T": [500, 500, 520, 520, 540, 540], "X": np.linspace(0.1, 0.6, 6)}
    model = {"time": "W", "formula": {"X": "k*exp(-E/T)*(1 - X)"}, "initial": {"X": 0}}
    found = request_of(model).read(table)[0]
    assert (found.design.runs, found.design.inputs[:, 0, 0].tolist()) == (6, table["T"])
    assert found.process.known_starts(found.design)[0].tolist() == [0] * 6


def test_series_with_a_changing_input_are_not_taken_for_outlets():
    table = {"t": np.tile(np.arange(8), 2), "T": 500 + np.arange(16), "X": np.arange(16) / 20}
    model = {"time": "t", "formula": {"X": "k*exp(-E/T)*(1 - X)"}, "initial": {"X": 0}}
    with pytest.raises(InputError, match="name their column as the experiment"):
        request_of(model).read(table)
