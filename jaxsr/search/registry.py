"""Where a search's candidates come from. A new proposer or source is listed here."""

from collections.abc import Collection

from jaxsr.search.edits.proposer import Edits
from jaxsr.search.latent import space as spaces
from jaxsr.search.latent.proposer import LatentOptimiser
from jaxsr.search.paper.proposer import PaperOptimiser
from jaxsr.search.paper.space import space_for
from jaxsr.search.products.regrouping import OneGroup, Sums
from jaxsr.search.products.source import Products
from jaxsr.search.proposer import Proposer, Proposers
from jaxsr.search.source import Source
from jaxsr.search.starts.polynomials import Polynomials
from jaxsr.search.starts.proposer import LinearStarts
from jaxsr.search.waves import Waves
from jaxsr.settings import Settings

STARTS: tuple[Source, ...] = (Polynomials(),)  # before the first round
FURTHER_SEARCHES: tuple[Source, ...] = (Waves(), OneGroup(), Products(), Sums())  # after the last


def proposers_for(
    settings: Settings, columns: int = 0, operators: Collection[str] = ()
) -> Proposers:
    """The proposers that the settings ask for. Only a space of heaps depends on the table."""
    optimiser: Proposer
    if settings.space is None:
        optimiser = LatentOptimiser(spaces.load())
    else:
        optimiser = PaperOptimiser(space_for(settings.space, columns, operators))
    return optimiser, Edits(), LinearStarts()
