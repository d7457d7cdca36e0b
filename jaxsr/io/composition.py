"""The keyword `composition`: each species' chemical formula, or its molar mass."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.balances import Composition
from jaxsr.expressions.reactions import MOST_SPECIES
from jaxsr.io.reactions import Reaction, equation

MASS = "mass"


def read_composition(
    given: object, species: Sequence[str], resolve: Callable[[object], str], known: list[Reaction]
) -> Composition | None:
    """Over those species, in order. The `known` reactions have to balance."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or not given:
        raise InputError("composition must map species to formulas or masses, as in {'A': 'C2H6O'}")
    parts = {resolve(name): _contents(name, value) for name, value in given.items()}
    masses = any(len(own) == 1 for own in parts.values())
    elements = (
        [MASS] if masses else sorted({name for own in parts.values() for name in own} - {MASS})
    )
    contents = np.full((MOST_SPECIES, len(elements)), np.nan)
    for name, own in parts.items():
        contents[species.index(name)] = [own.get(element, 0) for element in elements]
    composition = Composition(contents, masses)

    for reaction in known:
        if parts.keys() >= {*reaction.species}:
            surplus = sum(reaction.change(n) * contents[species.index(n)] for n in reaction.species)
            for element in np.array(elements)[np.abs(surplus) > composition.tolerance]:
                raise InputError(f"the reaction {equation(reaction)} does not balance in {element}")
    return composition


def _contents(name: object, value: object) -> dict[str, float]:
    """The molar mass, and the atoms of each element if a formula is given."""
    if isinstance(value, str) and value.strip().replace(".", "", 1).isdigit():
        value = float(value)
    if isinstance(value, Real) and 0 < float(value) < np.inf:
        return {MASS: float(value)}
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"the composition of {name!r} must be a formula or a positive mass")
    import molmass

    try:
        formula = molmass.Formula(value, parse_oligos=False)
        atoms = {part.symbol: part.count for part in formula.composition().values()}
        atoms.pop("e-", None)
        return {**atoms, MASS: formula.mass}
    except ValueError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the composition of {name!r} is no chemical formula: {cause}") from None
