"""Units and shapes."""

import numpy as np
import pint
import pytest

import jaxsr
from tests.support import is_exactly, noisy, uniform

Unit = pint.UnitRegistry().Unit


def units_of(result):
    return {n: c["unit"] and Unit(c["unit"]) for n, c in result.to_dict()["constants"].items()}


def test_constants_get_the_units_of_the_headers():
    S, T = uniform(60, S=(0.1, 9), T=(300, 360)).values()
    table = {
        "S (mmol/L)": S,
        "T [K]": T,
        "r (mol/(L s))": noisy(3e3 * np.exp(-2500 / T) * S / (0.8 + S)),
    }
    result = jaxsr.discover(table, "r", formula="k*exp(-E/T)*S/(K + S)", units=True, certify=False)
    assert units_of(result) == {"k": Unit("mol/L/s"), "E": Unit("K"), "K": Unit("mmol/L")}
    assert "in K" in str(result)
    gas = jaxsr.discover(table, "r", formula="k*exp(-E/(8.314*T))*S", units=True, certify=False)
    assert units_of(gas) == {"k": Unit("mol/mmol/s"), "E": None}


def test_a_rate_constant_is_per_unit_of_time():
    t = np.linspace(0, 5, 20)
    result = jaxsr.discover_ode(
        {"t": t, "A": 2 / (1 + 0.6 * t)}, "t", units={"t": "min", "A": "mol/L"}
    )
    assert units_of(result) == {"c1": Unit("L/mol/min")}


def test_units_decide_between_columns_that_the_data_cannot_tell_apart():
    table = uniform(25, x=(1, 3), t=(1, 3))
    table["m"] = table["t"] * (1 + 1e-3 * np.random.default_rng(3).normal(size=25))
    table["v"] = noisy(table["x"] / table["t"], 0.1)
    for t, m, law in (("s", "kg", "x/t"), ("kg", "s", "x/m")):
        units = {"x": "m", "v": "m s-1", "t": t, "m": m}
        assert is_exactly(jaxsr.discover(table, "v", units=units, certify=False), law, table)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"units": True}, "'y' has no unit"),
        ({"units": {"x": "furlongs per flurb", "y": "m"}}, "cannot read the unit"),
        ({"units": {"x": "m**9**9**9", "y": "m"}}, "cannot read the unit"),
        ({"shapes": {"increase": "x"}}, "did you mean 'increasing'"),
        ({"shapes": {"increasing": "x", "decreasing": "x"}}, "cannot both"),
    ],
)
def test_bad_units_or_shapes_get_one_line(keywords, cause):
    with pytest.raises(jaxsr.InputError, match=cause):
        jaxsr.discover(uniform(9, x=(0, 1), y=(0, 1)), "y", **keywords)


@pytest.mark.parametrize(
    ("law", "shapes", "holds"),
    [
        (lambda S: 1 + 0.5 * S, {"zero_at": "S"}, lambda y: y[0] == 0),
        (
            lambda S: S / (1 + S + S**2 / 16),
            {"increasing": "S"},
            lambda y: np.diff(y[20:]).min() >= 0,
        ),
        (lambda S: (S - 4) ** 2, {"decreasing": ["S"]}, lambda y: np.diff(y[20:]).max() <= 0),
        (lambda S: 4 - S, {"nonnegative": True}, lambda y: y[20:].min() >= 0),
    ],
)
def test_a_shape_holds_even_where_the_data_would_break_it(law, shapes, holds):
    S, grid = np.linspace(1, 5, 30), {"S": np.linspace(0, 5, 101)}
    how = {"certify": False, "max_evaluations": 3000}
    free, shaped = (
        jaxsr.discover({"S": S}, noisy(law(S)), shapes=s, **how) for s in (None, shapes)
    )
    assert holds(shaped.predict(grid))
    assert not holds(free.predict(grid))
    assert shaped.rss < 0.6 * np.var(law(S)) * 30
