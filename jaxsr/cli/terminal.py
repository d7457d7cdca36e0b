"""What the command writes to its two streams, and the statuses that it exits with."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jaxsr.errors import InputError

FAILED = 2
# A shell's statuses for a program that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
BROKEN_PIPE = 141


def show(text: str) -> None:
    """Print at once, so that nothing that fails later can lose the text."""
    try:
        print(text.rstrip("\n"), flush=True)
    except OSError as error:
        # Python would try the same write again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"cannot write the output: {error.strerror}") from None


def complain(message: str) -> None:
    """One line on standard error."""
    print("jaxsr: " + " ".join(message.splitlines()), file=sys.stderr)


@contextmanager
def warnings_as_lines(category: type[Warning]) -> Iterator[list[str]]:
    """Tell of each different warning of that kind in one line, as it happens, and list them."""
    told: list[str] = []
    show_other = warnings.showwarning

    def show_warning(message: Warning | str, *details: Any) -> None:
        if not isinstance(message, category):
            show_other(message, *details)
        elif str(message) not in told:
            told.append(str(message))
            complain(str(message))

    with warnings.catch_warnings(action="always", category=category):
        warnings.showwarning = show_warning  # type: ignore[assignment]
        yield told
