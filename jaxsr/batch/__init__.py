"""Many data sets at once: on threads, on accelerators, or on an executor."""
