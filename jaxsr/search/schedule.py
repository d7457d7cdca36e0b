"""The rules of effort: how long each stage of a search goes on, and what is tried next.

None of them changes a formula's score; the prices that do are in `prior`.
`python -m benchmarks.tuning effort` measures what those of `Schedule` are worth.
"""

from typing import NamedTuple


class Schedule(NamedTuple):
    """When a search on the host begins and ends each stage. A patience is a share of the settings'.

    Changing these compiles nothing.
    """

    # More rows than the first block
    wider_patience: float = 1 / 6
    """Rounds on the whole sample are dearer, and need only find what the first block hid."""
    missed_patience: float = 1 / 3
    """Rows that the leader misses may need a whole new term."""
    missed_passes: int = 3
    """How often such rows join the sample. A pass that leaves the leader as it was is the last."""

    # When further searches follow. A long or poor leader is likely to be a mere approximation.
    plain_cost: float = 38.0
    """The cost up to which a leader is taken at its word."""
    cost_per_generation: float = 6.0
    """The beam of products gets one generation for each so much of the leader's cost above that."""
    most_generations: int = 24
    """The limit of that."""
    poor_fit: float = 0.02
    """A leader that leaves more than this share of the target's variance is poor,"""
    poor_generations: int = 2
    """and gets at least so many generations, however short it is."""
    group_generations: int = 4
    """A leader that is poor, or gets so many generations, is also searched for one group."""

    # Within the further searches
    settled_generations: int = 3
    """The beam ends early if one model has led it for so many generations,"""
    settled_loss_ratio: float = 1.4
    """and freeing the exponents lowers its loss by less than this, as noise alone can."""
    hopeless_loss_ratio: float = 9.0
    """A search over sums of columns gets no beam if its loss is so many times the leader's."""
    product_patience: float = 1 / 8
    """After the beam finds a new leader, a few rounds of edits take it to its plainest form."""
    further_patience: float = 1 / 2
    """After any other further search finds one, it may still lack whole terms."""


class RoundRules(NamedTuple):
    """How a round spends its fits, and how it counts towards the patience. Compiled in."""

    least_gain: float = 1.0
    """The least fall in the best score that starts the patience anew."""
    plain_cost: float = 42.0
    """A round without a gain counts (plain_cost / the leader's cost)**2 towards the patience, since
    a long formula is more likely an approximation to a short one that has yet to be found,"""
    stall_weights: tuple[float, float] = (1 / 3, 1.5)
    """within these limits."""
    full_round: int = 100
    """A round of fewer fits, as a small budget makes, counts in proportion,"""
    least_round_share: float = 0.25
    """but for at least this."""
    budget_rounds: int = 12
    """A limit on evaluations is spread over so many rounds, as each builds on the last."""
    edited_penalty: float = 2.0
    """Parents are chosen by log(1 + dominance count), plus this for each time that one has been
    edited,"""
    score_penalty: float = 0.1
    """plus this times log(1 + its score's distance from the best)."""
    exploration: float = 2.0
    """The scale of the random shifts in the prices by which a parent's new terms are ranked,"""
    exploration_growth: float = 6.0
    """and its growth with each time that the parent is edited, so that other terms get a turn."""


SCHEDULE = Schedule()
ROUND_RULES = RoundRules()
