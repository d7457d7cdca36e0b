"""A result as the text that the command prints. The HTML report shows the same lines."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import pretty, short
from jaxsr.result import schemes, setups
from jaxsr.result.description import describe_constants, describe_noise
from jaxsr.result.findings import findings_of
from jaxsr.result.records import Entry, Law, Record, Rival, equations, readable_equations, source_of

SHOWN_RUNS = 8
SHOWN_OUTLIERS = 20
SHOWN_CORRELATIONS = 3
STRONG_CORRELATION = 0.98
_STOPS = {
    "time_limit": "The time limit stopped the search.",
    "max_evaluations": "The limit on evaluations stopped the search.",
    "interrupted": "Interrupted: this is the best formula so far.",
}
_READINGS = {
    "constant": "constant within a run",
    "held": "held until its next value",
    "spline": "a spline through its samples",
}


def summary(record: Record) -> str:
    """The law, its legend, the findings, its constants, the fit and proof, rivals, the front."""
    sections = [
        legend(record),
        (finding.message for finding in findings_of(record)),
        _constant_lines(record.law),
        fit_lines(record),
        run_lines(record),
        _ranking_lines(record),
        _rival_lines(record),
    ]
    blocks = [
        "\n".join(law_lines(record)),
        *("\n".join(f"  {line}" for line in lines) for lines in sections),
        "\n".join(_front_lines(record)),
    ]
    return "\n\n".join(filter(None, blocks))


def law_lines(record: Record) -> list[str]:
    """The equations, or a mechanism's reactions with their rates."""
    if record.law.scheme:
        return list(schemes.reaction_lines(record.law.scheme, record.source))
    return readable_equations(record.law.formula, record.source, record.dynamics)


def legend(record: Record) -> Iterator[str]:
    """What the unknown functions are, and which columns the renamed symbols stand for."""
    names = list(record.source.symbols.values())
    used = {names[column] for column in record.law.formula.columns}
    for name, body in record.law.functions.items():
        yield f"{name} = {pretty(body, names)}"
    for header, symbol in record.source.symbols.items():
        if symbol != header and (symbol in used or header in record.source.targets):
            yield f"{symbol} is {header!r}"
    yield from schemes.legend(record)
    yield from setups.setup_lines(record)


def one_line(record: Record, other: Rival | Entry) -> str:
    """A rival or a formula of the front. Of a system, the equations that differ from the answer."""
    if other.scheme:
        return schemes.one_line(other.scheme, source_of(record.source, other))
    names = list(record.source.symbols.values())
    formula = other.formula
    if isinstance(other, Rival) and other.functions:
        return "; ".join(
            f"{name} = {pretty(body, names)}" for name, body in other.functions.items()
        )
    if len(record.source.targets) == 1 and other.setup is None:
        return pretty(formula, names)

    def forms(system: Formula) -> list[str]:
        """The equations with one value for every constant, so that only their form differs."""
        alike = system._replace(constants=np.full(len(system.constants), 2.0))
        return [pretty(each, names) for each in alike.each()]

    lines = readable_equations(formula, record.source, record.dynamics)
    compared = zip(lines, forms(formula), forms(record.law.formula), strict=True)
    changed = [line for line, form, answer in compared if form != answer]
    changed += setups.differences(record, other.setup) if other.setup else []
    return "; ".join(changed) or "the answer"


def interval(low: float | None, high: float | None) -> str:
    """An interval with as many digits as it takes to tell its ends apart. None is no end."""
    if low is None:
        return "any value" if high is None else f"below {short(high)}"
    if high is None:
        return f"above {short(low)}"
    precision = next((n for n in range(4, 10) if f"{low:.{n - 1}g}" != f"{high:.{n - 1}g}"), 4)
    return f"{short(low, precision)} to {short(high, precision)}"


def fit_lines(record: Record) -> Iterator[str]:
    """How well the law fits, what was proved, and all that was decided about the data."""
    quality = record.quality
    kind = "networks" if record.law.scheme else "formulas"
    searched = f", {quality.evaluations:,} {kind} fitted" if quality.evaluations > 1 else ""
    yield (
        f"{record.source.rows:,} rows, RSS {short(quality.rss)}, "
        f"mean absolute error {short(quality.mae)}, {quality.kind} noise{searched}"
    )
    yield from _noise_lines(record)
    yield _certificate_line(record)
    yield from _outlier_lines(record)
    yield from _data_lines(record)
    if quality.stopped in _STOPS:
        yield _STOPS[quality.stopped]


def run_lines(record: Record) -> Iterator[str]:
    """How far each run lies from the integrated law."""
    runs = record.dynamics.runs if record.dynamics and record.dynamics.samples > 1 else []
    for run in runs[:SHOWN_RUNS]:
        errors = zip(record.measured, run.rmse, strict=True)
        listed = ", ".join(f"{name} {short(rmse)}" for name, rmse in errors if np.isfinite(rmse))
        yield f"Run {run.name}: RMSE {listed}"
    if len(runs) > SHOWN_RUNS:
        yield f"... and {len(runs) - SHOWN_RUNS:,} more runs, listed in the JSON"


def _constant_lines(law: Law) -> Iterator[str]:
    width = max(map(len, law.names), default=0)
    if law.names:
        yield f"{'':{width}} {'value':>10} {'std error':>10}  95% interval"
    for name, constant in describe_constants(law).items():
        error = ""
        remarks = []
        if constant["std"] is not None:
            error = short(constant["std"])
        if constant["std"] is not None or constant.get("profiled"):
            remarks.append(interval(*constant["interval"]))
        if constant.get("profiled"):
            remarks.append("by its profile")
        if not constant["determined"]:
            remarks.append("not determined by this data")
        if constant.get("unit") not in (None, "1"):
            remarks.append(f"in {constant['unit']}")
        yield f"{name:{width}} {short(constant['value']):>10} {error:>10}  {', '.join(remarks)}"
    correlations = law.uncertainty.correlations
    pairs = combinations(range(len(law.names)), 2)
    strong = [pair for pair in pairs if abs(correlations[pair]) > STRONG_CORRELATION]
    for i, j in sorted(strong, key=lambda pair: -abs(correlations[pair]))[:SHOWN_CORRELATIONS]:
        yield f"{law.names[i]} and {law.names[j]} are correlated ({correlations[i, j]:.4f})"


def _noise_lines(record: Record) -> Iterator[str]:
    """The size of noise that grows with the value, which the mean error does not convey."""
    kind = record.quality.kind
    if kind not in ("proportional", "mixed"):
        return
    for target, size in describe_noise(record).items():
        share = size["share"]
        floor = size["floor"]
        if share is None or floor is None:
            continue
        if not share:
            yield f"Noise in {target}: {short(floor, 2)}"
            continue
        plus = f" plus a floor of {short(floor, 2)}" if kind == "mixed" else ""
        yield f"Noise in {target}: {short(100 * share, 2)}% of the value{plus}"


def _certificate_line(record: Record) -> str:
    certificate = record.law.certificate
    if certificate.status == "skipped":
        return f"Not certified: {certificate.reason}."
    scope = ""
    if certificate.problem is not None:
        scope = f" for the {certificate.problem}, not the trajectory fit"
    if record.quality.outliers:
        scope += f"{',' if scope else ''} on the rows kept, at the final weights"
    elif record.quality.kind == "mixed":
        scope += f"{',' if scope else ''} at the final weights"
    if certificate.tolerance is not None:
        return f"Proved{scope}: the fit is exact, to rounding."
    if not certificate.box:
        return "There are no constants to prove."
    box = ", ".join(
        f"{name} in [{short(low)}, {short(high)}]" for name, (low, high) in certificate.box.items()
    )
    if certificate.status == "proved":
        return f"Proved{scope}: no constants fit more than 1% better, for {box}."
    return f"Not proved{scope} ({certificate.reason}): the gap is {certificate.gap:.1%}, for {box}."


def _outlier_lines(record: Record) -> Iterator[str]:
    outliers = record.quality.outliers
    for outlier in outliers[:SHOWN_OUTLIERS]:
        yield (
            f"Outlier set aside: data row {outlier.row + 1} has {outlier.column} = "
            f"{short(outlier.value, 6)}, where the law gives {short(outlier.fitted)}"
        )
    if len(outliers) > SHOWN_OUTLIERS:
        yield f"... and {len(outliers) - SHOWN_OUTLIERS:,} more outliers, listed in the JSON"


def _data_lines(record: Record) -> Iterator[str]:
    source = record.source
    for reason, count in source.lines_left_out.items():
        yield f"Lines of the file left out ({reason}): {count:,}"
    if source.rows_left_out:
        yield f"Rows left out for an empty or infinite value: {source.rows_left_out:,}"
    for name, reason in source.columns_left_out.items():
        yield f"Column left out: {name!r} ({reason})"
    for name, count in source.cells_read_as_empty.items():
        yield f"Cells of {name!r} read as empty: {count:,}"
    if source.censored_cells:
        yield f"Cells fitted as limits (censored): {source.censored_cells:,}"
    for name, reading in record.dynamics.input_readings.items() if record.dynamics else ():
        ways = (_READINGS.get(way, way) for way in reading.split(" and "))
        yield f"Input {name!r}: {'; in places '.join(ways)}"
    if source.rows_searched is not None:
        yield f"The search saw a sample of {source.rows_searched:,} rows; the final fit used all."
    yield from source.notes


def _ranking_lines(record: Record) -> Iterator[str]:
    if record.alternatives.ranking:
        yield f"{'delta':>9} {'weight':>7}  candidate"
    for each in record.alternatives.ranking:
        if each.error is None:
            yield f"{each.delta:9.1f} {each.weight:7.1%}  {each.name}"
        else:
            yield f"{'':17}  {each.name} (not fitted)"


def _rival_lines(record: Record) -> Iterator[str]:
    if record.alternatives.rivals:
        yield "The data cannot tell the answer from these laws:"
        yield "delta  rival"
    for rival in record.alternatives.rivals:
        yield f"{rival.delta:5.1f}  {f'{rival.name}: ' * bool(rival.name)}{one_line(record, rival)}"


def _front_lines(record: Record) -> Iterator[str]:
    if len(record.alternatives.front) < 2:
        return
    answer = equations(record.law.formula, record.source)
    size, kind = ("steps", "mechanism") if record.law.scheme else ("size", "formula")
    yield f"{size:>6} {'RSS':>10}  best {kind} of that size"
    for entry in record.alternatives.front:
        mark = ">" if equations(entry.formula, source_of(record.source, entry)) == answer else " "
        yield f"{mark} {entry.size:4} {short(entry.rss):>10}  {one_line(record, entry)}"
