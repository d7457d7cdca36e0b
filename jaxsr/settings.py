"""The search's tuning knobs. The defaults are what the benchmarks measure."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from jaxsr.errors import InputError

Source = Literal["latent", "prior", "random", "none"]
NAMED_SPACES = ("plain", "behaviour")
PAPER_OPERATORS = ("+", "-", "*")
SIMULATION_STEPS = 200_000


@dataclass(frozen=True)
class Settings:
    """Settings are static: a change to most of them compiles the search anew."""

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
    """About how many rounds without a better answer end the search; more if the answer is long."""
    linear_starts: bool = True
    """Whether to begin with power laws, ratios and polynomials from linear problems."""
    space: str | None = field(default=None, compare=False, repr=False)
    """A space of heaps instead of the default one: `plain` (the paper's), `behaviour`, or a file.
    """
    batch: int = 24
    """How many new trees are proposed in a round."""
    initial: int = 0
    """In a space of heaps, how many random trees come before the first that the GP chooses."""
    asked: int = 16
    """How many candidates `jaxsr.core.ask` offers."""
    parsimony: bool = True
    """Whether a formula's length counts. Without it the least loss wins."""
    global_fits: bool = field(default=False, compare=False, repr=False)
    """Whether each proposal for a table gets a certified global fit before it is scored."""

    @classmethod
    def paper(cls, **changes: Any) -> "Settings":
        """The search of `preset="paper"`, with any changes."""
        paper = cls(
            edit_lanes=0,
            patience=10**9,
            linear_starts=False,
            space="plain",
            batch=1,
            initial=30,
            parsimony=False,
            global_fits=True,
        )
        return replace(paper, **changes)

    @property
    def for_fits(self) -> "Settings":
        """Only what a fit depends on, so that searches which differ otherwise share its code."""
        return Settings(
            self.nodes, self.constants, parallel=self.parallel, parsimony=self.parsimony
        )

    def __post_init__(self) -> None:
        limits = {
            "nodes": (32, 256),
            "constants": (2, 64),
            "edit_lanes": (0, 64),
            "batch": (1, 24),
            "initial": (0, 128),
            "asked": (1, 128),
        }
        for name, (least, most) in limits.items():
            if getattr(self, name) not in range(least, most + 1):
                raise InputError(f"{name} must be a whole number from {least} to {most}")
        if self.proposals not in get_args(Source):
            raise InputError(f"proposals must be one of {', '.join(get_args(Source))}")
        if self.proposals == "none" and not self.edit_lanes:
            raise InputError("a search needs proposals or edits")
        if self.space is not None:
            object.__setattr__(self, "space", str(self.space))
