"""What users get back. Nothing here imports JAX."""
