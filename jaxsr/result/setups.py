"""What a result says of an experiment's observables, starts and doses, as text and as data."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxsr.expressions.postfix import Formula
from jaxsr.expressions.printing import pretty, python, short
from jaxsr.io.names import symbols
from jaxsr.result.records import Law, Record

Write = Callable[[Formula, Sequence[str]], str]


def observed(
    record: Record, formula: Formula | None = None, write: Write = python
) -> dict[str, str]:
    """Each measured column that is not simply a state. `formula` is another law's setup."""
    if record.setup is None:
        return {}
    names = _names(record)
    trees = zip(record.setup.observables, (formula or record.setup.formula).each(), strict=False)
    texts = {header: write(tree, names) for header, tree in trees}
    return {h: text for h, text in texts.items() if text != record.source.symbols.get(h)}


def starts(record: Record, write: Write = python) -> dict[str, str]:
    """The formula of each state's start and of its time, where there is one."""
    setup = record.setup
    if setup is None or record.dynamics is None:
        return {}
    started = [*record.source.targets, record.dynamics.time]
    trees = zip(started, setup.formula.each()[len(setup.observables) :], strict=True)
    unstated = setup.start_columns[len(setup.start_columns) - setup.unstated :]
    return {name: write(tree, _names(record)) for name, tree in trees if name not in unstated}


def describe_setup(record: Record) -> dict[str, Any]:
    if record.setup is None:
        return {}
    return {
        "observe": observed(record),
        "initial": starts(record),
        "doses": dict(record.setup.doses),
        "steady": record.setup.steady,
    }


def describe_scopes(law: Law) -> dict[str, Any]:
    """Nothing, for a law whose constants are all common."""
    random = {
        name: {"column": column, "std": std, "relative": relative, "deviations": dict(deviations)}
        for name, (column, std, relative, deviations, _) in law.random.items()
    }
    return {key: own for key, own in (("vary", dict(law.varied)), ("random", random)) if own}


def setup_lines(record: Record) -> Iterator[str]:
    """For the legend under the equations."""
    for header, text in observed(record, write=pretty).items():
        yield f"Measured: {header} = {text}"
    if own := starts(record, pretty):
        yield f"Start: {', '.join(f'{name} = {text}' for name, text in own.items())}"
    if record.setup:
        for state, header in record.setup.doses.items():
            yield f"Doses of {state}: {header!r}"
        if record.setup.steady:
            yield "Each row is a steady state."
    for name, column in record.law.varied.items():
        yield f"{name} has a value for each {column}."
    for name, (column, std, relative, *_) in record.law.random.items():
        size = f"{short(100 * std, 2)}%" if relative else short(std, 2)
        yield f"{name} scatters by {size} (a standard deviation) from one {column} to the next."


def differences(record: Record, setup: Formula) -> list[str]:
    """Another law's measured columns, where their form is not the answer's."""
    assert record.setup is not None
    ours, theirs = (
        observed(record, each._replace(constants=0 * each.constants + 2), pretty)
        for each in (record.setup.formula, setup)
    )
    texts = observed(record, setup, pretty)
    return [f"{header} = {texts[header]}" for header in texts if theirs[header] != ours.get(header)]


def _names(record: Record) -> list[str]:
    assert record.setup is not None
    own = record.source.symbols
    written = symbols(record.setup.start_columns) | own
    return [*own.values(), *(written[header] for header in record.setup.start_columns)]
