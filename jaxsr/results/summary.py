"""A result as the text that the command prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from jaxsr.results.printing import short

_STOPS = {
    "time_limit": "The time limit stopped the search.",
    "max_evaluations": "The limit on evaluations stopped the search.",
    "interrupted": "Interrupted: this is the best formula so far.",
}
TIED = 0.98  # a correlation worth a line


def summary(
    law: str,
    where: Sequence[str],
    report: dict[str, Any],
    rows: int,
    front: Sequence[tuple[bool, int, float, str]],
) -> str:
    """The law, what its names stand for, its constants, the fit and the proof, and the front."""
    sections = [where, _constants(report), _fit(report, rows)]
    blocks = [law, *("\n".join(f"  {line}" for line in lines) for lines in sections)]
    if len(front) > 1:
        lines = [
            f"{'>' if chosen else ' '} {size:4} {short(rss):>10}  {text}"
            for chosen, size, rss, text in front
        ]
        blocks.append("\n".join([f"  size {'RSS':>10}  best formula of that size", *lines]))
    return "\n\n".join(filter(None, blocks))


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
                [_interval(*each["interval"]), *remarks],
            )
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


def _interval(low: float, high: float) -> str:
    """With as many digits as it takes to tell the ends apart."""
    precision = next((n for n in range(4, 10) if f"{low:.{n - 1}g}" != f"{high:.{n - 1}g}"), 4)
    return f"{short(low, precision)} to {short(high, precision)}"


def _fit(report: dict[str, Any], rows: int) -> Iterator[str]:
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
    if "tolerance" in certificate:
        return "Proved: the fit is exact, to rounding."
    if not certificate["box"]:
        return "There are no constants to prove."
    box = ", ".join(
        f"{name} in [{short(a)}, {short(b)}]" for name, (a, b) in certificate["box"].items()
    )
    if certificate["status"] == "proved":
        return f"Proved: no constants fit more than 1% better, for {box}."
    return f"Not proved ({certificate['reason']}): the gap is {certificate['gap']:.1%}, for {box}."
