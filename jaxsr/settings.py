"""The search's tuning knobs. The defaults are what the benchmarks measure."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from jaxsr.errors import InputError

Source = Literal["latent", "prior", "random", "none"]


@dataclass(frozen=True)
class Settings:
    """Settings are static: a change to any but the patience compiles the search anew."""

    nodes: int = 48
    """The most nodes in a candidate, over all its trees."""
    constants: int = 12
    """The most constants in a candidate."""
    proposals: Source = "latent"
    """Where new trees come from. All but `latent` are there to be compared with it."""
    edit_lanes: int = 3
    """How many batches of edits a round holds. Each can run on a core of its own."""
    parallel: bool = False
    """Fit a batch's trees side by side, as suits a GPU, instead of one after another."""
    patience: int = field(default=12, compare=False, repr=False)
    """The least number of rounds without a better answer after which the search stops."""

    def __post_init__(self) -> None:
        limits = {"nodes": (32, 256), "constants": (2, 64), "edit_lanes": (1, 64)}
        for name, (least, most) in limits.items():
            if getattr(self, name) not in range(least, most + 1):
                raise InputError(f"{name} must be a whole number from {least} to {most}")
        if self.proposals not in get_args(Source):
            raise InputError(f"proposals must be one of {', '.join(get_args(Source))}")
