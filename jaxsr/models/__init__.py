"""Models that predict the observations: algebraic, weak form and trajectory."""
