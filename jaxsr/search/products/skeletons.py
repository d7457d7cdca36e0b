"""Skeletons and their edits: a new leaf in a sum or a factor, another power or function, a cut.

A skeleton is a sum of terms. A term is a leaf or 1, times factors. Only one spelling of each is
made.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from jaxsr.expressions.operators import COST
from jaxsr.expressions.postfix import Node, Tree, node, pack
from jaxsr.search.products.fits import LEAVES, NODES

# In place of a leaf's number:
ONE = -1  # no leaf
NEW = LEAVES  # the leaf that an edit brings


class Factor(NamedTuple):
    """`function(inside) ** power`."""

    function: str  # in postfix words; empty for a plain bracket or column
    inside: "Sum | int"  # or the number of a variable
    power: float = 1


class Term(NamedTuple):
    """A leaf times factors."""

    leaf: int
    factors: tuple[Factor, ...] = ()


Sum = tuple[Term, ...]
Sizes = tuple[float, ...]  # typical values of the new leaf, one for each start
Menu = tuple[tuple[Factor, Sizes], ...]  # the factors that an edit may bring

_ALONE = (Term(NEW),)  # u, the new leaf
_BRACKET = (Term(ONE), Term(NEW))  # 1 + u
EXPM1 = "exp -1 +"
LOG1P = "1 + log"
FACTORS: dict[Factor, Sizes] = {
    Factor("", _BRACKET): (0.4, -0.4, -1.0),
    Factor("", _BRACKET, -1): (0.7, -0.3, 2.0),
    Factor("", _BRACKET, 2): (0.5, -1.0),
    Factor("", _BRACKET, -2): (0.5, -0.3),
    Factor("", _BRACKET, 0.5): (1.0, -0.4),
    Factor("", _BRACKET, -0.5): (1.0, -0.4),
    Factor("exp", _ALONE): (-1.0, -0.5, 0.7),
    Factor("log", _ALONE): (3.0, 1.0),
    Factor(LOG1P, _ALONE): (1.5,),
    Factor("sin", _ALONE): (0.8, 2.0),
    Factor("cos", _ALONE): (0.8, 2.0),
    Factor("sin", _ALONE, 2): (1.0,),
    Factor(EXPM1, _ALONE): (-1.0, 1.0),
    Factor(EXPM1, _ALONE, -1): (1.0,),
}
POWERS = (1, -1, 2, -2, 0.5, -0.5, 1.5, -1.5)
FUNCTION_POWERS = (1, -1, 2, -2)
FUNCTIONS = ("exp", "log", "sin", "cos", EXPM1, LOG1P)
KEPT: Sizes = (1.0,)  # for an edit that brings no leaf
NEW_TERM: Sizes = (0.2, -0.2, 0.5, -0.5)  # small beside the terms that are there


class Child(NamedTuple):
    """A skeleton, with how it came from its parent and its spelling as a tree."""

    skeleton: Sum
    origins: tuple[int, ...]  # each leaf's number in the parent, or NEW
    sizes: Sizes
    nodes: tuple[Node, ...]
    tree: Tree
    cost: float


def menu_for(angles: Iterable[int], signed: Mapping[int, float]) -> Menu:
    """The factors for a table. `signed` are the variables that a leaf cannot hold, with sizes."""
    menu = dict(FACTORS) | {Factor(wave, k): KEPT for k in angles for wave in ("sin", "cos")}
    for k, size in signed.items():
        column = Factor("", k)
        sizes = 1 / size, -1 / size
        menu[column] = KEPT
        for name, power in ("exp", 1), (EXPM1, 1), (EXPM1, 2), ("sin", 1):
            menu[Factor(name, (Term(NEW, (column,)),), power)] = sizes
    return tuple(menu.items())


@lru_cache(maxsize=64)
def children(parent: Sum, menu: Menu, allowed: frozenset[int]) -> list[Child]:
    """The parent itself and all its edits."""
    found = (finished(*edit) for edit in [(parent, KEPT), *_of_sum(parent, menu)])
    return [
        c
        for c in found
        if 0 < len(c.origins) <= LEAVES
        and len(c.nodes) <= NODES
        and all(t.leaf != ONE for t in c.skeleton)
        and allowed.issuperset(op for op, _ in c.nodes)
    ]


def _of_sum(terms: Sum, menu: Menu) -> Iterator[tuple[Sum, Sizes]]:
    """The edits of a sum: a term added, the whole in a bracket, a term cut or edited."""
    yield (*terms, Term(NEW)), NEW_TERM
    if len(terms) > 1 and all(term.leaf != ONE for term in terms):
        # The first leaf comes out of a bracket, so that the whole sum can be raised or multiplied.
        bracket = Factor("", (terms[0]._replace(leaf=ONE), *terms[1:]))
        for term, sizes in _of_term(Term(terms[0].leaf, (bracket,)), menu, deep=False):
            yield (term,), sizes
    for place, term in enumerate(terms):
        others = terms[:place] + terms[place + 1 :]
        if others and others != (Term(ONE),):
            yield others, KEPT
        for edited, sizes in _of_term(term, menu, deep=True):
            if edited != Term(ONE) or (others and edited not in others):
                yield (*others, edited), sizes


def _of_term(term: Term, menu: Menu, deep: bool) -> Iterator[tuple[Term, Sizes]]:
    """The edits of a term: a factor added or edited, and with `deep` also one cut."""
    leaf, factors = term
    for factor, sizes in menu:
        bare = not factors and factor == Factor("", _BRACKET)
        again = any(f == factor or f.function == factor.function == "exp" for f in factors)
        if not bare and not again:
            yield Term(leaf, (*factors, factor)), sizes
    for place, factor in enumerate(factors):
        others = factors[:place] + factors[place + 1 :]
        if deep:
            yield Term(leaf, others), KEPT
        for edited, sizes in _of_factor(factor, menu, deep):
            yield Term(leaf, (*others, edited)), sizes


def _of_factor(factor: Factor, menu: Menu, deep: bool) -> Iterator[tuple[Factor, Sizes]]:
    """The edits of a factor: another power, and with `deep` another function or inside."""
    function, inside, power = factor
    for other in FUNCTION_POWERS if function else POWERS:
        # A power of an exponential is another exponential.
        if other != power and function != "exp":
            yield factor._replace(power=other), KEPT
    if isinstance(inside, int) or not deep:
        return
    argument = tuple(term for term in inside if term != Term(ONE))
    for name in FUNCTIONS:
        if name != function:
            yield Factor(name, argument), KEPT
    for other in POWERS[1:6] if function else ():
        yield Factor("", (Term(ONE), *argument), other), KEPT
    for edited, sizes in _of_sum(inside, menu):
        if function or len(edited) > 1:
            yield factor._replace(inside=edited), sizes


def finished(skeleton: Sum, sizes: Sizes = KEPT) -> Child:
    """The skeleton in its one order, its leaves numbered as they come, and spelt in postfix."""
    origins: list[int] = []
    words: list[str] = []

    def write(terms: Sum) -> Sum:
        written = []
        for place, (leaf, factors) in enumerate(sorted(terms, key=_shape)):
            if leaf != ONE:
                origins.append(leaf)
                leaf = len(origins) - 1
            words.append(f"x{leaf}" if leaf != ONE else "" if factors else "1")
            own = []
            for k, (function, inside, power) in enumerate(sorted(factors, key=_factor_shape)):
                if isinstance(inside, int):
                    words.append(f"x{inside}")
                    own.append(Factor(function, inside, power))
                else:
                    own.append(Factor(function, write(inside), power))
                words.extend((function, f"^{power}" * (power != 1), "*" * (k > 0 or leaf != ONE)))
            words.append("+" * (place > 0))
            written.append(Term(leaf, tuple(own)))
        return tuple(written)

    ordered = write(skeleton)
    nodes = tuple(map(_node, " ".join(words).split()))
    return Child(
        ordered,
        tuple(origins),
        sizes,
        nodes,
        pack(nodes[:NODES], NODES),
        sum(_COST[op] for op, _ in nodes),
    )


_node = lru_cache(node)
_COST = COST.tolist()


@lru_cache(maxsize=2**12)
def _shape(term: Term) -> str:
    """A key to sort by, which ignores the leaves' numbers."""
    return f"{term.leaf != ONE:d}({' '.join(sorted(map(_factor_shape, term.factors)))})"


@lru_cache(maxsize=2**12)
def _factor_shape(factor: Factor) -> str:
    function, inside, power = factor
    within = inside if isinstance(inside, int) else " ".join(sorted(map(_shape, inside)))
    return f"{function}{power}[{within}]"
