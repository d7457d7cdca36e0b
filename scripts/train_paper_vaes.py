"""Rebuild the two shipped spaces of heaps: python scripts/train_paper_vaes.py"""

from jaxsr.latent.paper.space import save, shipped
from jaxsr.latent.paper.training import train
from jaxsr.settings import NAMED_SPACES, PAPER_OPERATORS

for name in NAMED_SPACES:
    space, figures = train(2, PAPER_OPERATORS, behaviour=name == "behaviour")
    save(space, shipped(name))
    print(name, figures)
