"""The reactions of a fitted process, as the record that a result keeps of them."""

import ast
from collections.abc import Sequence

from jaxsr.discovery.process_candidates import Candidate
from jaxsr.expressions.operators import CONSTANT, NUMBER, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, nodes_of, pack
from jaxsr.io.definitions import Definitions
from jaxsr.io.formulas import FormulaReader, expression_of
from jaxsr.io.kinetics import Kinetics
from jaxsr.io.reactions import Reaction
from jaxsr.result.records import Direction, Scheme


def scheme_of(kinetics: Kinetics, reactions: Sequence[Reaction], fitted: Candidate) -> Scheme:
    """`fitted` is the process of those reactions."""
    table = fitted.table
    texts = [kinetics.rate(reaction) for reaction in reactions]
    if kinetics.flow:
        texts += [kinetics.flow, *(kinetics.feed.get(name, "0") for name in table.states)]
    definitions = Definitions(kinetics.keywords.define, table.symbols.values())
    expressions = [definitions.expanded(expression_of(text, (), "")) for text in texts]

    varied = [table.template.names[place] for place in fitted.varied]
    inputs = [*list(table.symbols)[len(table.states) :], *varied]
    first = fitted.points()[len(table.states) :, 0].tolist()
    return Scheme(
        species=table.states,
        hidden=tuple(name for name in table.states if name in kinetics.hidden),
        steps=tuple(Direction(dict(each.reactants), dict(each.products)) for each in reactions),
        rates=_formula(expressions, [*table.symbols.values(), *varied], fitted),
        factors=kinetics.factors,
        conditions=dict(zip(inputs, first, strict=False)),
    )


def _formula(expressions: Sequence[ast.expr], columns: list[str], fitted: Candidate) -> Formula:
    """The expressions over the constants of the reported equations, with any function's body."""
    equations = fitted.equations
    assert equations.template is not None
    reader = FormulaReader(columns)
    nodes = [node for expression in expressions for node in reader.read(expression)]
    bodies = dict(zip(equations.template.functions, equations.bodies, strict=True))
    numbers = list(reader.numbers)
    written: list[Node] = []
    for op, arg in nodes:
        if op == CONSTANT:
            written.append((op, equations.template.names.index(reader.constants[arg])))
        elif op == VARIABLE and arg < 0:
            body = bodies[list(reader.functions)[-1 - arg]]
            written += [
                (kind, at + len(numbers) * (kind == NUMBER)) for kind, at in nodes_of(body.tree)
            ]
            numbers += body.numbers
        else:
            written.append((op, arg))
    return Formula(pack(written), equations.formula.constants, tuple(numbers))
