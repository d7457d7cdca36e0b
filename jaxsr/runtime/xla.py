"""Whether to tune XLA by its unstable options, and how to compile without them.

XLA answers some programs that it cannot compile by aborting the process, which no `except` catches,
and a trial on one program says nothing of the next. So the tuning is used only on the versions that
the tests have passed on. On any other the same programs are compiled plainly, and run more slowly.
"""

import logging
import os
from contextlib import suppress
from functools import cache

import jaxlib
from jax.stages import Compiled, Lowered

from jaxsr.errors import InputError

TESTED_JAXLIBS = ("0.10.2", "0.12.2")
SWITCH = "JAXSR_TUNE_XLA"  # the environment variable that overrules that list

# Each stage has a core to itself, so XLA handing small operations to another only makes them wait.
_ONE_THREAD: dict[str, str | bool | int] = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# XLA keeps to 256 bits by default. Long loops of plain arithmetic gain from all that a core has.
_WIDE_VECTORS: dict[str, str | bool | int] = {"xla_cpu_prefer_vector_width": 512}


@cache
def tuned() -> bool:
    """Whether this process uses native kernels and sets the compiler's options."""
    choice = os.environ.get(SWITCH)
    if choice:
        if choice not in ("0", "1"):
            raise InputError(f"{SWITCH} must be 0 or 1, not {choice!r}")
        return choice == "1"
    if jaxlib.__version__ in TESTED_JAXLIBS:
        return True
    logging.getLogger("jaxsr").warning(
        f"jaxsr is slower on jaxlib {jaxlib.__version__}, which it has not been tuned for; install "
        f"jax=={TESTED_JAXLIBS[-1]}, or set {SWITCH} to 1 to try the tuning or to 0 to hide this"
    )
    return False


def compile_for_one_core(program: Lowered, wide: bool = False) -> Compiled:
    """Compile a program to run on the thread that calls it, or plainly if XLA refuses to."""
    if tuned():
        # An error that the options did not cause is raised again below.
        with suppress(Exception):
            options = _ONE_THREAD | _WIDE_VECTORS if wide else _ONE_THREAD
            return program.compile(options)  # type: ignore[arg-type]  # XLA takes numbers too
    return program.compile()
