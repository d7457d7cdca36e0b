"""A formula that is known but for its constants, and perhaps for some functions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, Tree, nodes_of, rewrite, split


class Template(NamedTuple):
    """In `formula`, the variable of column `-1 - t` is the value of the t-th unknown function."""

    formula: Formula
    names: tuple[str, ...]  # of its constants
    functions: tuple[str, ...] = ()
    arguments: tuple[Formula, ...] = ()  # all that the functions are given, each once
    reach: tuple[tuple[int, ...], ...] = ()  # which of those each function is given

    def bodies(self, found: Formula, tidy: Callable[[Formula], Formula]) -> list[Formula]:
        """Each function in the table's own columns. All of them share one vector of constants.

        `found` has a tree over the `arguments` for each function, and its own constants last.
        """
        constants = found.constants[: len(self.names)]
        trees = []
        for tree in split(found.tree):
            body = tidy(Formula(tree, found.constants))
            trees.append(self._in_columns(body.tree, first_constant=len(constants)))
            constants = np.concatenate([constants, body.constants])
        return [self.formula._replace(tree=tree, constants=constants) for tree in trees]

    def _in_columns(self, body: Tree, first_constant: int) -> Tree:
        """A body with its arguments written out, and its constants numbered from the one given."""

        def change(op: int, arg: int, _: object) -> list[Node] | None:
            if op == VARIABLE:
                return nodes_of(self.arguments[arg].tree)
            return [(op, arg + first_constant)] if op == CONSTANT else None

        return rewrite(body, change)

    def whole(self, bodies: list[Formula]) -> Formula:
        """The formula with `bodies` in its functions' places."""
        return bodies[0]._replace(tree=fill(self.formula.tree, [nodes_of(b.tree) for b in bodies]))


def fill(tree: Tree, bodies: list[list[Node]]) -> Tree:
    """Put each body in the place of its unknown function."""
    return rewrite(
        tree, lambda op, arg, _: bodies[-1 - arg] if op == VARIABLE and arg < 0 else None
    )
