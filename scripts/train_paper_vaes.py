"""Rebuild the two shipped spaces of heaps: python scripts/train_paper_vaes.py"""

from jaxsr.search.paper.space import save, shipped
from jaxsr.search.paper.training import train
from jaxsr.settings import NAMED_SPACES, PAPER_OPERATORS

for name in NAMED_SPACES:
    space, figures = train(2, PAPER_OPERATORS, behaviour=name == "behaviour")
    save(space, shipped(name))
    print(name, figures)
