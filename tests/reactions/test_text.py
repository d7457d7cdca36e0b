"""Reactions as text and as data, and what is refused before any fit. None of this needs JAX."""

import numpy as np
import pandas as pd
import pytest

import jaxsr
from benchmarks.schemes import same_chemistry, step_of
from jaxsr.expressions.balances import Balance, mass_balance
from jaxsr.expressions.reactions import Step
from jaxsr.io.columns import as_table
from jaxsr.io.kinetics import Kinetics, ReactionKeywords
from jaxsr.io.reactions import equation


def table(**more):
    t = np.tile(np.arange(6.0), 2)
    columns = {"run": np.repeat([1, 2], 6), "t": t, "A": np.exp(-t / 2), "B": 1 - np.exp(-t / 2)}
    return pd.DataFrame(columns | more)


def kinetics(frame=None, **keywords):
    columns = as_table(table() if frame is None else frame)
    return Kinetics(columns, ReactionKeywords(time="t", experiment="run", **keywords))


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("A+B->C", ["A + B -> C"]),
        ("2A → B", ["2 A -> B"]),
        ("A + A => 0.5 B + 1/2 C", ["2 A -> 0.5 B + 0.5 C"]),
        ("a <=> b", ["A -> B", "B -> A"]),
        ("A ⇌ X -> B", ["A -> X", "X -> A", "X -> B"]),
        ("B <- A; B -> 0", ["A -> B", "B -> 0"]),
        ("A <=> B : kf*A - kr*B", ["A -> B"]),
        ("1-butene + H+ -> A", ["1-butene (mM) + H+ -> A"]),
    ],
)
def test_reactions_are_read_as_chemists_write_them(text, steps):
    frame = table(**{"1-butene (mM)": np.arange(12.0) ** 2, "H+": np.arange(12.0) ** 3})
    assert list(map(equation, kinetics(frame, reactions=[text]).known)) == steps


def test_a_scheme_becomes_the_equations_of_mass_action():
    found = kinetics(
        table(T=np.repeat([20, 40], 6)).rename(columns={"T": "T (°C)"}),
        reactions=["2 A <=> X", "X -> B"],
        temperature="T",
    )
    process = found.process(found.known)
    values = {"k1": 2.0, "k1r": 3.0, "k2": 5.0, "E1": 4e4, "E1r": 0.0, "E2": 0.0}
    rates = process.process.at(np.array([values[name] for name in process.template.names])).rates
    A, B, X, celsius = 0.7, 0.1, 0.2, 35.0
    forward = 2 * np.exp(-4e4 / 8.314462618 * (1 / (celsius + 273.15) - 1 / 303)) * A**2
    expected = [-2 * forward + 6 * X, 5 * X, forward - 8 * X]
    point = np.array([[A], [B], [X], [celsius]])
    assert [rate(point, 1)[0] for rate in rates.each()] == pytest.approx(expected)


def test_a_column_that_is_constant_in_each_run_is_a_catalyst_or_a_loading():
    frame = table(cat=np.repeat([0.1, 0.2], 6))
    assert kinetics(frame).conditions == ["cat"]
    cycle = kinetics(frame, reactions=["A + cat -> Acat", "Acat -> B + cat"])
    process = cycle.process(cycle.known)
    assert process.states == ("A", "B", "cat", "Acat")
    assert process.observables == ("A", "B")


def test_a_start_may_read_the_species_own_column_and_name_an_unmeasured_one():
    found = kinetics(table(M0=np.repeat([0.1, 0.2], 6)), initial={"t": 0, "A": "A", "M": "M0"})
    assert (found.species, found.conditions) == (["A", "B", "M"], [])


def test_constants_avoid_the_names_in_the_users_formulas():
    found = kinetics(reactions=["A -> X", "X -> B : k1*X"])
    assert found.process(found.known).template.names == ("k1_", "k1")


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("A -> X; X -> 2 B", "A -> 2 Y; Y -> B", True),
        ("A -> X; X -> Y; Y -> B", "X -> B; Y -> X; A -> Y", True),
        ("2 A -> A + B", "2 A -> 2 B", True),
        ("A -> X; X -> 2 B", "A -> X; X -> B", False),
        ("A -> X; X -> B", "A -> X; A + X -> A + B", False),
        ("A + B -> 2 B", "A + B -> 2 A", False),
    ],
)
def test_networks_with_the_same_equations_are_one_chemistry(one, other, same):
    steps = ([step_of(text) for text in each.split(";")] for each in (one, other))
    assert same_chemistry(*steps, ["A", "B"]) is same


@pytest.mark.parametrize(
    ("steps", "balance"),
    [
        ([((0, 1), (2,)), ((2,), (0, 1))], Balance.CONSERVES),
        ([((0, 1), (2,)), ((2,), (0,))], Balance.LOSES),
        ([((0,), (1, 1)), ((1,), (0,))], Balance.CREATES),
    ],
)
def test_the_mass_balance_of_a_network(steps, balance):
    assert mass_balance(frozenset(Step(*step) for step in steps)) == balance


def test_a_hidden_species_holds_whole_atoms():
    composition = kinetics(composition={"A": "C3H6O3", "B": "C6H12O6"}).composition
    assert composition.balances(frozenset([Step((0, 0), (2,)), Step((2,), (1,))]))
    assert not composition.balances(frozenset([Step((0,), (2,)), Step((2,), (1,))]))
    assert not composition.balances(frozenset([Step((0,), (2, 2))]))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"reactions": ["A = B"]}, "no arrow"),
        ({"reactions": ["A + -> B"]}, "plus has no species"),
        ({"reactions": ["A -> B", "A <=> B"]}, "listed twice"),
        ({"reactions": ["A -> A"]}, "changes nothing"),
        ({"reactions": ["A -> B :"]}, "colon"),
        ({"reactions": ["Aa -> B"]}, "nothing makes 'Aa'.*did you mean 'A'"),
        ({"reactions": ["A -> t"]}, "another role"),
        ({"reactions": ["A -> A*"]}, "needs a plain name"),
        ({"reactions": []}, "empty"),
        (
            {"reactions": [f"A -> {n} B" for n in range(1, 26)]},
            "25 steps are too many; the most is 24",
        ),
        ({"reactions": ["A -> B", *(f"A -> Y{n}" for n in range(15))]}, "17 species are too many"),
        ({"hidden": 5}, "from 0 to 4"),
        ({"feed": {"A": 1}}, "feed needs flow"),
        ({"reactions": ["A -> B"], "flow": "T", "feed": {"Q": 1}}, "no species named 'Q'"),
        ({"temperature": "T"}, "does not look like kelvin"),
        ({"reactions": ["A -> B"], "composition": {"A": "C2H6O", "B": "C2H4"}}, "not balance in H"),
        ({"reactions": ["A -> B"], "composition": {"A": 46, "B": "C2H4"}}, "not balance in mass"),
        ({"composition": {"A": "C2Qq"}}, "no chemical formula"),
        ({"reactions": ["A -> B"], "bounds": {"k2": (0, 1)}}, "no constant named 'k2'"),
        ({"reactions": ["A -> B"], "guesses": ["A -> B"]}, "guesses are for a search"),
    ],
)
def test_bad_input_gets_one_line(keywords, message):
    with pytest.raises(jaxsr.InputError, match=message) as error:
        jaxsr.discover_reactions(table(T=np.repeat([20, 40], 6)), "t", experiment="run", **keywords)
    assert "\n" not in str(error.value)


def test_species_in_units_that_do_not_convert_are_refused():
    with pytest.raises(jaxsr.InputError, match="cannot be converted"):
        kinetics(table().rename(columns={"A": "A (mM)", "B": "B (mg/L)"}))
