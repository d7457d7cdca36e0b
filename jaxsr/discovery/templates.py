"""A search inside a user's template, and the naming of what it finds."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from jaxsr.errors import InputError
from jaxsr.expressions.postfix import Formula, spell, used_constants
from jaxsr.expressions.tabulation import tabulate
from jaxsr.expressions.template import Template
from jaxsr.expressions.tidy import tidy
from jaxsr.search.data import Data, Outer
from jaxsr.settings import Settings


def nothing_known(columns: int) -> Template:
    """A search for the whole law is one for a function with nothing round it."""
    arguments = tuple(Formula(spell(f"x{i}"), np.empty(0)) for i in range(columns))
    return Template(Formula(spell("x-1"), np.empty(0)), (), ("",), arguments)


def inside(
    template: Template, data: Data, bounds: np.ndarray, settings: Settings
) -> tuple[Data, Settings]:
    """The data as the unknown functions see it, and settings with room for the known constants."""
    arguments = np.array([argument(data.X, data.X.shape[1]) for argument in template.arguments])
    tree, known = tabulate(template.formula, data.X)
    if not (np.isfinite(arguments).all() and np.isfinite(known).all()):
        raise InputError(
            "the formula, or an argument of an unknown function, is undefined on some rows"
        )
    if len(template.names) > settings.constants // 2:
        room = 16 if len(template.names) <= 8 else 32
        settings = replace(settings, constants=max(settings.constants, room))
    return data._replace(X=arguments, outer=Outer(tree, known, bounds, template.reach)), settings


def written(
    template: Template, bounds: tuple[float, float], found: Formula
) -> tuple[Formula, list[Formula]]:
    """The whole formula with what the search found, and each unknown function, tidied."""
    bodies = template.bodies(found, partial(_tidy_within, bounds))
    return template.whole(bodies), bodies


def all_bounds(formula: Formula, named: np.ndarray, others: tuple[float, float]) -> np.ndarray:
    """The bounds on a template's constants, and then on those that were found."""
    return np.hstack([named, np.tile(others, (len(formula.constants) - named.shape[1], 1)).T])


def spare_names(taken: Collection[str]) -> Iterator[str]:
    """c1, c2, ... without those that the user has used."""
    return (name for n in count(1) if (name := f"c{n}") not in taken)


def _tidy_within(bounds: tuple[float, float], formula: Formula) -> Formula:
    """Tidying rescales the constants, so it is left out where that would break their bounds."""
    tidied = tidy(formula)
    within = np.all((bounds[0] <= tidied.constants) & (tidied.constants <= bounds[1]))
    return tidied if within else used_constants(formula)
