"""A loop written in a graph's nodes, as instructions for the machine.

What does not change within a run, such as an Arrhenius factor, is moved to the run's beginning.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxsr.expressions.graph import DOT, DOT_TERMS, LITERAL, SELECT, Graph, Node, needed_for
from jaxsr.expressions.operators import ADD, MULTIPLY, OPERATORS, POWER, SUBTRACT

# The kinds of instruction, in the order of their codes.
KINDS = (
    DOT,
    SELECT,
    *(
        code
        for code, operator in enumerate(OPERATORS)
        if operator.arity and code not in (ADD, SUBTRACT, MULTIPLY, POWER)
    ),
)
WORDS = 3 + 2 * DOT_TERMS  # of an instruction: its code, its result's register, and its operands'
ZERO, BUSY, FIRST_INPUT = 0, 1, 2  # registers. The outputs follow the inputs.

Assignments = Mapping[Node, Node]  # variables and their new values, all assigned at once


class Loop(NamedTuple):
    """For each record of inputs: `begin` if a run does, `enter`, `step` while busy, and `leave`."""

    settings: Sequence[Node]  # variables that are the same in every lane and record
    inputs: Sequence[Node]
    busy: Node  # a variable; positive in a lane that needs another step
    begin: Assignments
    enter: Assignments
    step: Assignments
    leave: Assignments
    outputs: Sequence[Node]  # as they are before `leave` assigns anything


class Program(NamedTuple):
    code: np.ndarray  # (instructions, WORDS)
    sections: np.ndarray  # where `begin`, `enter`, `step` and `leave` start, and where that ends
    registers: np.ndarray  # their initial values
    settings: np.ndarray  # the register of each
    inputs: int
    outputs: int


def assemble(graph: Graph, loop: Loop) -> Program:
    """The program of a loop."""
    outputs = {graph.variable(): node for node in loop.outputs}
    repeated = [loop.enter, loop.step, {**loop.leave, **outputs}]
    schedules = [needed_for(section.values()) for section in repeated]
    invariant = {
        operand
        for schedule, section in zip(schedules, repeated, strict=True)
        for used in (section.values(), *(node.operands for node in schedule if node.varies))
        for operand in used
        if not operand.varies
    }
    assembler = _Assembler([graph.zero, loop.busy, *loop.inputs, *outputs, *loop.settings])
    opening = needed_for([*invariant, *loop.begin.values()])
    for node in opening:
        if node in invariant or not node.operands:
            assembler.reserve(node)
    for schedule, section in zip([[], *schedules], [loop.begin, *repeated], strict=True):
        for node in (*section, *(each for each in schedule if not each.operands)):
            assembler.reserve(node)

    sections = [0, assembler.emit(opening, loop.begin)]
    for schedule, section in zip(schedules, repeated, strict=True):
        sections.append(assembler.emit([node for node in schedule if node.varies], section))
    return Program(
        code=np.array(assembler.code, np.int32).reshape(-1, WORDS),
        sections=np.array(sections, np.int32),
        registers=np.array(assembler.values),
        settings=np.array([assembler.reserved[node] for node in loop.settings], int),
        inputs=len(loop.inputs),
        outputs=len(outputs),
    )


class _Assembler:
    """Gives a temporary value the register that was freed last, which is still in the cache."""

    def __init__(self, first: Sequence[Node]) -> None:
        self.code: list[int] = []
        self.values: list[float] = []
        self.reserved: dict[Node, int] = {}
        self.free: list[int] = []
        for node in first:
            self.reserve(node)

    def reserve(self, node: Node) -> None:
        if node not in self.reserved:
            self.reserved[node] = len(self.values)
            self.values.append(node.number if node.kind == LITERAL else 0.0)

    def emit(self, schedule: Sequence[Node], assignments: Assignments) -> int:
        """Compute the nodes and then assign. Returns the number of instructions so far."""
        last_reader: dict[Node, Node | None] = {
            operand: node for node in schedule for operand in node.operands
        }
        places = dict(self.reserved)
        # A value that nothing reads goes straight to its variable, once that has been read.
        direct = {
            value: variable
            for variable, value in assignments.items()
            if value not in last_reader and value not in places
            if (last_reader.get(variable) or value).order <= value.order
            if variable not in assignments.values()
        }
        last_reader |= dict.fromkeys(assignments.values())
        for node in schedule:
            if not node.operands:
                continue
            sources = [places[operand] for operand in node.operands]
            for operand in dict.fromkeys(node.operands):
                if last_reader[operand] is node and operand not in self.reserved:
                    self.free.append(places[operand])
            if node not in places:
                places[node] = places[direct[node]] if node in direct else self._temporary()
            self._instruction(node.kind, places[node], sources)
        copies = {v: value for v, value in assignments.items() if direct.get(value) is not v}
        # A variable that is another's new value has to be read before it is assigned itself.
        for variable in sorted(copies, key=lambda each: bool(copies[each].operands)):
            self._instruction(DOT, places[variable], [places[copies[variable]]])
        spent = {value for value in copies.values() if value not in direct} - self.reserved.keys()
        self.free += sorted(places[value] for value in spent)
        return len(self.code) // WORDS

    def _temporary(self) -> int:
        if self.free:
            return self.free.pop()
        self.values.append(0.0)
        return len(self.values) - 1

    def _instruction(self, kind: int, result: int, sources: list[int]) -> None:
        self.code += KINDS.index(kind), result, *sources, *[ZERO] * (WORDS - 2 - len(sources))
