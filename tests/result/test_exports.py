"""Every export computes what `predict` does."""

import re

import jax
import numpy as np
import pyomo.environ as pyo
import pytest
import sympy as sp
from hypothesis import assume, given, settings
from sympy.parsing.latex import parse_latex

import jaxsr
from jaxsr.expressions.postfix import Formula, spell
from jaxsr.result.file_format import decode, encode
from jaxsr.result.records import Alternatives, Entry
from tests.support import trees, values

X = np.random.default_rng(0).uniform(0.2, 0.9, (4, 4))
pytestmark = pytest.mark.filterwarnings("ignore::jaxsr.ExtrapolationWarning")
TABLE = dict(zip(["a", "unused", "b", "c"], X.T, strict=True))
SPREADSHEET = {"POWER": np.float_power, "LN": np.log} | {
    name.upper(): getattr(np, name) for name in "exp sqrt sin cos tanh asin atan abs".split()
}


@pytest.fixture(scope="module")
def fitted():
    table = {
        name: np.random.default_rng(k).uniform(1, 2, 9) for k, name in enumerate([*TABLE, "y"])
    }
    return jaxsr.discover(table, "y", formula="p*a + q*b + r*c + s", certify=False)


def with_law(result, words):
    law = Formula(spell(words), np.array([0.7, -1.3, 2.5e-7, -0.4]))
    others = Alternatives([Entry(law, law.size, 1.0)], [])
    return jaxsr.Result(result.source, result.law._replace(formula=law), result.quality, others)


@settings(max_examples=150)
@given(trees())
def test_every_export_computes_what_predict_does(fitted, words):
    result = with_law(fitted, words)
    expected = result.predict(TABLE)
    nudged = result.predict({name: column * (1 + 1e-12) for name, column in TABLE.items()})
    assume(np.isfinite(expected).all() and np.allclose(nudged, expected, 1e-8, 1e-12))
    with np.errstate(all="raise"):
        try:
            exec(result.numpy().source, module := {})
            pasted = module["law"](X)
        except (ArithmeticError, TypeError):
            assume(False)  # finite only by way of an infinity, which the others need not follow
    assume(np.isrealobj(pasted))
    model = pyo.ConcreteModel()
    model.x = pyo.Var(
        ["a", "b", "c"], initialize=dict(zip("abc", X[0, [0, 2, 3]].tolist(), strict=True))
    )
    cells = dict(zip(["A2", "B2", "C2", "D2"], X.T, strict=True))
    assert not re.search(r"\^|\*\*", result.excel())
    with jax.enable_x64(True):
        exported = {
            "text": values(result.equation, TABLE),
            "sympy": values(str(result.sympy()), TABLE),
            "numpy": result.numpy()(X),
            "source": pasted,
            "jax": result.jax()(X),
            "excel": eval(result.excel()[1:], SPREADSHEET | cells),
            "saved": jaxsr.Result.from_record(decode(encode(result.record), "")).predict(TABLE),
        }
    for name, found in exported.items():
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9, err_msg=name)
    in_pyomo = pyo.value(result.pyomo({name: model.x[name] for name in "abc"}))
    assert in_pyomo == pytest.approx(expected[0], rel=1e-6, abs=1e-9)


@settings(max_examples=40)
@given(trees(unary="exp log sin cos ^2 ^-1 ^0.5".split(), leaves=5))
def test_latex_reads_back_as_the_law(fitted, words):
    result = with_law(fitted, words)
    expected = result.predict(TABLE)
    assume(np.all(np.abs(expected) < 1e4))
    # SymPy's reader would take a symbol before a bracket for a function.
    text = re.sub(r"([abc]) (?=\\left)", r"\1 \\cdot ", result.latex(digits=15))
    read = parse_latex(text).subs({"e": sp.E} | {name: column[0] for name, column in TABLE.items()})
    assert float(read) == pytest.approx(expected[0], rel=1e-5, abs=1e-7)


def test_a_spreadsheet_gets_only_cells(fitted):
    assert fitted.excel({"a": "$F$3", "b": "Data!G3", "c": "flow"}).count("$F$3") == 1
    with pytest.raises(jaxsr.InputError, match="not a cell"):
        fitted.excel(["A1", "B1", "HYPERLINK(1)"])
