"""The search's tuning knobs. The defaults are what the benchmarks measure."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Settings:
    """Settings are static: a change to any but the patience compiles the search anew."""

    nodes: int = 48
    """The most nodes in a candidate, over all its trees. At most 60."""
    constants: int = 12
    """The most constants in a candidate."""
    proposals: Literal["latent", "prior", "random", "none"] = "latent"
    """Where new trees come from. All but `latent` are there to be compared with it."""
    edit_lanes: int = 3
    """How many batches of edits a round holds. Each can run on a core of its own."""
    parallel: bool = False
    """Fit a batch's trees side by side, as suits a GPU, instead of one after another."""
    patience: int = field(default=12, compare=False)
    """The least number of rounds without a better answer after which the search stops."""
