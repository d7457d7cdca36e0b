"""The stages between checked input and a result."""
