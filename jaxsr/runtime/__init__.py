"""Compilation, its cache and the processor's cores. Only this package sets XLA's options."""
