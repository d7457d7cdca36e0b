"""A mechanism as a graph from left to right: species, and a junction for each reaction."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, Patch

from jaxsr.result.records import Direction, Record, Scheme

SWEEPS = 6  # in which each node moves level with its neighbours, to undo crossings
BEND = 0.25  # of an arrow that runs backward or passes a column

Node = str | int  # a species, or the place of a reaction


def draw_network(axes: Axes, record: Record, scheme: Scheme, text: Callable[[str], str]) -> None:
    """Unmeasured species have dashed boxes, and a reversible reaction has arrows both ways."""
    reactions = [
        (step, Direction(step.products, step.reactants) in scheme.steps)
        for place, step in enumerate(scheme.steps)
        if Direction(step.products, step.reactants) not in scheme.steps[:place]
    ]
    places = _layout([step for step, _ in reactions])
    axes.set(title="Mechanism", xlim=(-0.6, max(x for x, _ in places.values()) + 0.9), ylim=(0, 1))
    axes.set_axis_off()

    boxes: dict[Node, Patch | None] = {}
    for node, (x, y) in places.items():
        if isinstance(node, int):
            axes.plot(x, y, "o", color="0.3", markersize=4)
            continue
        measured = node in record.measured
        box = {"boxstyle": "round,pad=0.4", "facecolor": "C0" if measured else "white"}
        box |= {"edgecolor": "C0", "linestyle": "-" if measured else "--"}
        label = text(record.source.symbols[node])
        colour = "white" if measured else "C0"
        boxes[node] = axes.text(
            x, y, label, ha="center", va="center", color=colour, bbox=box
        ).get_bbox_patch()

    def arrow(start: Node, end: Node, style: str, count: float) -> None:
        straight = places[end][0] - places[start][0] == 1
        patch = FancyArrowPatch(
            places[start],
            places[end],
            patchA=boxes.get(start),
            patchB=boxes.get(end),
            arrowstyle=style,
            connectionstyle=f"arc3,rad={0 if straight else BEND}",
            mutation_scale=12,
            color="0.3",
            zorder=4,  # after the boxes, whose sizes are known only once they are drawn
        )
        axes.add_patch(patch)
        if count != 1:
            share = 0.7 if isinstance(end, int) else 0.3
            x, y = (1 - share) * np.array(places[start]) + share * np.array(places[end])
            axes.annotate(
                f"{count:g}", (x, y), (0, 3), textcoords="offset points", fontsize="small"
            )

    for place, (step, reversible) in enumerate(reactions):
        for name, count in step.reactants.items():
            arrow(name, place, "<|-" if reversible else "-", count)
        for name, count in step.products.items():
            arrow(place, name, "-|>", count)
        if not (step.reactants and step.products):
            word = "lost" if step.reactants else "fed"
            axes.annotate(word, places[place], (0, 6), textcoords="offset points", ha="center")


def _layout(steps: list[Direction]) -> dict[Node, tuple[float, float]]:
    """A reaction comes after its reactants, and a species after the first reaction to make it."""
    column: dict[Node, int] = {}
    neighbours: dict[Node, list[Node]] = {}
    for place, step in enumerate(steps):
        column[place] = 1 + max((column.setdefault(name, 0) for name in step.reactants), default=0)
        for name in step.products:
            column.setdefault(name, column[place] + 1)
        neighbours[place] = list({**step.reactants, **step.products})
        for species in neighbours[place]:
            neighbours.setdefault(species, []).append(place)

    height = dict.fromkeys(column, 0.5)
    for _ in range(SWEEPS):
        for x in sorted(set(column.values())):
            nodes = [node for node in column if column[node] == x]
            nodes.sort(key=lambda node: -np.mean([height[other] for other in neighbours[node]]))
            height |= {node: 1 - (k + 0.5) / len(nodes) for k, node in enumerate(nodes)}
    return {node: (column[node], height[node]) for node in column}
