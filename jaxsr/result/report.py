"""A result as HTML: a fragment for notebooks, and a page that needs no other file."""

import base64
import io
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader

from jaxsr.errors import SimulationError
from jaxsr.expressions.printing import short
from jaxsr.result import summary

if TYPE_CHECKING:
    from jaxsr.result.result import Result


def fragment(result: "Result") -> str:
    return _render("result.html", result)


def page(result: "Result", rows: Any, ranges: Any) -> str:
    from matplotlib.figure import Figure

    from jaxsr.result.plots import draw

    picture, plan = io.BytesIO(), None
    draw(result, rows, Figure()).savefig(picture, format="png", dpi=110)
    with suppress(SimulationError):
        plan = result.next_experiment(ranges)
    return _render(
        "page.html", result, picture=base64.b64encode(picture.getvalue()).decode(), plan=plan
    )


def _render(name: str, result: "Result", **more: Any) -> str:
    pages = Environment(loader=PackageLoader("jaxsr.result"), autoescape=True, trim_blocks=True)
    pages.filters["short"], report = short, result.to_dict()
    return pages.get_template(name).render(result=result, report=report, summary=summary, **more)
