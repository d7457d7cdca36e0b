"""A result's pictures: the fit or the trajectories, parity, residuals, and error against size."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsr.data.runs import Runs
from jaxsr.io.columns import columns_of, numbers
from jaxsr.io.experiments import select_runs
from jaxsr.io.names import find

if TYPE_CHECKING:
    from jaxsr.result.result import Result

MOST_POINTS, MOST_RUNS, MOST_TARGETS = 3000, 10, 8
_DOTS = {"marker": "o", "markersize": 3.5, "linestyle": "", "alpha": 0.6, "markeredgewidth": 0}


def draw(result: "Result", rows: Any, figure: Any) -> Any:
    """A row of three pictures for each target, and then the front. Without rows, only the law."""
    count = min(len(result.targets), MOST_TARGETS)
    figure.set(size_inches=(11, 2.9 * count + 2.4), layout_engine="constrained")
    grid = figure.add_gridspec(count + 1, 3, height_ratios=[1] * count + [0.75])
    paths = _paths(result, *rows) if result.dynamics and rows else []
    for k, target in enumerate(result.targets[:count] if rows or not result.dynamics else ()):
        name, first = _text(target), figure.add_subplot(grid[k, 0] if rows else grid[k, :])
        if result.dynamics:
            measured, fitted = _trajectories(first, result, paths, k)
        else:
            measured, fitted = _curve(first, result, rows, k)
        first.set_ylabel(name)
        if rows:
            parity, residuals = figure.add_subplot(grid[k, 1]), figure.add_subplot(grid[k, 2])
            parity.plot(measured, fitted, **_DOTS)
            parity.axline((np.nanmean(measured),) * 2, slope=1, color="gray", linewidth=0.7)
            parity.set(title="Parity", xlabel=f"measured {name}", ylabel="fitted")
            residuals.plot(fitted, measured - fitted, **_DOTS)
            residuals.axhline(0, color="gray", linewidth=0.7)
            residuals.set(title="Residuals", xlabel=f"fitted {name}", ylabel="measured - fitted")
    axes = figure.add_subplot(grid[count, :] if figure.axes else grid[:, :])
    _, sizes, errors = zip(*result.front, strict=True)
    axes.step(sizes, errors, "o-", where="post", label="best of each size")
    axes.plot(result.law.formula.size, result.rss, "*", markersize=15, label="answer")
    axes.set(
        title="Error against size",
        xlabel="nodes",
        ylabel="RSS",
        yscale="log" if min(errors) > 0 else "linear",
    )
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()
    return figure


def rows_from(result: "Result", table: Any) -> Any:
    """What `draw` needs of a table that has the result's columns."""
    if (dynamics := result.dynamics) is not None:
        inputs = list(result.symbols)[len(result.targets) :]
        roles = dynamics.time, result.targets, inputs, dynamics.experiment
        found = select_runs(
            table, *roles, None, dynamics.hold, None, dict.fromkeys(result.targets, "0")
        )
        return found.runs, found.names
    columns = columns_of(table)
    return tuple(
        np.array([numbers(name, columns[find(name, columns)]) for name in names])
        for names in (result.symbols, result.targets)
    )


def _curve(axes: Any, result: "Result", rows: Any, k: int) -> tuple[Any, Any]:
    """The law along the column that moves it most, with the others held at their middle."""
    law, (low, high) = result.law.formula.each()[k], result.source.ranges.T
    middle = np.nanmedian(rows[0], axis=1) if rows and len(low) else (low + high) / 2
    used = law.columns

    def along(column: int, values: np.ndarray) -> list[Any]:
        return [values if place == column else level for place, level in enumerate(middle)]

    def swing(column: int) -> float:
        return np.ptp(
            np.nan_to_num(law(along(column, np.linspace(low[column], high[column], 50)), 50))
        )

    column, grid = max(used, key=swing, default=0), np.linspace(0, 1, 300)
    if len(low):
        by_ratio = 0 < 300 * low[column] < high[column] and (
            not rows or middle[column] < high[column] / 8
        )
        grid = (np.geomspace if by_ratio else np.linspace)(low[column], high[column], 300)
        axes.set(xlabel=_text(list(result.symbols)[column]), xscale="log" if by_ratio else "linear")
    curve, slopes = law(along(column, grid), 300), law.jacobian(along(column, grid), 300)
    errors = result.law.uncertainty
    factor = np.nanmax(
        errors.margin / np.where((errors.std > 0) & (errors.std < np.inf), errors.std, np.nan),
        initial=0,
    )
    band = factor * np.sqrt(np.abs(np.einsum("ip,ij,jp->p", slopes, errors.covariance, slopes)))
    axes.fill_between(
        grid, curve - band, curve + band, color="C1", alpha=0.3, linewidth=0, label="95% band"
    )
    axes.plot(grid, curve, color="C1", label="law")
    axes.set_title("Fit, others at their middle" if len(used) > 1 else "Data and fit")
    measured = fitted = None
    if rows:
        shown = np.random.default_rng(0).permutation(rows[1].shape[1])[:MOST_POINTS]
        X, measured = rows[0].reshape(len(low), rows[1].shape[1])[:, shown], rows[1][k, shown]
        x, fitted = X[column] if len(low) else shown / shown.max(), law(X, len(shown))
        moved = measured - fitted + law(along(column, x), len(x))
        axes.plot(x, moved, label="data, moved there" if len(used) > 1 else "data", **_DOTS)
    axes.legend(fontsize="small")
    return measured, fitted


def _paths(result: "Result", runs: Runs, names: list[str]) -> list[tuple[Any, ...]]:
    """For some runs: the name, fine times with the law's states, and the rows with those."""
    from jaxsr.data.signals import refined
    from jaxsr.models.simulation import integrate

    saved, paths = {run.name: run for run in result.dynamics.runs} if result.dynamics else {}, []
    for run in np.unique(np.linspace(0, len(names) - 1, MOST_RUNS).astype(int)):
        nodes, rows = np.flatnonzero(runs.run == run), runs.run[runs.node] == run
        t, Y, own = runs.t[nodes], runs.Y[rows], saved.get(names[run])
        if not len(Y):
            continue
        start, first = Y[np.argmax(~np.isnan(Y), axis=0), range(Y.shape[1])], t[0]
        if own and own.start <= t[0]:
            start, first = own.initial, own.start
        fine = np.union1d(t, np.linspace(first, t[-1], 300))
        inputs = refined(t, runs.inputs[nodes], fine)
        states = integrate(
            result.law.formula, runs.scale, fine, inputs, np.zeros(1, int), start[None]
        )
        times = runs.t[runs.node[rows]]
        paths.append((names[run], fine, states, times, Y, states[np.searchsorted(fine, times)]))
    return paths


def _trajectories(
    axes: Any, result: "Result", paths: list[tuple[Any, ...]], k: int
) -> tuple[Any, Any]:
    lines, every = [], 1 + sum(len(path[3]) for path in paths) // MOST_POINTS
    for colour, (_, fine, states, times, Y, _) in enumerate(paths):
        axes.plot(times[::every], Y[::every, k], color=f"C{colour}", **_DOTS | {"alpha": 0.35})
        lines += axes.plot(fine, states[:, k], color=f"C{colour}", linewidth=1.2)
    axes.set(
        title="Runs and their integrals",
        xlabel=_text(result.dynamics.time if result.dynamics else ""),
    )
    if len(paths) > 1 and k == 0:
        axes.legend(lines, [_text(path[0])[:16] for path in paths], fontsize="x-small", ncols=2)
    measured, fitted = (
        np.concatenate([path[part][::every, k] for path in paths]) for part in (4, 5)
    )
    return measured, fitted


def _text(name: str) -> str:
    """Matplotlib would typeset whatever lies between two dollar signs."""
    return name[:60].replace("$", r"\$")
