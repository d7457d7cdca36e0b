"""The `jaxsr` command. It imports nothing heavy until it has work to do."""

import gc
import io
import os
import sys
from collections.abc import Sequence

from jaxsr.cli.arguments import parse
from jaxsr.cli.terminal import BROKEN_PIPE, FAILED, INTERRUPTED, complain
from jaxsr.errors import InputError
from jaxsr.runtime.platforms import allow_processor


def run() -> int:
    """`main` as a process of its own.

    The libraries make a million lasting objects as they load. Looking through those for garbage,
    again and again and then at the exit, would take a third of a small job's time.
    """
    gc.set_threshold(200_000, 20, 20)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        _keep_compiled_code()
        allow_processor()
        from jaxsr.cli import commands

        return getattr(commands, options.pop("command"))(**options) or 0
    except InputError as error:
        complain(str(error))
        return FAILED
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        return BROKEN_PIPE


def _keep_compiled_code() -> None:
    """Turn on JAX's disk cache. It is a setting of the whole process, so only the command may."""
    from platformdirs import user_cache_dir

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("jaxsr"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
