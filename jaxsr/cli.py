"""The `jaxsr` command. It imports nothing heavy until it has work to do."""

import argparse
import io
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxsr.errors import InputError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = vars(
            _parser().parse_args(_joined(sys.argv[1:] if arguments is None else arguments))
        )
        print(_run(options), flush=True)
    except InputError as error:
        print("jaxsr: " + " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("jaxsr: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _joined(arguments: Sequence[str]) -> list[str]:
    """Attach values that may begin with a minus, which argparse would take for options."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in ("--formula", "--bounds", "--operators"):
            argument = f"{joined.pop()}={argument}"
        joined.append(argument)
    return joined


def _run(options: dict[str, Any]) -> str:
    _keep_compiled_code()
    from jaxsr import demo
    from jaxsr.api import discover

    as_json, heading = options.pop("json"), ""
    if options.pop("command") == "demo":
        table, target = demo.case_a(), "rate"
        heading = f"The reaction 2A <=> B: 200 noisy rows made from rate = {demo.LAW}\n\n"
    else:
        from jaxsr.tables.files import read_table

        target = options.pop("target")
        table = read_table(options.pop("file"), target)
    result = discover(table, target, **options)
    return json.dumps(result.to_dict(), indent=2) if as_json else heading + str(result)


def _keep_compiled_code() -> None:
    """Turn on JAX's disk cache. It is a setting of the whole process, so only the command may."""
    from platformdirs import user_cache_dir

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("jaxsr"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxsr", description="Find the equation behind measured data.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="find a rate law in made-up data")
    fit = commands.add_parser("fit", help="find the law behind a table")
    fit.add_argument("file", type=Path, help="a CSV or TSV file with a header")
    fit.add_argument("--target", required=True, metavar="COLUMN", help="the column to explain")
    fit.add_argument("--features", metavar="A,B", type=_names, help="the columns to use (all)")
    fit.add_argument("--formula", help="what is known, such as 'k*exp(-E/T)*f(A, B)'")
    fit.add_argument(
        "--bounds",
        type=_bounds,
        metavar="K=0:10,...",
        help="on a formula's constants, or LOW:HIGH on all; an empty side is no bound",
    )
    for command in (demo, fit):
        add = command.add_argument
        add("--json", action="store_true", help="print the result as JSON")
        add("--seed", type=int, default=0, metavar="N")
        add("--time-limit", type=float, metavar="SECONDS", help="of search, without compilation")
        add("--max-evaluations", type=int, metavar="N", help="the most structures to fit")
        add("--loss", choices=["squared", "absolute"], default="squared")
        add("--sigma", help="constant, proportional, or a column of standard deviations")
        add("--operators", metavar="LIST", help="such as '+,-,*,/,exp'")
        add(
            "--certify",
            type=_switch_or_seconds,
            nargs="?",
            default=True,
            const=True,
            metavar="SECONDS",
            help="for the proof of the constants (3), or true or false",
        )
        add("--no-certify", dest="certify", action="store_false")
        add("--solver", help="a Pyomo solver, such as scip or baron, to do the whole proof")
        add("--progress", action=argparse.BooleanOptionalAction, help="(on a terminal)")
    return parser


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _bounds(text: str) -> Any:
    def pair(ends: str) -> tuple[float | None, ...]:
        low, high = re.split("[:,]", ends.strip(" ,()[]"))
        return tuple(float(end) if end.strip() else None for end in (low, high))

    first, *named = re.split(r"(\w+)\s*=", text)
    try:
        if not named:
            return pair(text)
        if not first.strip():
            return dict(zip(named[::2], map(pair, named[1::2]), strict=True))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not like K=0:10,n=1: or -50:50")


def _switch_or_seconds(text: str) -> bool | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not true, false or a number") from None
