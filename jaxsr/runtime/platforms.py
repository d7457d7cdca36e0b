"""`JAX_PLATFORMS`, the list of backends that JAX starts. This module does not import JAX."""

import os


def with_processor(platforms: str) -> str:
    """A list of platforms that has the processor, with the same default. Empty means all."""
    return platforms if not platforms or "cpu" in platforms.split(",") else f"{platforms},cpu"


def allow_processor() -> None:
    """Add the processor to `JAX_PLATFORMS` before JAX loads. Only the command may do that."""
    if platforms := os.environ.get("JAX_PLATFORMS"):
        os.environ["JAX_PLATFORMS"] = with_processor(platforms)
