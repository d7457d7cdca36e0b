"""A result as HTML: a fragment for notebooks, and a page that needs no other file."""

import base64
import io

from jinja2 import Environment, PackageLoader

from jaxsr.expressions.printing import short
from jaxsr.result import summary
from jaxsr.result.curves import Rows
from jaxsr.result.description import describe
from jaxsr.result.planning import Experiment
from jaxsr.result.records import Record


def fragment(record: Record) -> str:
    """The law, its constants, its fit and its rivals."""
    return _render("result.html", record)


def page(record: Record, rows: Rows | None, plan: Experiment | None) -> str:
    """The same with the next experiment, the plots and the front."""
    from matplotlib.figure import Figure

    from jaxsr.result.plots import draw

    picture = io.BytesIO()
    draw(record, rows, Figure()).savefig(picture, format="png", dpi=110)
    encoded = base64.b64encode(picture.getvalue()).decode()
    return _render("page.html", record, picture=encoded, plan=plan)


def _render(template: str, record: Record, **more: object) -> str:
    pages = Environment(loader=PackageLoader("jaxsr.result"), autoescape=True, trim_blocks=True)
    pages.filters["short"] = short
    return pages.get_template(template).render(
        record=record,
        equations=summary.law_lines(record),
        report=describe(record),
        summary=summary,
        **more,
    )
