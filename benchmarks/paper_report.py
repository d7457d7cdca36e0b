"""The figures and the table of `benchmarks.paper`, from whichever of its parts have been run."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp
from matplotlib.figure import Figure

from benchmarks import ablation
from benchmarks.judge import parse
from benchmarks.systems import CASE_B, solve, unseen_feed

Parts = dict[str, Any]


def draw(parts: Parts, folder: Path) -> None:
    for name, figure in (
        ("2", _vae),
        ("3", _parity),
        ("4", _errors),
        ("5", _unseen),
        ("ablation", _curves),
    ):
        with suppress(KeyError):
            figure(parts).savefig(folder / f"figure-{name}.png", dpi=100)


def table(parts: Parts) -> str:
    def count(runs: list[Any], key: str) -> str:
        return f"{sum(run[key] for run in runs)} of {len(runs)}"

    def median(runs: list[Any], key: str, form: str) -> str:
        return format(np.median([run[key] for run in runs]), form)

    def listed(part: Any) -> str:
        return f"{sum(run['standing'] != 'missed' for run in part['B'])} of {len(part['B'])}"

    claims: list[tuple[str, str, Callable[[Any], str]]] = [
        ("Case A recovered within 50 evaluations", "1 of 1", lambda p: count(p["A"], "recovered")),
        ("Case A exact", "0 of 1", lambda p: count(p["A"], "exact")),
        ("Case A, median mean absolute error", "0.0078", lambda p: median(p["A"], "mae", ".4f")),
        ("Case A, median seconds", "82", lambda p: median(p["A"], "seconds", ".2f")),
        (
            "Case B recovered within 100 evaluations",
            "7 of 10",
            lambda p: count(p["B"], "recovered"),
        ),
        ("Case B exact as the pick or a rival", "", listed),
        ("Case B, median RMSE on the unseen feed", "", lambda p: median(p["B"], "rmse", ".4f")),
        (
            "Case B, median seconds",
            "165 (70 evaluations)",
            lambda p: median(p["B"], "seconds", ".1f"),
        ),
    ]
    lines = ["| Claim | The paper | Paper preset | jaxsr's default |", "| --- " * 4 + "|"]
    for claim, theirs, ours in claims:
        cells = (
            ours(parts[name]) if name in parts else "not run" for name in ("preset", "default")
        )
        lines.append(f"| {claim} | {theirs} | {' | '.join(cells)} |")
    lines.append("")
    for size, figures in parts.get("vae", {}).items():
        lines.append(f"VAE of {size} latents: {figures['exact']:.1%} reconstructed")
    for case, (run,) in parts.get("preset", {}).get("scip", {}).items():
        lines.append(f"Preset with SCIP, Case {case}: {run['seconds']:.0f} s")
    for evaluations, runs in parts.get("edhie", {}).items():
        lines.append(
            f"EDHiE at {evaluations} evaluations: {count(runs, 'recovered')} recovered, "
            f"{count(runs, 'exact')} exact, median RMSE {median(runs, 'rmse', '.4f')}"
        )
    for case, arms in parts.get("ablation", {}).items():
        counts = (
            f"{arm} {np.isfinite(each).sum()} (median {np.median(each):.0f})"
            for arm, each in arms.items()
        )
        lines.append(f"Ablation {case}: {', '.join(counts)}")
    lines.append(f"MINLP: {parts.get('minlp', 'not run')}")
    lines.append(
        f"Default with absolute loss: {parts.get('default', {}).get('absolute', 'not run')}"
    )
    return "\n".join(lines)


def _axes(title: str, x: str, y: str) -> Any:
    axes = Figure((6, 3.8), layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y)
    return axes


def _vae(parts: Parts) -> Any:
    sizes, figures = list(map(int, parts["vae"])), parts["vae"].values()
    axes = _axes("The VAE on trees that it has not seen", "latent dimensions", "loss of a tree")
    for name in ("reconstruction", "divergence", "total"):
        axes.semilogy(sizes, [each[name] for each in figures], "o-", label=name)
    share = axes.twinx()
    share.plot(sizes, [100 * each["exact"] for each in figures], "s-", color="tab:red")
    share.set(ylim=(90, 101), xticks=sizes)
    share.set_ylabel("reconstructed exactly, %", color="tab:red")
    axes.legend(loc="center right")
    return axes.figure


def _parity(parts: Parts) -> Any:
    (X, y), axes = (
        ablation.dataset("A", 10_007),
        _axes("Case A on new rows, seed 18", "measured rate", "predicted rate"),
    )
    picks = {
        "MINLP": parts["minlp"],
        "paper preset": parts["preset"]["A"][0],
        "default": parts["default"]["A"][0],
    }
    for name, pick in picks.items():
        if "formula" in pick:
            law = sp.lambdify(sp.symbols("A B"), parse(pick["formula"], ["A", "B"]))
            axes.plot(y, law(*X) + 0 * y, ".", markersize=4, label=name)
    axes.axline((0, 0), slope=1, color="gray", linewidth=0.5)
    axes.legend()
    return axes.figure


def _case_b(parts: Parts) -> dict[str, list[Any]]:
    runs = {"paper preset": parts["preset"]["B"], "default": parts["default"]["B"]}
    return ({"EDHiE": parts["edhie"]["100"][::10]} if "edhie" in parts else {}) | runs


def _errors(parts: Parts) -> Any:
    axes = _axes("Case B after 100 evaluations", "seed", "RMSE on the unseen feed")
    for name, runs in _case_b(parts).items():
        axes.semilogy(18 + np.arange(len(runs)), [run["rmse"] for run in runs], "o", label=name)
    axes.legend()
    return axes.figure


def _unseen(parts: Parts) -> Any:
    t, feed = np.linspace(0, 2, 201), {"F": unseen_feed}
    axes = _axes("Case B under the unseen feed: each tool's median run", "t (s)", "C (M)")
    axes.plot(t, solve(CASE_B, t, 0.2, feed), color="lightgray", linewidth=5, label="true law")
    for name, runs in _case_b(parts).items():
        middle = sorted(runs, key=lambda run: run["rmse"])[len(runs) // 2]
        axes.plot(t, solve({"C": middle["formula"]}, t, 0.2, feed), linewidth=1.2, label=name)
    axes.legend()
    return axes.figure


def _curves(parts: Parts) -> Any:
    cases, fits = parts["ablation"], np.arange(101)
    figure = Figure((3 * len(cases) + 1, 3.4), layout="constrained")
    (row,) = figure.subplots(1, len(cases), sharey=True, squeeze=False)
    for axes, (case, arms) in zip(row, cases.items(), strict=True):
        for arm, firsts in arms.items():
            axes.step(fits, np.sum(np.c_[firsts] <= fits, axis=0), where="post", label=arm)
        axes.set(title=f"{case}: {ablation.LAWS[case][0]}", xlabel="structures fitted")
    row[0].set_ylabel("seeds that fitted the law")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
