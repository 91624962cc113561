"""The command line: `uqsindy fit`, `show` and `predict`.

This module only reads the arguments. `api.commands` loads when one runs, so that help is instant.
"""

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import uqsindy as uq

BAD_INPUT, UNRELIABLE, INTERRUPTED, PIPE_CLOSED = 2, 3, 130, 141
EXIT_CODES = (
    f"Exit status: 0 done, {BAD_INPUT} bad input, {UNRELIABLE} done but the fit is not reliable, "
    f"{INTERRUPTED} interrupted, 1 any other error."
)
EXAMPLES = ("lynx-hare", "lotka-volterra", "cubic-oscillator")
PRIORS = ("spike-slab", "laplace", "horseshoe")
VIEWS = ("fit", "models", "error-models", "variation", "summary", "latex", "model")
SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name such as θ, where the encoding lacks it
    args = _parser().parse_args(argv)
    try:
        from .api import commands

        posterior = getattr(commands, args.command)(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("uqsindy: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (uq.DataError, uq.ModelError, OSError) as error:
        print(f"uqsindy: error: {error}{_options_named(str(error), args)}", file=sys.stderr)
        return BAD_INPUT
    return 0 if posterior.reliable else UNRELIABLE


def _options_named(message: str, args: argparse.Namespace) -> str:
    """Messages give remedies as Python's keywords. This says how they are spelled here."""
    names = [name for name in dict.fromkeys(re.findall(r"(?<![\w'-])(\w+)=", message)) if name in args]
    return f" (On the command line: {', '.join('--' + name.replace('_', '-') for name in names)}.)" if names else ""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("uqsindy", description=uq.__doc__, epilog="Try: uqsindy fit --example lynx-hare")
    parser.add_argument("--version", action="version", version=f"uqsindy {uq.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_arguments, purpose in (
        ("fit", _fit_arguments, "Find the equations behind a table of measurements."),
        ("show", _show_arguments, "Print a saved fit."),
        ("predict", _predict_arguments, "Forecast from a saved fit, as a CSV table of medians and bands."),
    ):
        add_arguments(commands.add_parser(name, help=purpose, description=purpose, epilog=EXIT_CODES))
    return parser


def _fit_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", type=_path, metavar="FILE", help="a CSV, TSV or Excel table")
    source.add_argument("--example", choices=EXAMPLES, help="built-in data, in place of a file")

    add = parser.add_argument_group("the table").add_argument
    add("--time", metavar="COLUMN", help="the column of times or dates")
    add(
        "--states",
        metavar="COLUMN",
        help="the measured columns (default: all the others); COLUMN=NAME renames",
        **SEVERAL,
    )
    add("--inputs", metavar="COLUMN", help="columns of known forcing, in the same way", **SEVERAL)
    add("--run", metavar="COLUMN", help="columns that tell the runs apart", **SEVERAL)
    add("--long", nargs=2, metavar=("WHAT", "VALUE"), help="the two columns of a table with one measurement a row")
    add("--errors", type=_assignment, metavar="STATE=SD", help="known error bars: a column or a number", **SEVERAL)
    add("--doses", type=_doses, metavar="STATE=COLUMN", help="a column of amounts, or AMOUNT@TIME,TIME", **SEVERAL)
    add("--limits", type=_range, metavar="STATE=LOW,HIGH", help="detection limits; either may be left out", **SEVERAL)
    add("--angles", metavar="STATE", help="states measured modulo 2 pi", **SEVERAL)
    add("--between", type=_assignment, metavar="INPUT=RULE", help="held, linear or smooth between samples", **SEVERAL)
    add("--encoding", metavar="NAME", help="such as cp1251, for text that is not UTF-8, UTF-16 or cp1252")
    add("--sheet", help="the name of the Excel sheet")
    add("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ',', where the file leaves it open")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, where the file leaves it open")

    add = parser.add_argument_group("the model").add_argument
    add("--degree", type=int, help="all monomials up to this degree (default: the library grows from the data)")
    add("--fourier", type=int, metavar="N", help="sines and cosines of 1 to N times each state")
    add("--terms", metavar="TERM", help="terms such as 'x*y' or 'cos(2*t)'", **SEVERAL)
    add("--parameters", type=_range, metavar="NAME=LOW,HIGH", help="unknowns inside the terms", **SEVERAL)
    add("--known", type=_path, metavar="FILE.toml", help="what you already know: the arguments of Known")
    add("--prior", choices=PRIORS, help="default: spike-slab")
    add("--x0-prior", metavar="PRIOR", help="for every state's start, such as 'LogNormal(0, 1)'")
    add("--sigma-prior", metavar="PRIOR", help="for the size of the noise, in the same way")
    add("--noise", metavar="NAME", help="such as normal or lognormal (default: chosen by evidence)")
    add("--form", choices=("trajectory", "weak", "strong"), help="the likelihood (default: trajectory)")
    add("--process-noise", type=_number_or_text, metavar="auto|infer|Q", help="0 is the exact ODE")
    add("--noise-correlation", type=_number_or_text, metavar="auto|infer|0", help="of measurement noise in time")
    add("--diffusion", metavar="DEGREE|TERM", help="candidates for the variance rate of the process noise", **SEVERAL)
    add("--varying", metavar="auto|none|NAME", help="the coefficients that differ between runs", **SEVERAL)
    add("--discrete", action="store_true", default=None, help="the equations give the next state")
    add("--lags", type=_count, metavar="N", help="with --discrete, from the last N states (default: 1)")
    add("--time-order", type=int, choices=(1, 2), help="2 for second-order systems measured by position")
    add("--hidden", metavar="NAME", help="states that were never measured", **SEVERAL)

    add = parser.add_argument_group("inference").add_argument
    add("--method", choices=("nuts", "svi", "gaussian"), help="default: nuts; gaussian is the quickest")
    add("--guide", choices=("meanfield", "fullrank", "flow"), help="for --method svi (default: fullrank)")
    add("--chains", type=_count, help="the number of chains")
    add("--draws", type=_count, help="draws for each chain (default: until converged)")
    add("--seed", type=_seed, help="default: 0")

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", "--save", type=_path, metavar="FIT.nc", help="save the fit, for show and predict")
    add("--report", type=_path, metavar="PAGE.html", help="write a self-contained HTML report")
    add("-q", "--quiet", action="store_true", help="show no progress")


def _show_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=_path, metavar="FIT.nc", help="a saved fit")
    add("--report", type=_path, metavar="PAGE.html", help="also write a self-contained HTML report")
    add("--what", choices=VIEWS, default="fit", help="default: fit")


def _predict_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=_path, metavar="FIT.nc", help="a saved fit")
    add("--from", dest="start", metavar="TIME", type=_number_or_text, help="default: the record's start")
    add("--to", dest="end", metavar="TIME", type=_number_or_text, help="default: the record's end")
    add("--points", type=_count, default=200, help="evenly spaced times (default: 200); a map gives every step")
    add("--x0", type=_assignment, metavar="STATE=VALUE", help="a new start, at the first time", **SEVERAL)
    add("--run", metavar="LABEL", help="the run to continue (default: the first)")
    add("--inputs", "--input", type=_assignment, metavar="NAME=VALUE", help="hold an input at a constant", **SEVERAL)
    add("--doses", type=_doses, metavar="STATE=AMOUNT@TIME,TIME", help="a new schedule of doses", **SEVERAL)
    add("--prob", type=float, default=0.9, help="the bands' probability (default: 0.9)")
    add("--draws", type=_count, help="the most draws to simulate")
    add("--seed", type=_seed, default=0, help="default: 0")
    add("-o", "--output", type=_path, metavar="BANDS.csv", help="write the table here, not to standard output")
    add("--plot", type=_path, metavar="IMAGE", help="draw the bands, as .png, .svg or .pdf")


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _assignment(text: str) -> tuple[str, float | str]:
    name, equals, value = text.rpartition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, _number_or_text(value)


def _range(text: str) -> tuple[str, tuple[float | None, ...]]:
    name, _, value = text.rpartition("=")
    ends = [_number_or_text(end) if end.strip() else None for end in value.split(",")]
    if not name or len(numbers := [end for end in ends if not isinstance(end, str)]) != 2 or len(ends) != 2:
        raise argparse.ArgumentTypeError(f"expected NAME=LOW,HIGH, not {text!r}")
    return name, tuple(numbers)


def _doses(text: str) -> tuple[str, str | list[tuple[float | str, float | str]]]:
    """A state and its column of amounts, or its (time, amount) pairs."""
    state, _, plan = text.partition("=")
    amount, at, times = plan.partition("@")
    if not (state and amount) or (at and not times):
        raise argparse.ArgumentTypeError(f"expected STATE=COLUMN or STATE=AMOUNT@TIME,TIME, not {text!r}")
    return state, [(_number_or_text(time), _number_or_text(amount)) for time in times.split(",")] if at else plan


def _count(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text!r}")
    return int(text)


def _seed(text: str) -> int:
    return _count(text, least=0)
