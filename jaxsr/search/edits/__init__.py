"""Edits to the archive's best trees, guided by their derivatives."""
