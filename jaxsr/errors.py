"""The errors that bad input raises, and the warning against extrapolation."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the cause."""


class SimulationError(InputError):
    """A system that cannot be integrated over the times that were asked for."""


class ExtrapolationWarning(UserWarning):
    """A prediction or a simulation has left the range of the data that the law was fitted to."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among those known, with the nearest that is."""
    names = {other.casefold(): other for other in known}
    nearest = get_close_matches(name.casefold(), names, n=1, cutoff=0.55)
    listed = ", ".join(map(repr, list(names.values())[:20])) + ", ..." * (len(names) > 20)
    hint = f"did you mean {names[nearest[0]]!r}?" if nearest else f"there are {listed}"
    return InputError(f"no {kind} named {name!r}; {hint}")
