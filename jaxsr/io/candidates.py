"""The keyword `candidates`, and which of the other keywords' names belong to which of them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from jaxsr.errors import InputError

MOST_CANDIDATES = 200
Value = TypeVar("Value")


def read_candidates(candidates: object) -> dict[str, object]:
    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError("candidates must map names to formulas, as in {'first order': 'k*A'}")
    if len(candidates) > MOST_CANDIDATES:
        raise InputError(f"there are {len(candidates)} candidates; the most is {MOST_CANDIDATES}")
    named = {str(name): candidate for name, candidate in candidates.items()}
    for name, candidate in named.items():
        if candidate is None:
            raise InputError(f"the candidate {name!r} has no formula")
    if not all(isinstance(candidate, Mapping) for candidate in named.values()):
        return named
    # Equations in one order give the observations in one order.
    order = dict.fromkeys(state for candidate in candidates.values() for state in candidate)
    return {
        str(name): {state: candidate[state] for state in order if state in candidate}
        for name, candidate in candidates.items()
    }


@contextmanager
def naming_candidate(name: str) -> Iterator[None]:
    """Say of which candidate an error in the input is."""
    try:
        yield
    except InputError as error:
        raise InputError(f"with the candidate {name!r}: {error}") from None


def mentioned(texts: object, define: Mapping[str, str] | None) -> set[str]:
    """The names in a formula or in any nesting of them, and in the definitions that those use."""
    names = _names(texts)
    for name, text in reversed([*define.items()] if isinstance(define, Mapping) else []):
        if name in names:
            names |= _names(text)
    return names


def without(keyword: Value, names: set[str]) -> Value:
    """A keyword's mapping without the names that only other candidates have."""
    if not isinstance(keyword, Mapping):
        return keyword
    return {name: value for name, value in keyword.items() if name not in names}  # type: ignore[return-value]


def _names(texts: object) -> set[str]:
    if isinstance(texts, Mapping):
        texts = list(texts.values())
    if isinstance(texts, list | tuple):
        return set().union(*map(_names, texts))
    return set(re.findall(r"(?<![\w.])[^\W\d]\w*", texts)) if isinstance(texts, str) else set()
