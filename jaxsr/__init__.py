"""Find the equation behind measured data.

Names load on first use, so that importing jaxsr, or asking the command for help, waits for nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsr.api import discover, discover_ode, discover_reactions
    from jaxsr.batch.api import discover_batch
    from jaxsr.errors import ExtrapolationWarning, InputError, SimulationError
    from jaxsr.estimator import SymbolicRegressor
    from jaxsr.result.result import Result
    from jaxsr.result.saving import load
    from jaxsr.settings import Settings

__all__ = [
    "ExtrapolationWarning",
    "InputError",
    "Result",
    "Settings",
    "SimulationError",
    "SymbolicRegressor",
    "discover",
    "discover_batch",
    "discover_ode",
    "discover_reactions",
    "load",
]
_HOMES = {
    "ExtrapolationWarning": "errors",
    "InputError": "errors",
    "Result": "result.result",
    "Settings": "settings",
    "SimulationError": "errors",
    "SymbolicRegressor": "estimator",
    "discover": "api",
    "discover_batch": "batch.api",
    "discover_ode": "api",
    "discover_reactions": "api",
    "load": "result.saving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxsr' has no attribute {name!r}")
    return getattr(import_module(f"jaxsr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
