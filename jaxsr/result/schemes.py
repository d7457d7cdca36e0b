"""What a result says of its reactions, as text and as data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsr.expressions.operators import INTEGER, VARIABLE
from jaxsr.expressions.postfix import Formula, Node, nodes_of, pack
from jaxsr.expressions.printing import pretty, python
from jaxsr.io.reactions import side_text
from jaxsr.result.records import Direction, Record, Scheme, Source, source_of


def describe_reactions(scheme: Scheme | None, source: Source) -> dict[str, Any]:
    """Nothing, for a law that is no mechanism."""
    if scheme is None:
        return {}
    names = list(source.symbols.values())
    reactions = [
        {
            "reactants": dict(step.reactants),
            "products": dict(step.products),
            "rate": python(rate, names),
        }
        for step, rate in zip(scheme.steps, scheme.rates.each(), strict=False)
    ]
    return {"reactions": reactions, "hidden": list(scheme.hidden)}


def reaction_lines(scheme: Scheme, source: Source) -> Iterator[str]:
    """Each step with its rate, with the arrows in line."""
    names = list(source.symbols.values())
    sides = [_sides(step, source) for step in scheme.steps]
    left = max(len(reactants) for reactants, _ in sides)
    right = max(len(products) for _, products in sides)
    for (reactants, products), rate in zip(sides, scheme.rates.each(), strict=False):
        yield f"{reactants:>{left}} -> {products:{right}}   {pretty(rate, names)}"


def legend(record: Record) -> Iterator[str]:
    """Which species were not measured, and what the reactions leave unsaid."""
    scheme = record.law.scheme
    if scheme is None:
        return
    names = list(record.source.symbols.values())
    if scheme.hidden:
        yield f"Hidden, and inferred from the others: {', '.join(scheme.hidden)}"
    if not all(step.products for step in scheme.steps):
        yield "0 stands for products that are not measured and react no further."
    if flows := scheme.rates.each()[len(scheme.steps) :]:
        feeds = zip(names, (pretty(each, names) for each in flows[1:]), strict=False)
        fed = ", ".join(f"{name} = {feed}" for name, feed in feeds if feed != "0")
        yield f"Flow over volume: {pretty(flows[0], names)}" + f"; feed: {fed}" * bool(fed)
    for name, factor in scheme.factors.items():
        yield f"A rate of 1 changes {name!r} by {1 / factor:g}, in its own unit."


def one_line(scheme: Scheme, source: Source) -> str:
    """The reactions, with the rates only of those that do not follow mass action."""
    names = list(source.symbols.values())
    written: dict[tuple[str, str], str] = {}
    for step, rate in zip(scheme.steps, scheme.rates.each(), strict=False):
        reactants, products = _sides(step, source)
        law = "" if _is_mass_action(step, rate, source) else f" : {pretty(rate, names)}"
        if not law and written.get((products, reactants)) == f"{products} -> {reactants}":
            written[products, reactants] = f"{products} <=> {reactants}"
        else:
            written[reactants, products + law] = f"{reactants} -> {products}{law}"
    return "; ".join(written.values())


def for_planning(record: Record) -> Record:
    """The record with all its laws on common states, of which any measured one may be put in."""
    record = _on_common_states(record)
    assert record.dynamics and record.dynamics.setup
    setup = record.dynamics.setup
    source = record.source
    places = [k for k, name in enumerate(source.targets) if name in setup.observables]
    first = len(source.symbols) + len(setup.start_columns)

    def freely_started(formula: Formula) -> Formula:
        trees = [nodes_of(each.tree) for each in formula.each()]
        for column, place in enumerate(places, first):
            trees[len(setup.observables) + place] = [(VARIABLE, column)]
        return formula._replace(tree=pack([node for tree in trees for node in tree]))

    started = freely_started(setup.formula)
    read = [
        first - len(setup.start_columns) + k in started.columns
        for k in range(len(setup.start_columns))
    ]
    # A column that no start reads any more is no choice, and neither is the time.
    idle = record.dynamics.time
    columns = [name if used else idle for name, used in zip(setup.start_columns, read, strict=True)]
    setup = setup._replace(
        formula=started,
        start_columns=(*columns, *(source.targets[place] for place in places)),
        start_ranges=np.vstack([setup.start_ranges.reshape(-1, 2), source.ranges[places].clip(0)]),
    )
    rivals = [
        r._replace(setup=r.setup and freely_started(r.setup)) for r in record.alternatives.rivals
    ]
    return record._replace(
        alternatives=record.alternatives._replace(rivals=rivals),
        dynamics=record.dynamics._replace(setup=setup),
    )


def _on_common_states(record: Record) -> Record:
    """The record with the species of all its rivals, each idle where a law lacks it."""
    assert record.dynamics and record.dynamics.setup
    source = record.source
    setup = record.dynamics.setup
    rivals = record.alternatives.rivals
    own = [source_of(source, rival).targets for rival in rivals]
    species = tuple(dict.fromkeys(name for states in (source.targets, *own) for name in states))

    def widened(formula: Formula, states: tuple[str, ...], first: int) -> Formula:
        """Its trees from `first` on are one for each of those states."""

        def moved(op: int, arg: int) -> Node:
            if op != VARIABLE:
                return op, arg
            is_state = arg < len(states)
            return op, species.index(states[arg]) if is_state else arg + len(species) - len(states)

        trees = [[moved(*node) for node in nodes_of(each.tree)] for each in formula.each()]
        by_state = dict(zip(states, trees[first:], strict=False))
        trees[first : first + len(states)] = [
            by_state.get(name, [(INTEGER, 0)]) for name in species
        ]
        return formula._replace(tree=pack([node for tree in trees for node in tree]))

    observed = len(setup.observables)
    others = [
        rival._replace(
            formula=widened(rival.formula, states, 0),
            setup=rival.setup and widened(rival.setup, states, observed),
            scheme=None,
        )
        for rival, states in zip(rivals, own, strict=True)
    ]
    more = len(species) - len(source.targets)
    runs = [run._replace(initial=np.pad(run.initial, (0, more))) for run in record.dynamics.runs]
    setup = setup._replace(formula=widened(setup.formula, source.targets, observed))
    law = record.law._replace(formula=widened(record.law.formula, source.targets, 0), scheme=None)
    return record._replace(
        source=source.with_states(species),
        law=law,
        alternatives=record.alternatives._replace(front=[], rivals=others),
        dynamics=record.dynamics._replace(runs=runs, setup=setup),
    )


def _sides(step: Direction, source: Source) -> tuple[str, str]:
    reactants, products = (
        side_text({source.symbols[name]: count for name, count in side.items()}) for side in step
    )
    return reactants, products


def _is_mass_action(step: Direction, rate: Formula, source: Source) -> bool:
    """Whether the rate follows the product of its reactants as the species' amounts change."""
    states = len(source.targets)
    probes = np.abs(source.ranges).max(axis=1)[:, None] * np.ones(2) + 1e-12
    factors = np.linspace(0.3, 0.8, states)
    probes[:states, 1] *= factors
    expected = np.prod(factors ** [step.reactants.get(name, 0) for name in source.targets])
    whole, reduced = rate(probes, 2)
    return bool(np.isclose(reduced, expected * whole, rtol=1e-6, atol=0))
