"""A result as the text that the command prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import pretty, short

if TYPE_CHECKING:
    from jaxsr.result.result import Result

_STOPS = {
    "time_limit": "The time limit stopped the search.",
    "max_evaluations": "The limit on evaluations stopped the search.",
    "interrupted": "Interrupted: this is the best formula so far.",
}
SHOWN_RUNS = 8
TIED = 0.98  # a correlation worth a line


def summary(result: "Result") -> str:
    """The law, what its names stand for, its constants, the fit and proof, rivals, the front."""
    report, rows = result.to_dict(), result.source.rows
    sections = [
        legend(result),
        _constants(report),
        fit_lines(report, rows),
        run_lines(report),
        _rivals(result),
    ]
    blocks = [repr(result), *("\n".join(f"  {line}" for line in lines) for lines in sections)]
    if len(result.front) > 1:
        lines = [f"  size {'RSS':>10}  best formula of that size"]
        for formula, size, rss in result.front:
            mark = ">" if result.written(formula) == report["equations"] else " "
            lines.append(f"{mark} {size:4} {short(rss):>10}  {beside(result, formula)}")
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, blocks))


def legend(result: "Result") -> list[str]:
    """What the unknown functions are, and which columns the renamed symbols stand for."""
    names = list(result.symbols.values())
    used = {names[i] for i in result.law.formula.columns}
    lines = [f"{name} = {pretty(body, names)}" for name, body in result.law.functions.items()]
    return lines + [
        f"{symbol} is {header!r}"
        for header, symbol in result.symbols.items()
        if symbol != header and (symbol in used or header in result.targets)
    ]


def beside(result: "Result", formula: Formula) -> str:
    """Another formula on one line. Of a system, only the equations of another form."""
    names = list(result.symbols.values())
    if len(result.targets) == 1:
        return pretty(formula, names)

    def forms(formula: Formula) -> list[str]:
        return [
            pretty(f._replace(constants=np.full(len(f.constants), 2.0)), names)
            for f in formula.each()
        ]

    rows = zip(result.shown(formula), forms(formula), forms(result.law.formula), strict=True)
    return "; ".join(line for line, form, answer in rows if form != answer) or "the answer"


def _rivals(result: "Result") -> Iterator[str]:
    if result.rivals:
        yield "The data cannot tell the answer from these laws:"
        yield "delta  rival"
    for rival in result.rivals:
        yield f"{rival.delta:5.1f}  {beside(result, rival.formula)}"


def run_lines(report: dict[str, Any]) -> Iterator[str]:
    runs = report.get("runs", [])
    for run in runs[:SHOWN_RUNS]:
        errors = (f"{name} {short(rmse)}" for name, rmse in run["rmse"].items() if rmse is not None)
        yield f"Run {run['run']}: RMSE {', '.join(errors)}"
    if len(runs) > SHOWN_RUNS:
        yield f"... and {len(runs) - SHOWN_RUNS:,} more runs, listed in the JSON"


def _constants(report: dict[str, Any]) -> Iterator[str]:
    names = list(report["constants"])
    width = max(map(len, names), default=0)
    if names:
        yield f"{'':{width}} {'value':>10} {'std error':>10}  95% interval"
    for name, each in report["constants"].items():
        error, remarks = "", [] if each["determined"] else ["not determined by this data"]
        if each["std"] is not None:
            error, remarks = (
                short(each["std"]),
                [interval(*each["interval"]), *remarks],
            )
        if each.get("unit") not in (None, "1"):
            remarks.append(f"in {each['unit']}")
        yield f"{name:{width}} {short(each['value']):>10} {error:>10}  {', '.join(remarks)}"
    pairs = [
        (report["correlations"][a][b] or 0, a, b)
        for i, a in enumerate(names)
        for b in names[i + 1 :]
    ]
    for r, a, b in sorted(pairs, key=lambda pair: -abs(pair[0]))[:3]:
        if abs(r) > TIED:
            yield f"{a} and {b} are correlated ({r:.4f})"
    for name, value in report["merged"].items():
        yield f"{name} is redundant, and was set to {value}"


def interval(low: float, high: float) -> str:
    """With as many digits as it takes to tell the ends apart."""
    precision = next((n for n in range(4, 10) if f"{low:.{n - 1}g}" != f"{high:.{n - 1}g}"), 4)
    return f"{short(low, precision)} to {short(high, precision)}"


def fit_lines(report: dict[str, Any], rows: int) -> Iterator[str]:
    yield (
        f"{rows:,} rows, RSS {short(report['rss'])}, mean absolute error {short(report['mae'])}, "
        f"{report['noise']} noise"
        + f", {report['evaluations']:,} formulas fitted"
        * (report["evaluations"] > 1)
    )
    yield _proof(report["certificate"])
    if report["left_out"]["rows"]:
        yield f"Rows left out for an empty or infinite value: {report['left_out']['rows']:,}"
    for name, why in report["left_out"]["columns"].items():
        yield f"Column left out: {name!r} ({why})"
    if report["stopped"] in _STOPS:
        yield _STOPS[report["stopped"]]


def _proof(certificate: dict[str, Any]) -> str:
    if certificate["status"] == "skipped":
        return f"Not certified: {certificate['reason']}."
    scope = (
        f" for the {certificate['problem']}, not the trajectory fit"
        if "problem" in certificate
        else ""
    )
    if "tolerance" in certificate:
        return f"Proved{scope}: the fit is exact, to rounding."
    if not certificate["box"]:
        return "There are no constants to prove."
    box = ", ".join(
        f"{name} in [{short(a)}, {short(b)}]" for name, (a, b) in certificate["box"].items()
    )
    if certificate["status"] == "proved":
        return f"Proved{scope}: no constants fit more than 1% better, for {box}."
    return (
        f"Not proved{scope} ({certificate['reason']}): the gap is "
        f"{certificate['gap']:.1%}, for {box}."
    )
