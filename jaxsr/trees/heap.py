"""The paper's encoding: a complete binary tree in an array, and its validity rules.

Counting from 1, node n has the children 2n and 2n + 1, and a lone operand is the right child.
A node holds one code, so Eq. 1 (at most one operator a node) is true by construction.
"""

from typing import Any

import numpy as np

from jaxsr.trees.operators import ARITY, PAD, VARIABLE
from jaxsr.trees.postfix import Node, Tree, fold, pack


def is_valid(op: Any, needs_variable: bool = False) -> Any:
    """Test Eq. 2 and 3, and Eq. 4 on request, along the last axis of a NumPy or JAX array."""
    xp = op.__array_namespace__()
    arity, used, inner = xp.asarray(ARITY)[op], op != PAD, op.shape[-1] // 2
    right = (arity[..., :inner] >= 1) == used[..., 2::2]
    left = (arity[..., :inner] == 2) == used[..., 1::2]
    valid = used[..., 0] & (right & left).all(-1) & (arity[..., inner:] == 0).all(-1)
    return valid & (op == VARIABLE).any(-1) if needs_variable else valid


def to_postfix(heap: Tree, length: int | None = None) -> Tree:
    """Spell a valid heap in postfix."""
    if not is_valid(np.asarray(heap.op)):
        raise ValueError("the heap breaks the arity rules")

    def below(n: int) -> list[Node]:
        if n > len(heap.op) or heap.op[n - 1] == PAD:
            return []
        return [*below(2 * n), *below(2 * n + 1), (heap.op[n - 1], heap.arg[n - 1])]

    return pack(below(1), length)


def from_postfix(tree: Tree, depth: int) -> Tree:
    """Lay one tree out in a heap of `2**(depth + 1) - 1` nodes."""
    nodes = [(PAD, 0)] * (2 ** (depth + 1) - 1)

    def place(n: int, op: int, arg: int, operands: list[Any]) -> None:
        if n > len(nodes):
            raise ValueError(f"the tree is deeper than {depth}")
        nodes[n - 1] = op, arg
        for child, operand in zip((2 * n + 1, 2 * n), reversed(operands), strict=False):
            place(child, *operand)

    (root,) = fold(tree, lambda *visited: visited)
    place(1, *root)
    return pack(nodes)
