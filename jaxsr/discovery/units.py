"""Units as a guide for the search, and as a label for the answer's constants."""

from typing import Any

import numpy as np

from jaxsr.expressions.links import link
from jaxsr.expressions.operators import CONSTANT, NUMBER
from jaxsr.expressions.postfix import Formula, nodes_of, pack
from jaxsr.io.units import exponents, spelt
from jaxsr.runtime.compiled import stage
from jaxsr.search.dimensions import Units, needs


def guide(columns: list[Any], target: Any) -> Any:
    """The dimensions of the columns and, in the last row, of the target."""
    return exponents([*columns, target], of_dimensions=True)[0]


def of_constants(formula: Formula, columns: list[Any], targets: list[Any]) -> list[str | None]:
    """In the columns' units. None where any would do, and for all if the formula's units clash."""
    table, bases = exponents([*columns, *targets], of_dimensions=False)
    count, nodes, values = len(formula.constants), [], formula.constants.tolist()
    for op, arg in nodes_of(formula.tree):
        # A number that the user wrote may be a quantity, such as a gas constant.
        nodes.append((CONSTANT, len(values)) if op == NUMBER else (op, arg))
        values += [formula.numbers[arg]] if op == NUMBER else []
    units: Any = (
        np.pad(table[: len(columns)], ((0, -len(columns) % 32 or 32), (0, 0))),
        table[len(columns) :],
    )
    tree, padded = (
        pack(nodes, 128 * -(-len(nodes) // 128)),
        np.pad(values, (0, -len(values) % 32 or 32)),
    )
    arguments = Units(*units), tree, padded
    powers, settled, clashes = map(np.asarray, stage(_needs, *arguments)(*arguments))
    return [spelt(powers[k], bases) if settled[k] and not clashes else None for k in range(count)]


def _needs(units: Units, tree: Any, constants: Any) -> tuple[Any, ...]:
    return tuple(needs(units, tree, link(tree), constants))
