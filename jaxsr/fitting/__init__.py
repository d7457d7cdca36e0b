"""Fitting one candidate: the objective, its solver, and what makes a fit good."""
