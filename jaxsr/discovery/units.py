"""Units as a guide for the search, and as a label for the answer's constants."""

from typing import TYPE_CHECKING

import numpy as np
from jax import Array

from jaxsr.expressions.links import link
from jaxsr.expressions.operators import CONSTANT, NUMBER
from jaxsr.expressions.postfix import Formula, Tree, nodes_of, pack
from jaxsr.io.units import exponents, spelt
from jaxsr.runtime.compiled import stage
from jaxsr.search.dimensions import Units, needs

if TYPE_CHECKING:
    from pint import Unit

NODES_STEP, ROOM_STEP = 128, 32  # sizes grow in these steps, so that formulas share compiled code


def guide(columns: list["Unit"], target: "Unit") -> np.ndarray:
    """The dimensions of the columns and, in the last row, of the target."""
    return exponents([*columns, target], of_dimensions=True)[0]


def of_constants(
    formula: Formula, columns: list["Unit"], targets: list["Unit"]
) -> list[str | None]:
    """Each constant's unit, in terms of the columns' units.

    It is None where any unit would do, and for all constants if the formula's units clash.
    """
    table, bases = exponents([*columns, *targets], of_dimensions=False)
    values = formula.constants.tolist()
    nodes = []
    for op, arg in nodes_of(formula.tree):
        # A number that the user wrote may be a quantity, such as a gas constant.
        nodes.append((CONSTANT, len(values)) if op == NUMBER else (op, arg))
        values += [formula.numbers[arg]] if op == NUMBER else []
    padded = np.pad(table[: len(columns)], ((0, -len(columns) % ROOM_STEP or ROOM_STEP), (0, 0)))
    arguments = (
        padded,
        table[len(columns) :],
        pack(nodes, NODES_STEP * -(-len(nodes) // NODES_STEP)),
        np.pad(values, (0, -len(values) % ROOM_STEP or ROOM_STEP)),
    )
    powers, settled, clashes = map(np.asarray, stage(_needs, *arguments)(*arguments))
    return [
        spelt(powers[k], bases) if settled[k] and not clashes else None
        for k in range(len(formula.constants))
    ]


def _needs(columns: Array, targets: Array, tree: Tree, constants: Array) -> tuple[Array, ...]:
    return tuple(needs(Units(columns, targets), tree, link(tree), constants))
