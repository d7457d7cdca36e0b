"""A column's name in the wrong case is never fitted as a constant."""

import pytest

from jaxsr.errors import InputError
from jaxsr.io.formulas import parse, parse_guess, parse_system
from jaxsr.io.names import symbols

CATALYST = symbols(["A", "B", "T (K)", "rate"])


@pytest.mark.parametrize(
    ("read", "written", "column"),
    [
        (lambda: parse("k*exp(-E/t)*A*B", CATALYST, "rate"), "t", "T"),
        (lambda: parse("k*f(a, B)", CATALYST, "rate"), "a", "A"),
        (lambda: parse("k*A + Rate", CATALYST, "rate"), "Rate", "rate"),
        (lambda: parse("k*ca*Cb", symbols(["Ca", "Cb", "r"]), "r"), "ca", "Ca"),
        (lambda: parse("k*pi*x", symbols(["Pi", "x", "r"]), "r"), "pi", "Pi"),
        (lambda: parse_guess("k*exp(-E/t)*A", ["A", "T"]), "t", "T"),
        (lambda: parse_system({"c": "F*(2 - c)"}, symbols("tfc"), ["c"]), "F", "f"),
        (lambda: parse_system({"c": "f*(2 - C)"}, symbols("tfc"), ["c"]), "C", "c"),
        (lambda: parse_system({"A": "-k*A", "B": "k*a"}, symbols("tAB"), ["A", "B"]), "a", "A"),
        (lambda: parse_system({"A": "-t*A"}, symbols("TA"), ["A"], "T"), "t", "T"),
        (lambda: parse_system({"A": "-T*A"}, symbols(["s", "t", "A"]), ["A"], "s"), "T", "t"),
    ],
)
def test_a_name_that_is_an_unused_column_but_for_case_is_refused(read, written, column):
    with pytest.raises(InputError, match=f"'{written}' in the formula .* did you mean '{column}'"):
        read()


@pytest.mark.parametrize(
    ("formula", "headers", "constants"),
    [
        ("k*K", "Ky", ("k",)),
        ("a*t*T", "tTy", ("a",)),
        ("a*t", "tTy", ("a",)),
        ("Y*S/(K + S)", "Sy", ("Y", "K")),
        ("k*f(S)", "SFy", ("k",)),
    ],
)
def test_names_that_differ_in_case_on_purpose_are_kept(formula, headers, constants):
    assert parse(formula, symbols(headers), "y")[0].names == constants


def test_a_system_may_name_a_constant_after_a_state_or_its_time():
    texts = {"A": "-a*(A - T)", "B": "a*A - b*B"}
    ((_, template),), _ = parse_system(texts, symbols("tAB"), ["A", "B"], "t")
    assert template.names == ("a", "T", "b")
