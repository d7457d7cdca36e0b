"""The paper's encoding: a complete binary tree in an array, and its validity rules.

Counting from 1, node n has the children 2n and 2n + 1, and a lone operand is the right child.
A node holds one code, so Eq. 1 (at most one operator a node) is true by construction.
"""

from typing import Any

from jaxsr.expressions.operators import ARITY, CONSTANT, PAD, VARIABLE
from jaxsr.expressions.postfix import Tree


def is_valid(op: Any, needs_variable: bool = False) -> Any:
    """Test Eq. 2 and 3, and Eq. 4 on request, along the last axis of a NumPy or JAX array."""
    xp = op.__array_namespace__()
    arity, used, inner = xp.asarray(ARITY)[op], op != PAD, op.shape[-1] // 2
    right = (arity[..., :inner] >= 1) == used[..., 2::2]
    left = (arity[..., :inner] == 2) == used[..., 1::2]
    valid = used[..., 0] & (right & left).all(-1) & (arity[..., inner:] == 0).all(-1)
    return valid & (op == VARIABLE).any(-1) if needs_variable else valid


def unfold(heap: Tree) -> Tree:
    """One valid heap in postfix, with a constant of its own for each use. It can be traced."""
    xp, size = heap.op.__array_namespace__(), len(heap.op)

    def below(n: int) -> list[int]:
        return [*below(2 * n), *below(2 * n + 1), n - 1] if n <= size else []

    order = xp.asarray(below(1))
    order = order[xp.argsort(heap.op[order] == PAD, stable=True)]
    op, arg = heap.op[order], heap.arg[order]
    return Tree(op, xp.where(op == CONSTANT, xp.cumsum(op == CONSTANT) - 1, arg).astype(arg.dtype))
