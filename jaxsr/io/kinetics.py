"""A table with the keywords of `discover_reactions`, as the process of any list of reactions."""

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from jaxsr.errors import InputError, unknown
from jaxsr.expressions.reactions import MOST_HIDDEN, MOST_SPECIES, MOST_STEPS
from jaxsr.io.cells import labels, measurements, numbers
from jaxsr.io.columns import Table, as_table
from jaxsr.io.composition import read_composition
from jaxsr.io.conversion import conversion
from jaxsr.io.definitions import Definitions, as_text
from jaxsr.io.experiments import default_states, sigma_columns
from jaxsr.io.formulas import FormulaReader, expression_of
from jaxsr.io.names import find, listed, matches, symbols, unit_in
from jaxsr.io.process_formulas import is_formula, mentioned_in, state_named
from jaxsr.io.process_keywords import ProcessKeywords
from jaxsr.io.processes import ProcessTable, select_process
from jaxsr.io.reactions import Reaction, read_reactions
from jaxsr.io.units import read_units, unit_texts

GAS_CONSTANT = 8.314462618  # J/(mol K)
COLDEST = 150.0  # kelvin: a column without a unit that goes lower is in Celsius, as a rule
IN_NO_REACTION = "in no reaction"


@dataclass(frozen=True, kw_only=True)
class ReactionKeywords:
    """Those of `discover_reactions`, which describes them."""

    time: str | None
    species: Iterable[str] | None = None
    experiment: str | None = None
    reactions: Iterable[str] | None = None
    hidden: int = 2
    temperature: str | None = None
    composition: Mapping[str, str | float] | None = None
    flow: str | float | None = None
    feed: Mapping[str, str | float] | None = None
    inputs: Iterable[str] = ()
    initial: Any = None
    hold: Iterable[str] = ()
    sigma: Any = None
    define: Mapping[str, str] | None = None
    observe: Mapping[str, str] | None = None
    doses: Mapping[str, str] | None = None
    vary: Mapping[str, str] | None = None
    random: Mapping[str, str] | None = None
    units: Mapping[str, str] | bool | None = None


class Names(NamedTuple):
    """Of one step's constants."""

    rate: str
    energy: str
    affinity: str
    order: str


class Kinetics:
    """The species and conditions of a table, and the text of rate equations over them.

    Attributes:
        species: The states that the user named: by their headers if they have columns.
        conditions: Columns that no reaction changes, but that may take part in one.
        factors: From each species' own unit to that of the first.
        known: The user's reactions, and `searches` whether the data may add to them.
        hidden: Names for as many hidden species as a search may add.
        temperature, flow, feed: As formulas of the columns, or None and empty.
    """

    def __init__(self, columns: Table, keywords: ReactionKeywords) -> None:
        self.columns = columns
        self.keywords = keywords
        self.notes: list[str] = []
        self.left_out: dict[str, str] = {}
        self._symbols = symbols(columns)
        self._loadings: list[str] = []
        self._inputs = list(
            dict.fromkeys([*listed(keywords.inputs, columns), *listed(keywords.hold, columns)])
        )
        time = keywords.time and find(str(keywords.time), columns)
        # `T` may well stand for `T (K)` beside a time `t`.
        timeless = [header for header in columns if header != time]
        self._heating = listed(keywords.temperature and str(keywords.temperature), timeless)
        self.flow = self._flow()
        self._roles = self._columns_with_roles()
        self.temperature, self.reference = self._temperature()

        written = read_reactions(keywords.reactions, self._is_column, self._species_named)
        self.known = written.reactions
        self.labels = written.count
        self.searches = written.open
        self.species, self.conditions = self._sorted_species()
        self.symbols = symbols([*columns, *self.species])
        self.feed = self._feed()
        self.factors = self._factors()
        self._taken = {name.casefold() for name in (*self.symbols.values(), *self._mentioned())}
        self._taken |= {str(name).casefold() for name in keywords.define or ()}
        self._check_sizes()
        self.hidden = self._hidden_names()
        everything = [*self.species, *self.conditions]
        self.composition = read_composition(
            keywords.composition,
            everything,
            lambda name: self._one_of(name, everything),
            self.known,
        )
        self._unstarted = self._without_starts()

    @property
    def measured(self) -> list[str]:
        """The species whose columns are readings."""
        return [
            name for name in self.species if name in self.columns and name not in self._loadings
        ]

    def names(self, label: str) -> Names:
        """Those for a step's constants, which are none that the user's formulas have."""
        return Names(*map(self._free, (f"k{label}", f"E{label}", f"K{label}s", f"n{label}")))

    def rate(self, reaction: Reaction) -> str:
        """The user's formula, or mass action with its constant at the reference temperature."""
        if reaction.rate is not None:
            return ast.unparse(expression_of(reaction.rate, (), ""))
        names = self.names(reaction.label)
        factors = [names.rate]
        if self.temperature:
            coldness = f"1/{self.temperature} - 1/{self.reference:g}"
            factors.append(f"exp(-{names.energy}*({coldness})/{GAS_CONSTANT})")
        orders = {name: f"{order:g}" for name, order in reaction.reactants.items()}
        form, modifier = reaction.modifier or ("", "")
        if form == "order":
            orders[modifier] = names.order
        for name, order in orders.items():
            factors.append(self.symbols.get(name, name) + ("" if order == "1" else f"**{order}"))
        if form in ("saturation", "adsorption"):
            divisor = f"(1 + {names.affinity}*{self.symbols[modifier]})"
            return f"{'*'.join(factors)}/{divisor}{'**2' * (form == 'adsorption')}"
        return "*".join(factors)

    def has_function(self, reaction: Reaction) -> bool:
        """Whether its rate has a part to discover."""
        return bool(reaction.rate) and bool(self._read(self.rate(reaction)).functions)

    def with_open_law(self, reaction: Reaction) -> Reaction:
        """If it has a modifier, with an unknown function of the species in its rate instead."""
        if reaction.modifier is None or reaction.rate is not None:
            return reaction
        species = dict.fromkeys([*reaction.reactants, reaction.modifier[1], *self._heating])
        arguments = ", ".join(self.symbols[name] for name in species)
        function = self._free(f"r{reaction.label}")
        return reaction._replace(rate=f"{function}({arguments})", modifier=None)

    def _free(self, name: str) -> str:
        return name if name.casefold() not in self._taken else self._free(f"{name}_")

    def _read(self, text: str) -> FormulaReader:
        reader = FormulaReader(list(self.symbols.values()))
        reader.read(Definitions(self.keywords.define, ()).expanded(expression_of(text, (), "")))
        return reader

    def guess(self, given: object) -> list[Reaction]:
        """Reactions to start a search from. Names that are no species are hidden ones."""
        hidden: dict[str, str] = {}

        def resolve(name: str) -> str:
            species = self._resolved(name)
            if species in (*self.species, *self.conditions):
                return species
            if name not in hidden and len(hidden) == len(self.hidden):
                raise InputError(
                    f"a guess has {name!r}, which is more than hidden={len(hidden)} allows"
                )
            return hidden.get(name) or hidden.setdefault(name, self.hidden[len(hidden)])

        return read_reactions(given, self._is_column, resolve).reactions

    def process(self, reactions: Sequence[Reaction], empty: Collection[str] = ()) -> ProcessTable:
        """The table under those reactions. The species that are `empty` start at 0 in every run."""
        hidden = [name for name in self.hidden if any(name in r.species for r in reactions)]
        rates = [self.rate(reaction) for reaction in reactions]
        formula = {name: self._balance(name, reactions, rates) for name in (*self.species, *hidden)}
        shared = {field.name for field in fields(ProcessKeywords)} & vars(self.keywords).keys()
        keywords = {name: getattr(self.keywords, name) for name in shared}
        heated = self._heating if self.temperature else []
        keywords["inputs"] = list(dict.fromkeys([*self._inputs, *self.conditions, *heated]))
        starts = dict.fromkeys((*self._unstarted, *hidden, *empty), "0")
        starts |= {name: self.symbols[name] for name in self._loadings}
        table = select_process(
            self.columns, ProcessKeywords(formula=formula, **keywords), starts, self._loadings
        )
        return replace(
            self._with_units(table),
            columns_left_out=table.columns_left_out | self.left_out,
            notes=(*table.notes, *self.notes),
        )

    def _with_units(self, table: ProcessTable) -> ProcessTable:
        """A species without a column is in the unit of the first that has one."""
        given = self.keywords.units
        named = [table.time, *table.symbols, *table.observables, *table.start_columns]
        if given and table.steady:
            raise InputError("units need a time, which steady states do not have")
        if given:
            unit_texts(given, [*named, *self.hidden], self.columns)  # which refuses a bad keyword
            common = next(filter(None, map(self._unit, self.species)), None)
            unseen = {name: common for name in table.states if name not in self.columns}
            given = {name: unit for name in named if (unit := self._unit(name) or unseen.get(name))}
        units = read_units(given, named, self.columns)
        return replace(table, units=units, unit_texts=unit_texts(given, named, self.columns))

    def _balance(self, species: str, reactions: Sequence[Reaction], rates: Sequence[str]) -> str:
        """The right-hand side of one species' equation."""
        terms = []
        for reaction, rate in zip(reactions, rates, strict=True):
            if change := reaction.change(species) / self.factors.get(species, 1):
                times = "" if abs(change) == 1 else f"{abs(change):.12g}*"
                terms.append(f"{'+' if change > 0 else '-'} {times}({rate})")
        symbol = self.symbols.get(species, species)
        if species in self.feed:
            terms.append(f"+ {self.flow}*({self.feed[species]} - {symbol})")
        elif self.flow:
            terms.append(f"- {self.flow}*{symbol}")
        return " ".join(terms).removeprefix("+ ") or "0"

    def _resolved(self, name: str) -> str:
        """The header that a name in a reaction means, or else the name. `A*` is not `A`."""
        header = state_named(name, self.columns, self._roles)
        return name if header != name and header == symbols([name])[name] else header

    def _is_column(self, name: str) -> bool:
        return bool(name) and self._resolved(name) in self.columns

    def _species_named(self, name: str) -> str:
        species = self._resolved(name)
        if species in self._roles:
            raise InputError(f"column {species!r} has another role, so it cannot be a species")
        if species not in self.columns and symbols([species])[species] != species:
            problem = unknown("column", species, self.columns)
            raise InputError(f"{problem} (an unmeasured species needs a plain name, such as X1)")
        return species

    def _one_of(self, name: object, species: Sequence[str]) -> str:
        found = state_named(name, self.columns, self._roles)
        if found not in species:
            raise unknown("species", str(name), species)
        return found

    def _formula(self, given: object) -> str:
        """A column's symbol, a number, or a formula in brackets."""
        if isinstance(given, str) and matches(given, self.columns):
            return self._symbols[find(given, self.columns)]
        expression = expression_of(as_text(given), (), "")
        if isinstance(expression, ast.Name):
            raise unknown("column", expression.id, self.columns)
        text = ast.unparse(expression)
        return text if isinstance(expression, ast.Constant) else f"({text})"

    def _flow(self) -> str | None:
        keywords = self.keywords
        if keywords.feed is not None and not isinstance(keywords.feed, Mapping):
            raise InputError("feed must map species to their concentrations, as in {'A': 'A_in'}")
        if keywords.flow is None and keywords.feed:
            raise InputError("feed needs flow, the column of the flow rate over the volume")
        return None if keywords.flow is None else self._formula(keywords.flow)

    def _feed(self) -> dict[str, str]:
        feed = {}
        for name, given in (self.keywords.feed or {}).items():
            species = self._one_of(name, self.species)
            feed[species] = self._formula(given)
            if isinstance(given, str) and matches(given, self.columns):
                header = find(given, self.columns)
                convert = conversion(header, self._unit(header), species, self._unit(species))
                factor = convert(np.ones(1))[0] if convert else 1
                feed[species] = f"{factor:.12g}*" * int(factor != 1) + feed[species]
        return feed

    def _columns_in(self, formulas: Iterable[object]) -> set[str]:
        names = mentioned_in(formulas)
        return {header for header, symbol in self._symbols.items() if symbol in names}

    def _columns_with_roles(self) -> set[str]:
        """Those that cannot be species."""
        keywords = self.keywords
        named = [keywords.time, keywords.experiment, *self._heating]
        named += [*_mapping(keywords.observe)]
        for by_name in (keywords.doses, keywords.vary, keywords.random):
            named += _mapping(by_name).values()
        roles = {find(str(name), self.columns) for name in named if name is not None}
        flows = [self.flow or "0", *map(self._formula, (keywords.feed or {}).values())]
        return roles | self._columns_in(flows) | {*sigma_columns(keywords.sigma, self.columns)}

    def _start_formulas(self) -> list[str]:
        initial = self.keywords.initial
        is_plain = isinstance(initial, Mapping) and not isinstance(initial, Table)
        return [value for value in initial.values() if is_formula(value)] if is_plain else []

    def _mentioned(self) -> set[str]:
        """The names in the user's own formulas."""
        keywords = self.keywords
        formulas = [reaction.rate for reaction in self.known if reaction.rate]
        formulas += [*_mapping(keywords.define).values(), *_mapping(keywords.observe).values()]
        return mentioned_in(
            [*formulas, *self._start_formulas(), self.flow or "0", *self.feed.values()]
        )

    def _temperature(self) -> tuple[str | None, float]:
        """The temperature in kelvin, and the round one at which rate constants are stated."""
        if not self._heating:
            return None, 0.0
        (header,) = self._heating
        convert = conversion(header, self._unit(header), "", "K") or (lambda values: values)
        kelvin = convert(numbers(header, self.columns[header]))
        kelvin = kelvin[np.isfinite(kelvin)]
        if not len(kelvin) or kelvin.min() <= (0 if self._unit(header) else COLDEST):
            raise InputError(
                f"column {header!r} does not look like kelvin; add 273.15 if it is in Celsius, "
                "or give its unit in the header, as in 'T (°C)'"
            )
        if np.ptp(kelvin) == 0:
            self.notes.append(f"{header!r} has one value, so there are no activation energies.")
            return None, 0.0
        zero, one = convert(np.array([0.0, 1.0]))
        text = self._symbols[header]
        if (zero, one) != (0, 1):
            degree = "" if np.isclose(one - zero, 1) else f"{one - zero:.12g}*"
            text = f"({degree}{text} + {zero:.12g})"
        return text, round(1 / np.mean(1 / kelvin))

    def _sorted_species(self) -> tuple[list[str], list[str]]:
        """The states, measured ones first, and the conditions."""
        keywords = self.keywords
        in_reactions = list(dict.fromkeys(n for reaction in self.known for n in reaction.species))
        if keywords.species is not None:
            measured = listed(keywords.species, self.columns)
            for name in self._roles.union(self._inputs).intersection(measured):
                raise InputError(f"column {name!r} has another role, so it cannot be a species")
        else:
            started = set(map(self._resolved, self._started()))
            used = {
                *self._roles,
                *self._inputs,
                *self._columns_in(self._start_formulas()) - started,
            }
            free = {name: cells for name, cells in self.columns.items() if name not in used}
            measured = default_states(free, self.left_out)
            if not self.searches:
                self.left_out |= dict.fromkeys(measured, IN_NO_REACTION)
                measured = [name for name in measured if name in in_reactions]
        named = list(dict.fromkeys([*measured, *in_reactions, *self._otherwise_named()]))
        formulas = [reaction.rate for reaction in self.known if reaction.rate]
        formulas += [*_mapping(keywords.define).values(), *_mapping(keywords.observe).values()]
        for name in (*named, *self._columns_in(formulas)):
            self.left_out.pop(name, None)

        changed = {name for name in named for reaction in self.known if reaction.change(name)}
        steady = [name for name in named if name in self.columns and self._is_a_setting(name)]
        conditions = [*self._inputs, *(name for name in steady if name not in changed)]
        # A setting that the reactions change says what was put in, and is no measurement.
        self._loadings = [name for name in steady if name not in conditions]
        for name in conditions if self.searches else ():
            if name not in (*self._inputs, *in_reactions):
                self.notes.append(
                    f"{name!r} is constant in each run, so it was tried as a catalyst."
                )
        return [name for name in named if name not in conditions], list(dict.fromkeys(conditions))

    def _otherwise_named(self) -> list[str]:
        """In a search, a species without a column is one that is started, fed or dosed."""
        keywords = self.keywords
        if not self.searches:
            return []
        names = [*_mapping(keywords.feed), *_mapping(keywords.doses)]
        observed = mentioned_in(_mapping(keywords.observe).values())
        # A table of starts may have columns that mean nothing here, but a mapping is deliberate.
        listed_out = isinstance(keywords.initial, Mapping) and not isinstance(
            keywords.initial, Table
        )
        started = (name for name in self._started() if not matches(name, self.columns))
        names += [name for name in started if listed_out or name in observed]
        return [self._species_named(str(name)) for name in names]

    def _started(self) -> list[str]:
        """The names that `initial` has."""
        initial = self.keywords.initial
        if initial is None or isinstance(initial, Mapping):
            return list(map(str, initial or ()))
        return list(as_table(initial, str(self.keywords.time or "")))

    def _is_a_setting(self, name: str) -> bool:
        """Whether a column repeats one value down each run, as a catalyst's loading does."""
        values = measurements(name, self.columns[name]).values
        given = np.flatnonzero(np.isfinite(values))
        run = np.zeros(len(given), int)
        if self.keywords.experiment is not None:
            experiment = find(str(self.keywords.experiment), self.columns)
            run = labels(experiment, self.columns[experiment], given)[1]
        order = np.argsort(run, kind="stable")
        repeats = np.diff(run[order]) == 0
        return bool(repeats.any() and not np.diff(values[given][order])[repeats].any())

    def _factors(self) -> dict[str, float]:
        """Coefficients count molecules, so all species have to be in one unit."""
        units = {name: unit for name in self.species if (unit := self._unit(name))}
        first = next(iter(units), "")
        converts = {
            name: conversion(name, unit, first, units[first]) for name, unit in units.items()
        }
        return {name: float(each(np.ones(1))[0]) for name, each in converts.items() if each}

    def _unit(self, name: str) -> str | None:
        """As the keyword `units`, the file's line of units or the header has it."""
        given = _mapping(self.keywords.units)
        own = [unit for key, unit in given.items() if state_named(key, self.columns, ()) == name]
        return next(iter(own), None) or self.columns.units.get(name) or unit_in(name)

    def _check_sizes(self) -> None:
        hidden = self.keywords.hidden
        if (
            isinstance(hidden, bool)
            or not isinstance(hidden, Integral)
            or not 0 <= hidden <= MOST_HIDDEN
        ):
            raise InputError(
                f"hidden must be a whole number from 0 to {MOST_HIDDEN}, not {hidden!r}"
            )
        if not self.species:
            raise InputError(
                "there are no species: name the measured columns, or give each species of observe "
                "its start in initial"
            )
        count = len(self.species) + len(self.conditions) + hidden * self.searches
        if count > MOST_SPECIES:
            counting = f", counting hidden={hidden}" * (self.searches and hidden > 0)
            raise InputError(f"{count} species are too many{counting}; the most is {MOST_SPECIES}")
        if len(self.known) > MOST_STEPS:
            raise InputError(f"{len(self.known)} steps are too many; the most is {MOST_STEPS}")
        if self.searches and self.keywords.time is None:
            raise InputError(
                "a search for reactions needs a time; for steady states, list them all"
            )

    def _hidden_names(self) -> list[str]:
        numbered = (f"X{n}" for n in range(1, len(self._taken) + MOST_HIDDEN + 1))
        free = [name for name in numbered if name.casefold() not in self._taken]
        return free[: self.keywords.hidden * self.searches]

    def _without_starts(self) -> list[str]:
        """The unmeasured species of which `initial` says nothing. They start at 0."""
        started = {state_named(name, self.columns, self._roles) for name in self._started()}
        unstarted = [name for name in self.species if name not in {*self.columns, *started}]
        dosed = {self._one_of(name, self.species) for name in _mapping(self.keywords.doses)}
        present = {*self.species, *self.conditions} - {*unstarted} | {*self.feed, *dosed}
        for _ in self.known:
            present.update(*(r.products for r in self.known if present >= {*r.reactants}))
        for name in unstarted:
            if name not in present and not self.searches:
                near = unknown("column", name, self.columns)
                raise InputError(
                    f"nothing makes {name!r}, and initial has no start for it ({near})"
                )
        return unstarted


def _mapping(given: object) -> Mapping:
    """Anything else is refused where the keyword is read."""
    return given if isinstance(given, Mapping) else {}
