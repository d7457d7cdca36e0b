"""A register machine that runs one program on `LANES` sets of numbers side by side.

The program is data, so one small compilation serves every model, whatever its size. A register is a
row with a number for each lane, and every instruction is a vector operation on whole rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsr.expressions.assembly import BUSY, FIRST_INPUT, KINDS, WORDS, Program
from jaxsr.expressions.graph import DOT, DOT_TERMS, SELECT
from jaxsr.expressions.loops import put, take
from jaxsr.expressions.operators import OPERATORS
from jaxsr.runtime.compiled import stage
from jaxsr.runtime.cores import on_host
from jaxsr.runtime.kernels import kernel

LANES = 16  # more would wait longer for the slowest, and be wasted on a single fit
# The smallest machine, which holds most models. Each next one is `GROWTH` times as large.
REGISTERS = 2048
INSTRUCTIONS = 16 * REGISTERS
GROWTH = 8
ENTER, STEP, LEAVE, DONE = 1, 2, 3, 4  # a section's place in `Program.sections`


class Machine:
    """A program, loaded. `executed` counts its instructions so far: a measure of work."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.executed = 0
        size = 1
        while len(program.registers) > size * REGISTERS or len(program.code) > size * INSTRUCTIONS:
            size *= GROWTH
        self._rows = size * REGISTERS
        code = np.zeros(size * INSTRUCTIONS * WORDS, np.int32)
        code[: program.code.size] = program.code.ravel()
        with on_host():
            self._code = jax.device_put(code)

    def run(self, settings: np.ndarray, records: np.ndarray, begins: np.ndarray) -> np.ndarray:
        """The outputs (records, outputs, lanes) of records (records, inputs, lanes), in order.

        `begins` marks the records with which a run begins.
        """
        program = self.program
        registers = np.zeros((self._rows, LANES))
        registers[: len(program.registers)] = program.registers[:, None]
        registers[program.settings] = settings[:, None]
        outputs = np.empty((len(records), program.outputs, LANES))
        per_call = self._rows // max(program.inputs, program.outputs)
        with on_host():
            for first in range(0, len(records), per_call):
                part = records[first : first + per_call]
                stream = np.empty((self._rows, LANES))
                stream[: len(part) * program.inputs] = part.reshape(-1, LANES)
                flags = np.zeros(self._rows, bool)
                flags[: len(part)] = begins[first : first + per_call]
                counts = np.array([len(part), program.inputs, program.outputs], np.int32)
                arguments = self._code, program.sections, counts, flags, stream, registers
                registers, written, steps = stage(_run, *arguments)(*arguments)
                written = np.asarray(written)[: len(part) * program.outputs]
                outputs[first : first + per_call] = written.reshape(len(part), -1, LANES)
                self.executed += int(steps) * int(np.diff(program.sections)[STEP])
        self.executed += len(records) * int(np.diff(program.sections)[[ENTER, LEAVE]].sum())
        return outputs


class _Memory(NamedTuple):
    registers: Array
    written: Array
    steps: Array


def _run(*arguments: Array) -> tuple[Array, Array, Array]:
    return kernel(_records)(*arguments)


def _records(
    code: Array, sections: Array, counts: Array, begins: Array, stream: Array, registers: Array
) -> tuple[Array, Array, Array]:
    """The registers after those records, what was written for each, and the number of steps."""
    records, inputs, outputs = counts
    zero = jnp.int32(0)

    def record(place: Array, memory: _Memory) -> _Memory:
        def load(row: Array, registers: Array) -> Array:
            return put(registers, FIRST_INPUT + row, take(stream, place * inputs + row))

        def section(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            which, registers, steps = state
            first = take(sections, which - ((which == ENTER) & take(begins, place)))
            registers = execute(code, first, take(sections, which + 1), registers)
            busy = jnp.any(registers[BUSY] > 0)
            following = jnp.where(which == LEAVE, DONE, jnp.where(busy, STEP, LEAVE))
            return following.astype(jnp.int32), registers, steps + (which == STEP)

        loaded = lax.fori_loop(zero, inputs, load, memory.registers)
        start = jnp.int32(ENTER), loaded, memory.steps
        _, registers, steps = lax.while_loop(lambda state: state[0] < DONE, section, start)

        def store(row: Array, written: Array) -> Array:
            return put(written, place * outputs + row, take(registers, FIRST_INPUT + inputs + row))

        return _Memory(registers, lax.fori_loop(zero, outputs, store, memory.written), steps)

    end = lax.fori_loop(zero, records, record, _Memory(registers, jnp.zeros_like(stream), zero))
    return end.registers, end.written, end.steps


def execute(code: Array, first: Array, end: Array, registers: Array) -> Array:
    """The registers after the instructions from `first` up to `end`."""

    def result(kind: int, registers: Array, place: Array) -> Array:
        def operand(k: int) -> Array:
            return take(registers, take(code, place + 2 + k))

        if kind == DOT:
            products = (operand(2 * k + 1) * operand(2 * k + 2) for k in range(DOT_TERMS))
            return sum(products, operand(0))
        if kind == SELECT:
            return jnp.where(operand(0) > 0, operand(1), operand(2))
        return OPERATORS[kind].apply(jnp, operand(0), operand(OPERATORS[kind].arity - 1), 1)

    branches: list[Callable[..., Array]] = [partial(result, kind) for kind in KINDS]

    def instruction(counter: Array, registers: Array) -> Array:
        place = WORDS * counter
        row = lax.switch(take(code, place), branches, registers, place)
        return put(registers, take(code, place + 1), row)

    return lax.fori_loop(first, end, instruction, registers)
