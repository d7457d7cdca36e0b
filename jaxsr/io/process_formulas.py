"""The formulas of an experiment's keywords as one template: rates, observables and starts."""

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.expressions.operators import VARIABLE
from jaxsr.expressions.postfix import Node
from jaxsr.expressions.template import Template
from jaxsr.io.cells import NotNumbers, numbers
from jaxsr.io.columns import Table
from jaxsr.io.definitions import MOST_PARTS, Definitions, as_text
from jaxsr.io.formulas import FormulaReader, expression_of, names_in, rate_of, refuse_misspelt
from jaxsr.io.names import find, matches, symbols
from jaxsr.io.times import holds_dates

MOST_PROCESS_CONSTANTS = 64


class Texts(NamedTuple):
    """A process's formulas as they were written. States go by their headers, if they have any."""

    rates: dict[str, str]
    observed: dict[str, str]  # by measured column
    starts: dict[str, str]  # of those states that have a formula for it, and of the time
    define: Mapping[str, str] | None


class ProcessTemplate(NamedTuple):
    template: Template  # over the states, the inputs and the start columns; see `Process`
    symbols: dict[str, str]  # of the states and then the inputs
    start_columns: list[str]


def state_named(name: object, columns: Table, others: Collection[str]) -> str:
    """The header that a state's name means; the name itself if the state has no column.

    The `others` are headers with another role, which a name that differs in case does not mean.
    """
    name = str(name)
    by_symbol = {symbol: header for header, symbol in symbols(columns).items()}
    if name in columns or name in by_symbol:
        return name if name in columns else by_symbol[name]
    free = [header for header in columns if header not in others]
    return find(name, free) if matches(name, free) else name


def is_formula(value: object) -> bool:
    """Whether a value of `initial` is a formula, and not a number, a date or a clock time."""
    if not isinstance(value, str) or not value.strip() or ":" in value:
        return False
    cells = np.array([value])
    try:
        return not (holds_dates(cells) or np.isfinite(numbers("initial", cells)[0]))
    except NotNumbers:
        return True


def mentioned_in(formulas: Iterable[object]) -> set[str]:
    """The names in some formulas. One that cannot be read gets its message later."""
    names: set[str] = set()
    for text in formulas:
        with suppress(InputError):
            names |= names_in(expression_of(str(text).rpartition("=")[2], (), ""))
    return names


def parse_process(
    texts: Texts, columns: Table, inputs: Sequence[str], time: str, roles: Collection[str]
) -> ProcessTemplate:
    """`inputs` are followed by any other column that a rate or an observable names.

    A start without a formula reads a start column of the state's or the time's own name. `roles`
    are the headers that keywords name, which no constant is a misspelling of.
    """
    states = list(texts.rates)
    names = symbols([*columns, *(state for state in states if state not in columns)])
    for state in states:
        if state not in columns and names[state] != state:
            raise unknown("column", state, columns)
    definitions = Definitions(texts.define, names.values())
    rates = [rate_of(as_text(text), state, names[state]) for state, text in texts.rates.items()]
    rates = list(map(definitions.expanded, rates))

    def parsed(name: str, text: str) -> ast.expr:
        sides = name, names.get(name, name)
        return definitions.expanded(expression_of(as_text(text), sides, repr(name)))

    observed = {header: parsed(header, text) for header, text in texts.observed.items()}
    starts = {name: parsed(name, text) for name, text in texts.starts.items()}
    everything = [*rates, *observed.values(), *starts.values()]
    used = set().union(*map(names_in, everything))
    distinct = [*used, *(names[name] for name in (*states, *observed, *roles) if name in names)]
    refuse_misspelt(everything, names.values(), distinct)

    in_runs = set().union(*map(names_in, [*rates, *observed.values()]))
    inputs = [*inputs, *(h for h in columns if names[h] in in_runs and h not in (*states, *inputs))]
    in_starts = set().union(*map(names_in, starts.values()))
    for state in states:
        if state in in_starts and state not in columns:
            raise InputError(f"initial uses the state {state!r}, which has no column to read")
    start_columns = [header for header in columns if names[header] in in_starts]
    own = {name: names[name] for name in (*states, *inputs)}

    reader = _Reader(list(own.values()))
    nodes = [node for rate in rates for node in reader.read(rate)]
    for header, expression in observed.items():
        if not names_in(expression) & {names[state] for state in states}:
            known = ", ".join(names[state] for state in states)
            raise InputError(f"observe gives {header!r} in terms of none of the states ({known})")
        nodes += reader.read(expression)
    functions = len(reader.functions)
    reader.columns = [""] * len(own) + [names[header] for header in start_columns]
    for name in (*states, time):
        if name in starts:
            nodes += reader.read(starts[name])
        else:
            nodes.append(_column(start_columns, name, len(own)))
    if len(reader.functions) > functions:
        raise InputError(f"initial cannot hold an unknown function ({[*reader.functions][-1]})")
    return ProcessTemplate(reader.template(nodes), own, start_columns)


def _column(start_columns: list[str], name: str, first: int) -> Node:
    """A new start column, even if a formula reads the same header: its value may differ."""
    start_columns.append(name)
    return VARIABLE, first + len(start_columns) - 1


class _Reader(FormulaReader):
    most_nodes = 2 * MOST_PARTS
    most_constants = MOST_PROCESS_CONSTANTS
