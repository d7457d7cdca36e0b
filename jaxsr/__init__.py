"""Find the equation behind measured data.

Names load on first use, so that importing jaxsr, or asking the command for help, waits for nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsr.api import discover
    from jaxsr.errors import InputError
    from jaxsr.results.result import Result
    from jaxsr.settings import Settings

__all__ = ["InputError", "Result", "Settings", "discover"]

_HOMES = {
    "InputError": "errors",
    "Result": "results.result",
    "Settings": "settings",
    "discover": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxsr' has no attribute {name!r}")
    return getattr(import_module(f"jaxsr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
