"""Trajectories: their weak form, their fit through diffrax, and simulation."""
