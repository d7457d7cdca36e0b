"""Proving that a formula's constants are the best in a box."""
