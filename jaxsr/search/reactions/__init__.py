"""The search for a reaction mechanism among networks of elementary steps."""
