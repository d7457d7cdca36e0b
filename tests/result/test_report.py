import base64

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib import pyplot

import jaxsr
from benchmarks.systems import table_of
from tests.support import noisy, uniform

NAME, TARGET = "<script>alert(1)</script> $\\x^{ & %", "rate_<b>$a$"


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def table():
    S = uniform(20, S=(0.8, 1.6))["S"]
    return {NAME: S, TARGET: noisy(2.3 * S / (0.8 + S), 0.1)}


def test_the_page_is_whole_and_keeps_names_as_text(table, tmp_path):
    result = jaxsr.discover(table, TARGET)
    result.report(tmp_path / "r.html")
    page = BeautifulSoup((tmp_path / "r.html").read_text("utf-8"), "html.parser")
    for html in (page, BeautifulSoup(result._repr_html_(), "html.parser")):
        assert not html.select("script, b, link")
        assert all(
            words in html.text for words in (repr(result), "Proved", "Rivals", "95% interval")
        )
    assert NAME in page.text
    assert "Next experiment" in page.text
    assert base64.b64decode(page.img["src"].split(",")[1]).startswith(b"\x89PNG")


def test_names_stay_text_in_latex(table):
    result = jaxsr.discover(
        table | {"x": table[NAME]}, [TARGET, "x"], max_evaluations=1, certify=False
    )
    assert r"\text{rate\_<b>\$a\$} &=" in result.latex()


def test_the_plot_has_the_law_and_the_data_also_after_loading(table, tmp_path):
    jaxsr.discover(table, TARGET, certify=False).save(tmp_path / "m.json")
    result = jaxsr.load(tmp_path / "m.json")
    assert len(result.plot().axes) == 2
    fit, parity, residuals, _ = result.plot(table).axes
    law, data = fit.lines
    np.testing.assert_allclose(law.get_ydata(), result.predict({NAME: law.get_xdata()}))
    np.testing.assert_allclose(np.sort(data.get_ydata()), np.sort(table[TARGET]))
    assert np.sum(residuals.lines[0].get_ydata() ** 2) == pytest.approx(result.rss)
    assert np.sum(np.subtract(*parity.lines[0].get_data()) ** 2) == pytest.approx(result.rss)


def test_trajectories_are_plotted_from_their_fitted_starts():
    table = table_of({"x": "-0.7*x"}, [np.linspace(0, 4, 6)] * 2, [1, 2], noise=0.02)
    result = jaxsr.discover_ode(table, "t", experiment="run", formula={"x": "-k*x"}, certify=False)
    for figure in (result.plot(), result.compacted().plot(table)):
        assert np.sum(figure.axes[2].lines[0].get_ydata() ** 2) == pytest.approx(
            result.rss, rel=1e-5
        )
