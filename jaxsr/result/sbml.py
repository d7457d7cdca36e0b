"""A mechanism as SBML Level 3, which COPASI, Tellurium and most other simulators read."""

import re
from collections.abc import Mapping

import libsbml

from jaxsr.errors import InputError
from jaxsr.expressions.operators import CONSTANT, VARIABLE
from jaxsr.expressions.postfix import Formula, nodes_of, pack
from jaxsr.expressions.printing import python
from jaxsr.io.names import unused
from jaxsr.result.records import Record, Scheme


def to_sbml(record: Record) -> str:
    """One vessel of volume 1, with the starts and the conditions of the first run."""
    scheme = record.law.scheme
    if scheme is None:
        raise InputError("only a mechanism has SBML; find one with discover_reactions")
    document = libsbml.SBMLDocument(3, 2)
    _Writer(record, scheme, document.createModel()).write()
    return str(libsbml.writeSBMLToString(document))


class _Writer:
    def __init__(self, record: Record, scheme: Scheme, model: libsbml.Model) -> None:
        self.record = record
        self.scheme = scheme
        self.model = model
        self.taken: set[str] = set()
        self.columns = {name: self._id(symbol) for name, symbol in record.source.symbols.items()}
        self.constants = [self._id(name) for name in record.law.names]
        self.vessel = self._id("vessel")

    def write(self) -> None:
        record = self.record
        scheme = self.scheme
        assert record.dynamics and record.setup
        self.model.setId(self._id("mechanism"))
        vessel = self.model.createCompartment()
        vessel.setId(self.vessel)
        vessel.setSpatialDimensions(3)
        vessel.setSize(1)
        vessel.setConstant(True)

        first = record.dynamics.runs[0]
        for name, start in zip(scheme.species, first.initial.tolist(), strict=True):
            self._species(name, start)
        values = record.law.formula.constants.tolist()
        for identifier, name, value in zip(self.constants, record.law.names, values, strict=True):
            self._parameter(identifier, name, value)
        for name, value in scheme.conditions.items():
            if name == record.dynamics.time:
                self._rule(self.columns[name], name, f"time + {first.start!r}")
            else:
                self._parameter(self.columns[name], name, value)

        rates = [self._text(each) for each in scheme.rates.each()]
        for number, (step, rate) in enumerate(zip(scheme.steps, rates, strict=False), 1):
            reactants, products = (
                {name: count / scheme.factors.get(name, 1) for name, count in side.items()}
                for side in step
            )
            self._reaction(f"step_{number}", reactants, products, rate)
        if flows := rates[len(scheme.steps) :]:
            for name, feed in zip(scheme.species, flows[1:], strict=True):
                own = self.columns[name]
                self._reaction(f"{own}_out", {name: 1}, {}, f"({flows[0]})*{own}")
                if feed != "0":
                    self._reaction(f"{own}_in", {}, {name: 1}, f"({flows[0]})*({feed})")
        for name, formula in zip(
            record.setup.observables, record.setup.formula.each(), strict=False
        ):
            if (text := self._text(formula)) != self.columns.get(name):
                self._rule(self._id(name), name, text)

    def _id(self, name: str) -> str:
        """A new identifier, of ASCII letters as SBML demands, that its formulas do not reserve."""
        plain = re.sub(r"^(?=\d)|[^A-Za-z0-9_]", "_", name).rstrip("_") or "_"
        is_reserved = libsbml.parseL3Formula(plain).getType() != libsbml.AST_NAME
        identifier = unused(f"{plain}_" if is_reserved else plain, self.taken)
        self.taken.add(identifier)
        return identifier

    def _text(self, formula: Formula) -> str:
        """In SBML's notation, with the constants by name."""
        nodes = [
            (VARIABLE, len(self.columns) + arg) if op == CONSTANT else (op, arg)
            for op, arg in nodes_of(formula.tree)
        ]
        names = [*self.columns.values(), *self.constants]
        text = python(formula._replace(tree=pack(nodes)), names)
        return re.sub(r"\blog\(", "ln(", text).replace("**", "^")

    def _math(self, text: str) -> libsbml.ASTNode:
        math = libsbml.parseL3Formula(text)
        if math is None or re.search(r"\b(erf|step)\(", text):
            raise InputError(f"SBML cannot hold the formula {text}")
        return math

    def _species(self, name: str, start: float) -> None:
        species = self.model.createSpecies()
        species.setId(self.columns[name])
        species.setName(name)
        species.setCompartment(self.vessel)
        species.setInitialConcentration(start)
        species.setHasOnlySubstanceUnits(False)
        species.setBoundaryCondition(False)
        species.setConstant(False)

    def _parameter(self, identifier: str, name: str, value: float | None) -> None:
        parameter = self.model.createParameter()
        parameter.setId(identifier)
        parameter.setName(name)
        parameter.setConstant(value is not None)
        if value is not None:
            parameter.setValue(value)

    def _rule(self, identifier: str, name: str, text: str) -> None:
        self._parameter(identifier, name, None)
        rule = self.model.createAssignmentRule()
        rule.setVariable(identifier)
        rule.setMath(self._math(text))

    def _reaction(
        self, name: str, reactants: Mapping[str, float], products: Mapping[str, float], rate: str
    ) -> None:
        """A condition that takes part is a parameter of the rate, and no species."""
        reaction = self.model.createReaction()
        reaction.setId(self._id(name))
        reaction.setReversible(False)
        for side, create in (
            (reactants, reaction.createReactant),
            (products, reaction.createProduct),
        ):
            for species in (species for species in side if species in self.scheme.species):
                reference = create()
                reference.setSpecies(self.columns[species])
                reference.setStoichiometry(float(side[species]))
                reference.setConstant(True)
        words = set(re.findall(r"\w+", rate))
        for species in self.scheme.species:
            if self.columns[species] in words and species not in {*reactants, *products}:
                reaction.createModifier().setSpecies(self.columns[species])
        reaction.createKineticLaw().setMath(self._math(f"{self.vessel}*({rate})"))
