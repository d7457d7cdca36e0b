"""The search: a pure function from one state of fixed-shape arrays to the next."""
