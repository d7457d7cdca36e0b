"""Initial candidates, mostly from linear problems."""
