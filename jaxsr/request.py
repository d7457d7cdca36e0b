"""What a user asks of a table or of runs, apart from the data, and how the data is read for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxsr.errors import InputError, unknown
from jaxsr.io.candidates import mentioned, naming_candidate, read_candidates, without
from jaxsr.io.columns import Table, as_table, columns_of
from jaxsr.io.definitions import written_out
from jaxsr.io.experiments import Experiments, select_runs
from jaxsr.io.kinetics import Kinetics, ReactionKeywords
from jaxsr.io.names import listed, symbols, unused
from jaxsr.io.process_keywords import ProcessKeywords, needs_process
from jaxsr.io.processes import ProcessTable, select_process
from jaxsr.io.reactions import Reaction, equation
from jaxsr.io.selection import Modelling, Selection, read_shapes, select
from jaxsr.io.units import read_units, unit_texts
from jaxsr.options import Bounds, GivenBounds, Options, bounds_of, checked
from jaxsr.result.result import Result

TableLike = object  # any library's data frame, a mapping of names to columns, an array, or a path
Target = str | Sequence[str] | ArrayLike
Sigma = str | ArrayLike | Mapping[str, str | ArrayLike] | None
Guess = str | Mapping[str, str] | Result
Guesses = Guess | list[Guess] | tuple[Guess, ...] | None
Shapes = Mapping[str, bool | str | Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class _Common:
    """The fields are keywords of `discover` and `discover_ode`, which describe them."""

    options: Options
    sigma: Sigma = None
    bounds: GivenBounds = None
    guesses: Guesses = None
    units: Mapping[str, str] | bool | None = None
    candidates: Mapping[str, Any] | None = None

    compared: ClassVar[str] = "formula"  # the keyword that each of the candidates stands for

    def each_candidate(self, table: TableLike) -> dict[str, Self]:
        """A request for each. Bounds and labels apply to the candidates that have those names."""
        if getattr(self, self.compared) is not None:
            raise InputError(f"give {self.compared} or candidates, not both")
        candidates = read_candidates(self.candidates)
        define = getattr(self, "define", None)
        shared = [getattr(self, keyword, None) for keyword in ("observe", "initial")]
        names = {name: mentioned([own, shared], define) for name, own in candidates.items()}
        every = set().union(*names.values())
        requests = {}
        for name, own in candidates.items():
            changes = {"candidates": None, self.compared: own}
            for keyword in ("bounds", "vary", "random"):
                changes[keyword] = without(getattr(self, keyword), every - names[name])
            requests[name] = replace(self, **changes)  # type: ignore[arg-type]
        return requests

    def with_columns(self, headers: Sequence[str]) -> Self:
        """The request for a result that can also hold the laws of candidates with those columns."""
        return self


@dataclass(frozen=True, kw_only=True)
class TableRequest(_Common):
    target: Target
    formula: str | Mapping[str, str] | None = None
    features: Iterable[str] | None = None
    shapes: Shapes | None = None
    define: Mapping[str, str] | None = None
    vary: Mapping[str, str] | str | None = None
    random: Mapping[str, str] | str | None = None
    relative_sigma: bool = False  # whether `sigma` is known only up to a common factor
    alongside: Sequence[str] = ()  # the other candidates' formulas

    def each_candidate(self, table: TableLike) -> dict[str, Self]:
        """All get the rows that are complete for every one of them."""
        requests = super().each_candidate(table)
        if len(self._targets(table)[1]) > 1:
            raise InputError("candidates are for one target")
        formulas = []
        for name, request in requests.items():
            with naming_candidate(name):
                request.read(table)
            formulas.append(str(request.formula))
        return {name: replace(own, alongside=formulas) for name, own in requests.items()}

    def read(self, table: TableLike) -> list[tuple[Selection, Bounds]]:
        """Each target's rows and columns, with the bounds on its constants."""
        if self.formula is not None and (self.guesses is not None or self.shapes):
            raise InputError("guesses and shapes are for a search without a formula")
        columns, several = self._targets(table)
        sigma = "constant" if self.options.paper and self.sigma is None else self.sigma
        model = Modelling(self.define, self.vary, self.random, self.alongside)
        if model.label_columns and (len(several) > 1 or self.options.paper):
            raise InputError("vary and random are for one target, and not for the paper preset")
        selections = []
        targets: Sequence[Any] = several or (self.target,)
        for target in targets:
            formula: Any = self.formula
            if isinstance(formula, Mapping) and several:
                formula = formula.get(target)
            one = select(columns, target, self.features, sigma, formula, several, model)
            selections.append(
                replace(
                    one,
                    units=read_units(self.units, [one.target, *one.symbols], columns),
                    unit_texts=unit_texts(self.units, [one.target, *one.symbols], columns),
                    shapes=read_shapes(self.shapes, list(one.symbols)),
                    guesses=self.guesses,
                    relative=self.relative_sigma,
                )
            )
        own = [one.template.names if one.template else () for one in selections]
        names = list(dict.fromkeys(name for each in own for name in each))
        named, others = bounds_of(self.bounds, names, self.options.paper)
        bounds = [Bounds(named[:, [*map(names.index, each)]], others) for each in own]
        return list(zip(selections, bounds, strict=True))

    def _targets(self, table: TableLike) -> tuple[Table, list[str]]:
        """The columns, and the targets' names among them if they came as a list or a 2-D array."""
        target: Any = self.target
        if isinstance(target, list | tuple) and target and all(isinstance(n, str) for n in target):
            columns = as_table(table, target[0])
            return columns, listed(target, columns)
        columns = as_table(table, target if isinstance(target, str) else "")
        if np.ndim(target) != 2 or np.shape(target)[1] == 1:
            return columns, []
        given = columns_of(target)
        names = list(given)
        if not hasattr(target, "columns"):
            names = [unused(f"y{k}", columns) for k in range(len(given))]
        return columns_of(columns | dict(zip(names, given.values(), strict=True))), names


@dataclass(frozen=True, kw_only=True)
class RunsRequest(_Common, ProcessKeywords):
    as_process: bool = False  # even if the runs are plain

    def each_candidate(self, table: TableLike) -> dict[str, Self]:
        """If one is a process all are, so that they are fitted to the same observations."""
        requests = super().each_candidate(table)
        states = {n: {*r.formula} for n, r in requests.items() if isinstance(r.formula, Mapping)}
        for name, own in states.items():
            others = set().union(*states.values()) - own
            initial = without(self.initial, others)
            requests[name] = replace(
                requests[name], initial=initial, doses=without(self.doses, others)
            )
        kinds = set()
        for name, request in requests.items():
            with naming_candidate(name):
                kinds.add(type(request.read(table)[0]))
        return {name: replace(own, as_process=len(kinds) > 1) for name, own in requests.items()}

    def with_columns(self, headers: Sequence[str]) -> Self:
        inputs = [self.inputs] if isinstance(self.inputs, str) else [*self.inputs]
        return replace(self, inputs=[*inputs, *(name for name in headers if name != self.time)])

    def read(self, table: TableLike) -> tuple[Experiments | ProcessTable, Bounds]:
        """The runs, with the bounds on the system's constants.

        They are a process if their states are not all measured, often enough, in plain runs.
        """
        columns = as_table(table, str(self.time or next(iter(self.observe or ()), "")))
        formula = written_out(self.formula, self.define, columns) if self.define else self.formula
        if self.as_process or (self.define and formula is None) or needs_process(columns, self):
            return self._process(columns)
        assert self.time is not None
        runs = select_runs(
            columns,
            self.time,
            self.states,
            self.inputs,
            self.experiment,
            self.initial,
            self.hold,
            self.sigma,
            formula,
        )
        templates = [template for _, template in runs.groups]
        if self.guesses is not None and all(templates):
            raise InputError("guesses are for states that have no formula")
        units = read_units(self.units, [runs.time, *runs.symbols], columns)
        names = [name for template in templates if template for name in template.names]
        bounds = bounds_of(self.bounds, names, self.options.paper)
        texts = unit_texts(self.units, [runs.time, *runs.symbols], columns)
        return replace(runs, units=units, unit_texts=texts, guesses=self.guesses), bounds

    def _process(self, columns: Table) -> tuple[ProcessTable, Bounds]:
        if self.options.paper:
            raise InputError("the paper preset needs every state measured, in plain runs")
        if self.guesses is not None:
            raise InputError("guesses are for measured states that have no formula")
        table = select_process(columns, self)
        named = [table.time, *table.symbols, *table.observables, *table.start_columns]
        if self.units and table.steady:
            raise InputError("units need a time, which steady states do not have")
        units = read_units(self.units, named, columns)
        texts = unit_texts(self.units, named, columns)
        bounds = bounds_of(self.bounds, table.template.names)
        return replace(table, units=units, unit_texts=texts), bounds


@dataclass(frozen=True, kw_only=True)
class ReactionsRequest(_Common, ReactionKeywords):
    guesses: Any = None  # lists of reactions, or earlier mechanisms

    compared: ClassVar[str] = "reactions"

    def read(self, table: TableLike) -> tuple[Kinetics, list[list[Reaction]]]:
        """The kinetics and the guesses, with all checked that can be without a fit."""
        kinetics = Kinetics(as_table(table, str(self.time or "")), self)
        bounds_of(self.bounds, kinetics.process(kinetics.known).template.names)
        if self.guesses is None:
            return kinetics, []
        if not kinetics.searches:
            raise InputError("guesses are for a search; add '...' to the reactions")
        guesses = self.guesses
        is_one = not isinstance(guesses, list | tuple) or all(isinstance(g, str) for g in guesses)
        return kinetics, [kinetics.guess(_steps_of(g)) for g in ([guesses] if is_one else guesses)]

    def each_candidate(self, table: TableLike) -> dict[str, Self]:
        """All explain the same columns. A species' start or feed is for those that have it."""
        requests = super().each_candidate(table)
        columns = as_table(table, str(self.time or ""))
        named = {name: mentioned(own.reactions, None) for name, own in requests.items()}
        every = set().union(*named.values()) - {*symbols(columns).values()}
        measured: dict[str, None] = {}
        for name, own in requests.items():
            keywords = ("initial", "composition", "feed", "doses")
            changes = {key: without(getattr(own, key), every - named[name]) for key in keywords}
            requests[name] = own = replace(own, **changes)
            try:
                measured |= dict.fromkeys(Kinetics(columns, own).measured)
            except InputError as error:
                raise InputError(f"in the candidate {name!r}, {error}") from None
        return {name: replace(own, species=list(measured)) for name, own in requests.items()}


def _steps_of(guess: object) -> object:
    if not isinstance(guess, Result):
        return guess
    if guess.law.scheme is None:
        raise InputError("a result that is a guess has to be a mechanism")
    return [equation(Reaction(*step)) for step in guess.law.scheme.steps]


Request = TableRequest | RunsRequest | ReactionsRequest


def entry_point(keywords: Mapping[str, Any]) -> str:
    """The name of the public function that those keywords are for."""
    if "reactions" in keywords:
        return "discover_reactions"
    return "discover" if "target" in keywords else "discover_ode"


def request_of(keywords: Mapping[str, Any]) -> Request:
    """From the keywords of the function that `entry_point` chooses by them."""
    kind: type[Request] = TableRequest if "target" in keywords else RunsRequest
    kind = ReactionsRequest if "reactions" in keywords else kind
    own = {field.name for field in fields(kind)} - {
        "options",
        "relative_sigma",
        "alongside",
        "as_process",
    }
    common = signature(checked).parameters.keys()
    for name in sorted(keywords.keys() - own - common):
        raise unknown("keyword", name, [*own, *common])
    options = checked(**{name: keywords[name] for name in keywords.keys() & common})
    return kind(options=options, **{name: keywords[name] for name in keywords.keys() & own})
