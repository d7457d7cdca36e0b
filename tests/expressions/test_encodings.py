from itertools import count, product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given

from jaxsr.expressions import heap
from jaxsr.expressions.links import link
from jaxsr.expressions.operators import ADD, CONSTANT, EXP, PAD, VARIABLE
from jaxsr.expressions.postfix import fold, nodes_of, pack, spell
from jaxsr.expressions.traits import scaling, structure_key
from tests.support import trees


def as_heap(tree, depth):
    """Lay one tree out in a heap of `2**(depth + 1) - 1` nodes."""
    nodes = [(PAD, 0)] * (2 ** (depth + 1) - 1)

    def place(n, op, arg, operands):
        nodes[n - 1] = op, arg
        for child, operand in zip((2 * n + 1, 2 * n), reversed(operands), strict=False):
            place(child, *operand)

    (root,) = fold(tree, lambda *visited: visited)
    place(1, *root)
    return pack(nodes)


def test_the_validity_rules_accept_exactly_the_trees_of_depth_two():
    heaps = np.array(list(product([PAD, VARIABLE, EXP, ADD], repeat=7)))
    # With one leaf, one unary and one binary operator: t(d) = 1 + t(d - 1) + t(d - 1)^2.
    assert heap.is_valid(heaps).sum() == 13
    np.testing.assert_array_equal(jax.jit(heap.is_valid)(heaps), heap.is_valid(heaps))


def test_a_lone_operand_is_the_right_child():
    assert as_heap(spell("x0 exp"), 1).op.tolist() == [EXP, PAD, VARIABLE]
    assert not heap.is_valid(np.array([EXP, VARIABLE, PAD]))


def test_the_paper_bans_a_constant_answer():
    constant, line = (as_heap(spell(words), 1).op for words in ("c0 c1 +", "c0 x0 +"))
    assert heap.is_valid(constant)
    assert not heap.is_valid(constant, needs_variable=True)
    assert heap.is_valid(line, needs_variable=True)


@given(trees())
def test_heap_and_postfix_hold_the_same_tree(words):
    tree = spell(words, 40)
    (depth,) = fold(tree, lambda op, arg, below: 1 + max(below, default=-1))
    assume(0 < depth <= 9)
    unfolded, counts = nodes_of(heap.unfold(as_heap(tree, depth))), count()
    assert unfolded == [(op, next(counts) if op == CONSTANT else n) for op, n in nodes_of(tree)]


@given(trees(leaves=4), trees(leaves=4))
def test_links_agree_with_a_stack_machine(first, second):
    assume(len(f"{first} {second}".split()) <= 40)
    tree, starts, parents = spell(f"{first} {second}", 40), [], []

    def visit(op, arg, operands):
        here = len(starts)
        starts.append(starts[operands[0]] if operands else here)
        parents.append(here)
        for operand in operands:
            parents[operand] = here
        return here

    roots, links = fold(tree, visit), jax.jit(link)(tree)
    assert links.start[: links.length].tolist() == starts
    assert links.parent[: links.length].tolist() == parents
    assert np.flatnonzero(links.root).tolist() == roots
    assert links.owner[: links.length].tolist() == [int(i > roots[0]) for i in range(len(starts))]


@jax.jit
def traits(tree):
    tree = jax.tree.map(jnp.asarray, tree)
    return structure_key(tree, link(tree)), scaling(tree, link(tree)).coincidences


def test_the_key_ignores_order_and_nothing_else():
    same = ["c0 x0 * x1 * c1 +", "c0 x1 x0 c1 * * +", "x1 c1 * x0 * c0 +"]
    different = ["c0 x0 * x1 + c1 *", "c0 x0 * x0 * c1 +", "x0 x1 -", "x1 x0 -", "x0 ^2", "x0 ^3"]
    keys = [int(traits(spell(words, 12))[0]) for words in same + different]
    assert len(set(keys[:3])) == 1
    assert len(set(keys)) == 1 + len(different)


@pytest.mark.parametrize(
    ("words", "count"),
    [("c0 x0 +", 0), ("1 x0 +", 1), ("x0 x1 -", 1), ("x0 exp", 1), ("1 c0 x0 * exp -", 0)],
)
def test_a_missing_coefficient_is_a_coincidence_only_if_it_needs_units(words, count):
    assert traits(spell(words, 12))[1] == count
