"""The `jaxsr` command. It imports nothing heavy until it has work to do."""

import argparse
import json
import os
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
    try:
        options = vars(_parser().parse_args(arguments))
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
            help="or true or false; this version reports the proof as skipped",
        )
        add("--no-certify", dest="certify", action="store_false")
        add("--progress", action=argparse.BooleanOptionalAction, help="(on a terminal)")
    return parser


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _switch_or_seconds(text: str) -> bool | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not true, false or a number") from None
