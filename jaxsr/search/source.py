"""The protocol of a source, which supplies a search with candidates from the host.

A proposer is compiled into the rounds. A source is for work that is not: it runs once, before or
after them, may be any Python, and hands what it finds to `Loop.offer`.
"""

from typing import Protocol

import numpy as np

from jaxsr.search.archive import Scored
from jaxsr.search.data import Data
from jaxsr.search.finalists import formula_of
from jaxsr.search.loop import Context, Loop


class Source(Protocol):
    """Subclass it, and list it in `registry.STARTS` or `registry.FURTHER_SEARCHES`."""

    def is_due(self, rows: Data, entries: Scored, context: Context) -> bool:
        """Whether it applies to these rows and is worth its time, given the archive's entries."""
        ...

    def run(self, rows: Data, loop: Loop) -> None:
        """Offer candidates to the loop. Fits made on the way go to `loop.count`."""
        ...


def is_default_table(rows: Data, context: Context) -> bool:
    """Whether this is the default search of a plain table, which further searches may follow."""
    settings = context.settings
    usual = settings.space is None and settings.linear_starts and settings.edit_lanes > 0
    return usual and rows.outer is None and rows.mixing is None


def is_poor(rows: Data, entries: Scored, context: Context) -> bool:
    """Whether the leader leaves much of the target's variance unexplained."""
    errors = rows.predict(formula_of(entries, 0)) - rows.y
    return bool(np.var(errors) > context.schedule.poor_fit * np.var(rows.y))
