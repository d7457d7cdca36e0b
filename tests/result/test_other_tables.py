"""A saved law on a table that is not the fitted one: other units, a file, outliers in plots."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib import pyplot

import jaxsr
from jaxsr.cli import main
from jaxsr.io.conversion import counterpart
from jaxsr.result.exports import latex_name
from jaxsr.result.records import Outlier

SAVED = Path(__file__).with_name("saved")
S = np.linspace(0.8, 1.6, 9)


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.fixture
def law():
    """Of `rate` in terms of `S (mM)`."""
    return jaxsr.load(SAVED / "table-v1.json")


@pytest.fixture
def tank():
    """Of C in mol/L, with F in 1/min, over t in minutes."""
    record = jaxsr.load(SAVED / "runs-v1.json").record
    source = record.source._replace(units={"t": "min", "C": "mol/L", "F": "1/min"})
    return jaxsr.Result.from_record(record._replace(source=source))


def test_predict_converts_a_column_or_refuses_it(law):
    assert law.predict({"S (umol/L)": 1000 * S}) == pytest.approx(law.predict({"S (mM)": S}))
    with pytest.raises(jaxsr.InputError, match="in mg/L, which cannot be converted to the mM"):
        law.predict({"S (mg/L)": S})
    with pytest.raises(jaxsr.InputError, match="same unit in the wrong case"):
        law.excel({"S (MM)": "A2"})


@pytest.mark.parametrize("text", ["S (uM)\n1200\n", "S,T\numol/L,K\n1200,300\n"])
def test_the_command_labels_a_column_with_the_unit_that_it_is_in(text, tmp_path, capsys):
    (tmp_path / "new.csv").write_text(text)
    assert main(["predict", str(SAVED / "table-v1.json"), str(tmp_path / "new.csv")]) == 0
    header, row = capsys.readouterr().out.splitlines()
    assert header == "S (mM),rate"
    rate = 2.0160333612616843 * np.exp(-0.45055877265102323 / 1.2)
    assert list(map(float, row.split(","))) == pytest.approx([1.2, rate])


def test_the_same_unit_needs_no_pint():
    program = (
        f"import sys, jaxsr; law = jaxsr.load({str(SAVED / 'table-v1.json')!r});"
        "law.predict({'s [mM]': [1]}); sys.exit('pint' in sys.modules or 'jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_simulation_converts_times_starts_and_inputs(tank):
    t = np.linspace(0, 1, 5)
    expected = tank.simulate(t, {"C": 0.5}, {"F": 6})
    for flow in (0.1, lambda _: 0.1):
        assert tank.simulate(t, {"C (mM)": 500}, {"F (1/s)": flow}) == pytest.approx(expected)
    table = {"t (s)": 60 * t, "C (mM)": [500, *["<1"] * 4], "F (1/h)": np.full(5, 360)}
    simulated = tank.simulate_table(table)
    assert simulated["t"] == pytest.approx(t)
    assert simulated["C"] == pytest.approx(expected[:, 0])


def test_an_input_that_the_fit_held_is_held_in_a_new_table():
    table = {"t": [0, 0.2, 0.4, 0.6], "C": [1.0, None, None, None], "F": [5, 5.5, 6, 6.5]}
    held = jaxsr.load(SAVED / "runs-v2.json")
    state = [1.0]
    for flow in table["F"][:-1]:
        state = held.simulate([0, 0.2], state, [flow])[-1]
    assert held.simulate_table(table)["C"][-1] == pytest.approx(state[0])
    splined = jaxsr.load(SAVED / "runs-v1.json").simulate_table(table)
    assert splined["C"][-1] != pytest.approx(state[0], rel=1e-3)


def test_a_path_in_other_units_is_plotted_with_its_outlier_marked(law, tmp_path):
    rate = law.predict({"S": S})
    outlier = Outlier(4, "rate", 13.5, rate[4])
    rate[4] = outlier.value
    record = law.record._replace(quality=law.quality._replace(outliers=(outlier,)))
    result = jaxsr.Result.from_record(record)
    pd.DataFrame({"S (uM)": 1000 * S, "rate": rate}).to_csv(path := tmp_path / "t.csv", index=False)
    _, dots, cross = result.plot(path).axes[0].lines
    assert dots.get_xdata() == pytest.approx(np.delete(S, 4))
    assert cross.get_xydata().ravel() == pytest.approx([S[4], 13.5])
    result.report(tmp_path / "r.html", str(path))
    assert "data row 5 has rate = 13.5" in (tmp_path / "r.html").read_text("utf-8")
    with pytest.raises(jaxsr.InputError, match="will not write over"):
        result.report(path, path)


def test_an_outlier_is_marked_in_its_run(tank, tmp_path):
    t = np.linspace(0, 1, 6)
    C = tank.simulate(t, [0.5], [6])[:, 0]
    outlier = Outlier(3, "C", 9.0, C[3])
    C[3] = outlier.value
    record = tank.record._replace(quality=tank.quality._replace(outliers=(outlier,)))
    pd.DataFrame({"run": "new", "t (s)": 60 * t, "C": C, "F": 6}).to_csv(tmp_path / "t.csv")
    dots, cross, _ = jaxsr.Result.from_record(record).plot(tmp_path / "t.csv").axes[0].lines
    assert dots.get_xdata() == pytest.approx(np.delete(t, 3))
    assert cross.get_xydata().ravel() == pytest.approx([t[3], 9])


def test_what_was_decided_about_the_data_is_printed_and_in_the_page():
    result = jaxsr.load(SAVED / "runs-v2.json")
    page = BeautifulSoup(result._repr_html_(), "html.parser").text
    for words in (
        "Noise in C: 3% of the value plus a floor of 0.003",
        "on the rows kept, at the final weights",
        "data row 5 has C = 13.5, where the law gives 1.35",
        "left out (comment): 2",
        "Cells of 'C' read as empty: 1",
        "(censored): 3",
        "Input 'F': held",
        "a sample of 10 rows",
        "A note.",
    ):
        assert words in str(result)
        assert words in page
    assert result.to_dict()["outliers"] == [4]


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("C_local", "C_{local}"),
        ("P_mbar", "P_{mbar}"),
        ("P_psi", "P_{psi}"),
        ("x_abs", "x_{abs}"),
        ("mu_norm", r"\mu_{norm}"),
        ("k1", "k_{1}"),
        ("xdot", r"\text{xdot}"),
    ],
)
def test_a_subscript_is_in_latex_as_it_was_written(name, latex):
    assert latex_name(name) == latex


def test_a_header_in_capitals_keeps_its_unit():
    cells = np.array([1.0, 2.0])
    assert counterpart("S (mmol/L)", {"S (MMOL/L)": cells}) is cells
    with pytest.raises(jaxsr.InputError, match="cannot be converted"):
        counterpart("S (mM)", {"S (MM)": cells})
