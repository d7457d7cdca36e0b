"""The paper's encoding: a complete binary tree in an array, and its validity rules.

Counting from 1, node n has the children 2n and 2n + 1, and a lone operand is the right child.
A node holds one code, so Eq. 1 (at most one operator a node) is true by construction.
"""

from jaxsr.expressions.arrays import HostOrTraced
from jaxsr.expressions.operators import ARITY, CONSTANT, PAD, VARIABLE
from jaxsr.expressions.postfix import Tree


def is_valid(op: HostOrTraced, needs_variable: bool = False) -> HostOrTraced:
    """Whether each heap along the last axis is a tree: every node has just its operands.

    That is Eq. 2 and 3. Eq. 4, which `needs_variable` adds, asks for at least one variable.
    """
    xp = op.__array_namespace__()
    arity = xp.asarray(ARITY)[op]
    used = op != PAD
    inner = op.shape[-1] // 2  # the places that can have children
    right = (arity[..., :inner] >= 1) == used[..., 2::2]
    left = (arity[..., :inner] == 2) == used[..., 1::2]
    valid = used[..., 0] & (right & left).all(-1) & (arity[..., inner:] == 0).all(-1)
    return valid & (op == VARIABLE).any(-1) if needs_variable else valid


def unfold(heap: Tree) -> Tree:
    """One valid heap in postfix, with a constant of its own for each use. It can be traced."""
    xp = heap.op.__array_namespace__()
    size = len(heap.op)

    def postorder(n: int) -> list[int]:
        return [*postorder(2 * n), *postorder(2 * n + 1), n - 1] if n <= size else []

    order = xp.asarray(postorder(1))
    padding_last = order[xp.argsort(heap.op[order] == PAD, stable=True)]
    op = heap.op[padding_last]
    arg = heap.arg[padding_last]
    numbered = xp.where(op == CONSTANT, xp.cumsum(op == CONSTANT) - 1, arg)
    return Tree(op, numbered.astype(arg.dtype))
