"""A result's pictures: the fit or the trajectories, parity, residuals, and error against size."""

from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from jaxsr.expressions.reactions import MOST_SPECIES
from jaxsr.result import curves
from jaxsr.result.curves import Points, Rows, RunRows, Section, TableRows, Trajectory
from jaxsr.result.labelled import labels_of
from jaxsr.result.network_drawing import draw_network
from jaxsr.result.processes import ProcessRows
from jaxsr.result.records import Record

MOST_TARGETS = 8
NETWORK_INCHES = 3.0
WIDEST_BAND = 2  # times the curve's own size


def draw(record: Record, rows: Rows | None, figure: Figure) -> Figure:
    """A row of three pictures for each target, and then the front. Without rows, only the law.

    A mechanism has its network above those.
    """
    scheme = record.law.scheme
    targets = record.measured[: MOST_SPECIES if scheme else MOST_TARGETS]
    height = 2.9 * len(targets) + 2.4 if rows or not scheme else NETWORK_INCHES
    figure.set(
        size_inches=(11, height + NETWORK_INCHES * bool(scheme)), layout_engine="constrained"
    )
    below: Figure | SubFigure = figure
    if scheme:
        halves = figure.add_gridspec(2, height_ratios=[NETWORK_INCHES, height])
        draw_network(figure.add_subfigure(halves[0]).add_subplot(), record, scheme, _text)
        below = figure.add_subfigure(halves[1])
    _draw_fit(below, record, rows, targets)
    return figure


def _draw_fit(
    figure: Figure | SubFigure, record: Record, rows: Rows | None, targets: tuple[str, ...]
) -> None:
    dynamics = record.dynamics
    if dynamics and not rows:
        _draw_front(figure.add_subplot(), record)
        return
    grid = figure.add_gridspec(len(targets) + 1, 3, height_ratios=[1] * len(targets) + [0.75])
    if isinstance(rows, ProcessRows):
        runs = curves.process_curves(record, rows)
    else:
        runs = curves.trajectories(record, dynamics, cast(RunRows, rows)) if dynamics else []
    for k, target in enumerate(targets):
        name = _text(target)
        axes = figure.add_subplot(grid[k, 0] if rows else grid[k, :], ylabel=name)
        points: Points | None
        if dynamics:
            _draw_runs(axes, runs, k, dynamics.time)
            points = Points(*map(np.concatenate, zip(*(r.points[k] for r in runs), strict=True)))
        else:
            section = curves.section(record, cast(TableRows | None, rows), k)
            _draw_section(axes, section, len(record.law.formula.each()[k].columns) > 1)
            if firsts := [f"{column} {own[0]}" for column, own in labels_of(record.law).items()]:
                axes.set_title(_text(f"Fit, for {', '.join(firsts)}"))
            points = section.points
        if points:
            _draw_parity(figure.add_subplot(grid[k, 1]), points, name)
            _draw_residuals(figure.add_subplot(grid[k, 2]), points, name)
    hidden = [name for name in record.source.targets if name not in record.measured]
    if hidden:
        _draw_hidden(figure.add_subplot(grid[-1, 0]), record, runs[0], hidden[:MOST_SPECIES])
    _draw_front(figure.add_subplot(grid[-1, bool(hidden) :]), record)


def _draw_section(axes: Axes, section: Section, has_others: bool) -> None:
    x = section.x
    axes.set(
        title="Fit, others at their middle" if has_others else "Data and fit",
        xlabel=_text(section.header),
        xscale="log" if section.logarithmic else "linear",
    )
    _draw_band(axes, x, section.y, section.margin, "C1", "95% band")
    axes.plot(x, section.y, color="C1", label="law")
    if points := section.points:
        label = "data, moved there" if has_others else "data"
        _draw_points(axes, points.x, points.y, points.outlier, label=label)
    axes.legend(fontsize="small")


def _draw_runs(axes: Axes, runs: list[Trajectory], state: int, time: str) -> None:
    lines = []
    for k, run in enumerate(runs):
        points = run.points[state]
        _draw_points(axes, points.x, points.y, points.outlier, colour=f"C{k}", alpha=0.35)
        if not run.axis:
            _draw_band(axes, run.t, run.states[:, state], run.margins[:, state], f"C{k}")
        style = "+" if run.axis else "-"
        lines += axes.plot(run.t, run.states[:, state], style, color=f"C{k}", linewidth=1.2)
    title = "Data and fit (+)" if runs[0].axis else "Runs and their integrals"
    axes.set(title=title, xlabel=_text(runs[0].axis or time))
    if len(runs) > 1 and state == 0:
        axes.legend(lines, [_text(run.name[:16]) for run in runs], fontsize="x-small", ncols=2)


def _draw_hidden(axes: Axes, record: Record, run: Trajectory, hidden: list[str]) -> None:
    assert record.dynamics is not None
    places = [len(record.measured) + record.source.targets.index(name) for name in hidden]
    lines = axes.plot(run.t, run.states[:, places], "+" if run.axis else "-", linewidth=1.2)
    for k, place in enumerate([] if run.axis else places):
        _draw_band(axes, run.t, run.states[:, place], run.margins[:, place], f"C{k}")
    title = "Unmeasured states" + (f", run {run.name[:16]}" if run.name else "")
    axes.set(title=_text(title), xlabel=_text(run.axis or record.dynamics.time))
    axes.legend(lines, list(map(_text, hidden)), fontsize="x-small", ncols=2)


def _draw_band(
    axes: Axes, x: np.ndarray, y: np.ndarray, margin: np.ndarray, colour: str, label: str = ""
) -> None:
    """A band that dwarfs the curve is cut off, and so is an unbounded one."""
    margin = np.minimum(margin, WIDEST_BAND * np.nanmax(np.abs(y), initial=0))
    axes.fill_between(x, y - margin, y + margin, color=colour, alpha=0.3, linewidth=0, label=label)


def _draw_parity(axes: Axes, points: Points, name: str) -> None:
    _draw_points(axes, points.measured, points.fitted, points.outlier)
    centre = float(np.nanmean(points.measured))
    axes.axline((centre, centre), slope=1, color="gray", linewidth=0.7)
    axes.set(title="Parity", xlabel=f"measured {name}", ylabel="fitted")


def _draw_residuals(axes: Axes, points: Points, name: str) -> None:
    _draw_points(axes, points.fitted, points.measured - points.fitted, points.outlier)
    axes.axhline(0, color="gray", linewidth=0.7)
    axes.set(title="Residuals", xlabel=f"fitted {name}", ylabel="measured - fitted")
    if points.outlier.any():
        axes.legend(fontsize="small")


def _draw_points(
    axes: Axes,
    x: np.ndarray,
    y: np.ndarray,
    outlier: np.ndarray,
    label: str | None = None,
    colour: str = "C0",
    alpha: float = 0.6,
) -> None:
    """Dots, and a cross for each measurement that was set aside."""
    kept = ~outlier
    axes.plot(x[kept], y[kept], "o", ms=3.5, mew=0, color=colour, alpha=alpha, label=label)
    if outlier.any():
        axes.plot(x[outlier], y[outlier], "x", color="red", label="set aside")


def _draw_front(axes: Axes, record: Record) -> None:
    sizes = [entry.size for entry in record.alternatives.front]
    errors = [entry.rss for entry in record.alternatives.front]
    axes.step(sizes, errors, "o-", where="post", label="best of each size")
    scheme = record.law.scheme
    size = len(scheme.steps) if scheme else record.law.formula.size
    axes.plot(size, record.quality.rss, "*", markersize=15, label="answer")
    axes.set(
        title="Error against size",
        xlabel="steps" if scheme else "nodes",
        ylabel="RSS",
        yscale="log" if min(errors) > 0 else "linear",
    )
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.legend()


def _text(name: str) -> str:
    """Matplotlib would typeset whatever lies between two dollar signs."""
    return name[:60].replace("$", r"\$")
