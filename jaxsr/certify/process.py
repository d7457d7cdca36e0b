"""Pyomo in a process of its own, which can be ended when a solver overruns its time.

The process is kept between solves. It is started as a module, not by `multiprocessing`, so a script
needs no `__main__` guard and a notebook works alike.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from threading import Lock, Timer
from time import monotonic
from typing import Any

from jaxsr.certify.certificate import Discovery, Solution, Structure, Task
from jaxsr.errors import InputError

STARTING = 60.0  # seconds that loading Pyomo may take
GRACE = 1.5  # seconds past its limit, in which a solver can still report its bound


class SolverError(RuntimeError):
    """The solver failed, or was ended."""


class _Worker:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self.lock = Lock()

    def ask(self, name: str, arguments: tuple[Any, ...], seconds: float) -> Any:
        """The answer of the worker's function of that name. The worker starts if it has to."""
        with self.lock:
            if self.process is None or self.process.poll() is not None:
                self.end()
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "jaxsr.certify.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                    start_new_session=True,
                )
                self._exchange("available", ("highs",), STARTING)
            return self._exchange(name, arguments, seconds)

    def end(self) -> None:
        """End the process, with any solver that it has started."""
        process = self.process
        self.process = None
        if process is not None:
            if process.poll() is None:
                _kill(process)
            with suppress(OSError):
                process.communicate()

    def _exchange(self, name: str, arguments: tuple[Any, ...], seconds: float) -> Any:
        process = self.process
        assert process and process.stdin and process.stdout
        deadline = monotonic() + seconds
        timer = Timer(seconds, _kill, [process])
        timer.start()
        try:
            pickle.dump((name, arguments), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            overran = monotonic() >= deadline
            self.end()
            raise SolverError(
                "the solver " + ("overran its time" if overran else "crashed")
            ) from None
        except BaseException:
            self.end()
            raise
        finally:
            timer.cancel()
        if isinstance(answer, str):
            raise SolverError(f"the solver failed with {answer}")
        return answer


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):
        if os.name == "posix":
            os.killpg(process.pid, signal.SIGKILL)
        else:
            process.kill()


_WORKER = _Worker()
atexit.register(_WORKER.end)


def require(solver: str) -> None:
    """Refuse a solver that Pyomo cannot run, before any time goes on a search."""
    with suppress(SolverError):
        if isinstance(solver, str) and _WORKER.ask("available", (solver,), STARTING):
            return
    raise InputError(f"the solver {solver!r} is not installed or not licensed; scip and highs are")


def solve(task: Task, solver: str | None, linear: bool, seconds: float) -> Solution:
    """The solver's bound and point, or a `SolverError` soon after `seconds`."""
    return _WORKER.ask("solve", (task, solver, linear, seconds), seconds + GRACE)


def discover(task: Structure, solver: str | None, seconds: float) -> Discovery:
    """The MINLP's best formula and bound. Building so large a model gets time of its own."""
    return _WORKER.ask("discover", (task, solver, seconds), 1.2 * seconds + STARTING)
