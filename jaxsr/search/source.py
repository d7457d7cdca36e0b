"""The protocol of a source, which supplies a search with candidates from the host.

A proposer is compiled into the rounds. A source is for work that is not: it runs once, before or
after them, may be any Python, and hands what it finds to `Loop.offer`.
"""

from typing import Protocol

from jaxsr.search.archive import Scored
from jaxsr.search.data import Data
from jaxsr.search.loop import Context, Loop


class Source(Protocol):
    """Subclass it, and list it in `registry.STARTS` or `registry.FURTHER_SEARCHES`."""

    def is_due(self, rows: Data, entries: Scored, context: Context) -> bool:
        """Whether it applies to these rows and is worth its time, given the archive's entries."""
        ...

    def run(self, rows: Data, loop: Loop) -> None:
        """Offer candidates to the loop. Fits made on the way go to `loop.count`."""
        ...
