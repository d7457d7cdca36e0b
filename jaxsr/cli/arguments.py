"""The command line, as the keywords of one of `commands`."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxsr.errors import InputError

AddOption = Callable[..., argparse.Action]
Ends = tuple[float | None, ...]
# Options whose value may begin with a minus, and would then be taken for an option.
_SIGNED = ("--formula", "--bounds", "--operators", "--guess", "--reaction")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """Only the options that were given, so that the defaults are the library's."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in _SIGNED:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return vars(_parser().parse_args(joined))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxsr", description="Find the equation behind measured data.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, purpose: str) -> AddOption:
        return commands.add_parser(
            name, help=purpose, description=purpose, argument_default=argparse.SUPPRESS
        ).add_argument

    _search_options(command("demo", "find a rate law in made-up data"))

    add = command("fit", "find the law behind a table")
    add("--target", required=True, metavar="COLUMN", help="the column to explain, or A,B")
    add("--features", metavar="A,B", type=names_in, help="the columns to use (all)")
    add("--formula", help="what is known, such as 'k*exp(-E/T)*f(A, B)'")
    add("--nonnegative", action="store_true", help="the law must not be negative")
    for shape in ("zero-at", "increasing", "decreasing"):
        add(
            f"--{shape}",
            metavar="A,B",
            type=names_in,
            help="a shape that it must have in these columns",
        )
    _model_options(add)
    _file_options(add)
    _search_options(add)

    add = command("ode", "find the differential equations behind runs")
    add("--states", metavar="A,B", type=names_in, help="the columns that change over time (all)")
    add("--formula", action="append", help="such as 'A=-r(A, B); B=r(A, B)'; may be repeated")
    _run_options(add)
    _model_options(add)
    _file_options(add)
    _search_options(add)

    add = command("reactions", "find the reactions behind runs")
    add("--species", metavar="A,B", type=names_in, help="the measured species (all other columns)")
    add(
        "--reaction",
        action="append",
        dest="reactions",
        metavar="STEP",
        help="a known step, such as 'A + B <=> C', or '...' for any others; may be repeated",
    )
    add("--hidden", type=int, metavar="N", help="the most unmeasured intermediates to add (2)")
    add("--temperature", metavar="COLUMN", help="in kelvin, for activation energies")
    add("--composition", action="append", metavar="A=C2H6O,...", help="formulas or molar masses")
    add("--flow", metavar="COLUMN", help="flow over volume, for a stirred tank or a fed batch")
    add("--feed", action="append", metavar="A=COLUMN,...", help="the concentrations in that flow")
    add("--sbml", type=Path, metavar="FILE", help="write the mechanism as SBML")
    _run_options(add)
    _model_options(add)
    _file_options(add)
    _search_options(add)

    for name, purpose, file in (
        ("predict", "print a saved law's values as CSV", "a table with the law's columns"),
        (
            "simulate",
            "print a saved system's runs as CSV",
            "times, inputs and each run's first states",
        ),
        ("profile", "print a constant's profile likelihood as CSV", "the table that was fitted"),
    ):
        add = command(name, purpose)
        add("model", type=Path, help="a file from --save")
        add("file", type=Path, help=file)
        add("--sheet", help="of a workbook")
        add("--output", type=Path, metavar="FILE", help="write there instead")
        add("--json", action="store_true", help="give the columns as JSON")
        if name == "profile":
            add("--constant", required=True, metavar="NAME")
            add("--sigma", type=_number_or_name, help="the number or column that the fit was given")
        else:
            add("--band", type=float, nargs="?", const=0.95, metavar="LEVEL", help="add it (0.95)")
            add("--noise", action="store_true", help="a band that covers new measurements")

    add = command("train", "train the paper's VAE for other columns, operators or depth")
    add("output", type=Path, help="the file to write, for --space")
    add("--columns", type=int, required=True, metavar="N", help="how many features the tables have")
    add("--operators", metavar="LIST", help="of + - * / exp log sin cos tanh asin atan abs (+,-,*)")
    add("--behaviour", action="store_true", help="also learn what each tree can fit")
    for name, default in (
        ("depth", 3),
        ("latent", 15),
        ("trees", 25_600),
        ("epochs", 100),
        ("seed", 0),
    ):
        add(f"--{name}", type=int, metavar="N", help=f"({default})")
    return parser


def _model_options(add: AddOption) -> None:
    add("--candidates", action="append", metavar="NAME:FORMULA", help="one of several to rank")
    add("--define", action="append", metavar="NAME=FORMULA", help="a named part, such as r=k*A*B")
    add("--vary", action="append", metavar="k=COLUMN", help="a constant for each label there")
    add("--random", action="append", metavar="k=COLUMN", help="one that scatters between those")


def _run_options(add: AddOption) -> None:
    add("--time", metavar="COLUMN", help="the column of times")
    add("--steady", action="store_true", help="each row is a steady state, so there is no time")
    add("--inputs", metavar="F,T", type=names_in, help="measured inputs, and each run's conditions")
    add("--experiment", metavar="COLUMN", help="the column that names each row's run")
    add("--initial", metavar="FILE", help="known starts: a table, or such as t=0,A=A0,B=2*b,C=0")
    add("--hold", metavar="F,T", type=names_in, help="inputs that keep their value between samples")
    add(
        "--observe",
        action="append",
        metavar="COLUMN=FORMULA",
        help="a measured column, in the states",
    )
    add(
        "--doses",
        action="append",
        metavar="STATE=COLUMN",
        help="what is added after a row's readings",
    )


def _file_options(add: AddOption) -> None:
    add("file", type=Path, help="a CSV, TSV, Excel or Parquet file with a header")
    add("--sheet", help="of a workbook")
    add(
        "--guess",
        action="append",
        dest="guesses",
        metavar="FORMULA",
        help="to start from, or a saved result",
    )
    add(
        "--units",
        nargs="?",
        const=True,
        type=_units,
        metavar="S=mol/L,...",
        help="(from the headers)",
    )
    add("--group", metavar="COLUMN", help="search each group of rows by itself")
    add(
        "--shared",
        action="store_true",
        help="find one law for all groups, with constants of their own",
    )
    add(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="keep each group's result there, and resume from it",
    )
    add("--scheduler", metavar="ADDRESS", help="search the groups on this Dask cluster")
    add(
        "--bounds",
        type=_ranges,
        metavar="K=0:10,...",
        help="on a formula's constants, or LOW:HIGH on all; an empty side is no bound",
    )


def _search_options(add: AddOption) -> None:
    add("--json", action="store_true", help="print the result as JSON")
    add("--save", type=Path, metavar="FILE", help="keep the result, for predict or simulate")
    add("--report", type=Path, metavar="FILE.html", help="write a page with the law and its plots")
    add(
        "--suggest",
        type=_ranges,
        nargs="?",
        const={},
        metavar="A=0:5,...",
        help="the experiment in these ranges (the data's) that would tell the most",
    )
    add("--seed", type=int, metavar="N")
    add("--time-limit", type=float, metavar="SECONDS", help="of search, without compilation")
    add("--max-evaluations", type=int, metavar="N", help="the most structures to fit")
    add("--loss", choices=["squared", "absolute"])
    add("--sigma", type=_number_or_name, help="constant, proportional, a number, or a column")
    add("--operators", metavar="LIST", help="such as '+,-,*,/,exp'")
    add(
        "--certify",
        type=_switch_or_seconds,
        nargs="?",
        const=True,
        metavar="SECONDS",
        help="for the proof of the constants (3), or true or false",
    )
    add("--no-certify", dest="certify", action="store_false")
    add("--solver", help="a Pyomo solver, such as scip or baron, to do the whole proof")
    add("--preset", choices=["paper"], help="the paper's method")
    add("--space", metavar="FILE", help="propose trees from a space that `jaxsr train` made")
    add("--progress", action=argparse.BooleanOptionalAction, help="(on a terminal)")


def names_in(text: str) -> list[str]:
    """The names between commas. A comma inside brackets is part of a name."""
    return [name.strip() for name in re.split(r",(?![^(\[]*[)\]])", text) if name.strip()]


def _ranges(text: str) -> Ends | dict[str, Ends]:
    """Such as `K=0:10,n=1:`, or one range for all. An empty side is None."""

    def pair(ends: str) -> Ends:
        low, high = re.split("[:,]", ends.strip(" ,()[]"))
        return tuple(float(end) if end.strip() else None for end in (low, high))

    first, *named = re.split(r"(\w[\w ]*?)\s*=", text)
    try:
        if not named:
            return pair(text)
        if not first.strip():
            return dict(zip(named[::2], map(pair, named[1::2]), strict=True))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not like K=0:10,n=1: or -50:50")


def _units(text: str) -> dict[str, str]:
    pairs = [part.partition("=") for part in names_in(text)]
    if not all(equals for _, equals, _ in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not like S=mol/L,rate=mol/L/s")
    return {name.strip(): unit for name, _, unit in pairs}


def _number_or_name(text: str) -> float | str:
    return float(text) if re.fullmatch(r"\d*\.\d+(e-?\d+)?|\d+e-?\d+", text) else text


def _switch_or_seconds(text: str) -> bool | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not true, false or a number") from None
