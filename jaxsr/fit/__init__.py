"""Fitting one formula's constants: Levenberg-Marquardt, multistart and multiple shooting."""
