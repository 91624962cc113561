"""The command line's options, turned into the arguments that Python takes."""

from __future__ import annotations

import argparse
import contextlib
import math
import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import uqsindy as uq

from ..data.names import listed

TABLE_OPTIONS = (
    *("time", "states", "inputs", "run", "long", "errors", "doses", "limits", "angles", "between"),
    *("sheet", "encoding", "decimal", "date_format"),
)
FIT_OPTIONS = (
    *("known", "prior", "x0_prior", "sigma_prior", "noise", "noise_correlation", "process_noise", "diffusion"),
    *("form", "time_order", "hidden", "varying", "discrete", "lags", "method", "guide", "chains", "draws", "seed"),
)


def _known(path: Path) -> uq.Known:
    try:
        facts = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise uq.ModelError(f"{path} is not TOML in UTF-8: {error}. Write lines such as conserved = 'S + I'.") from None
    valid = [field.name for field in fields(uq.Known)]
    if unknown := [key for key in facts if key not in valid]:
        raise uq.ModelError(f"{path} sets {listed(unknown)}. The valid keys are: {listed(valid)}.")
    if "priors" in facts:
        facts["priors"] = _distribution(facts["priors"])
    for state, starts in facts["x0"].items() if isinstance(facts.get("x0"), dict) else ():
        if isinstance(starts, list):  # TOML has no None
            facts["x0"][state] = [None if isinstance(x, float) and math.isnan(x) else x for x in starts]
    return uq.Known(**facts)


def _distribution(text: Any) -> Any:
    """The distribution that text such as "Normal(0, 1)" names, or a mapping of them. Nothing in it is run."""
    from numpyro import distributions

    if isinstance(text, dict):
        return {name: _distribution(each) for name, each in text.items()}
    name, _, arguments = str(text).strip().removesuffix(")").partition("(")
    family = getattr(distributions, name, None)
    if isinstance(family, type) and issubclass(family, distributions.Distribution):
        with contextlib.suppress(TypeError, ValueError):
            return family(*map(float, arguments.split(",")), validate_args=True)
    raise uq.ModelError(f"{text!r} is not a prior. Give a NumPyro distribution and its numbers: 'LogNormal(0.5, 1)'.")


def read_data(args: argparse.Namespace) -> uq.Data:
    options = given(args, TABLE_OPTIONS)
    if args.example:
        if options:
            raise uq.DataError(
                f"--{next(iter(options)).replace('_', '-')} describes a file. Leave it out with --example."
            )
        return getattr(uq.datasets, args.example.replace("-", "_"))()
    if args.time is None:
        raise uq.DataError(f"Say which column of {args.file} holds the times, with --time COLUMN.")
    return uq.read_table(args.file, **options)


def chosen_library(args: argparse.Namespace) -> Any:
    """The sum of the libraries that were asked for, or None, which leaves the choice to `fit`."""
    choices = ((uq.Polynomial, args.degree), (uq.Fourier, args.fourier))
    parts: list[Any] = [kind(value) for kind, value in choices if value is not None]
    if args.parameters and not args.terms:
        raise uq.ModelError("--parameters are unknowns inside --terms. Give those terms, or leave it out.")
    if args.terms:
        parts.append(uq.Terms(args.terms, parameters=dict(args.parameters or ())))
    return sum(parts[1:], parts[0]) if parts else None


def _columns(headers: list[str]) -> list[str] | dict[str, str]:
    """Headers, or a mapping to new names if some are given as HEADER=NAME."""
    pairs = [header.rsplit("=", 1) if re.fullmatch(r".+=\w+", header) else [header] for header in headers]
    return {pair[0]: pair[-1] for pair in pairs} if any(len(pair) > 1 for pair in pairs) else headers


def _doses(plans: list[tuple[str, Any]]) -> dict[str, Any]:
    """Each state's column, or all its (time, amount) pairs."""
    doses: dict[str, Any] = {}
    for state, plan in plans:
        if state in doses and (isinstance(plan, str) or isinstance(doses[state], str)):
            raise uq.DataError(f"--doses gives {state!r} a column and more. Put all its doses in that column.")
        doses[state] = doses[state] + plan if state in doses else plan
    return doses


# How the options that Python does not take as they were typed become its arguments.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("states", "inputs"), _columns),
    **dict.fromkeys(("errors", "limits", "between", "x0"), dict),
    **dict.fromkeys(("x0_prior", "sigma_prior"), _distribution),
    "doses": _doses,
    "known": _known,
    "prior": lambda name: {"spike-slab": uq.SpikeSlab, "laplace": uq.Laplace, "horseshoe": uq.Horseshoe}[name](),
    "varying": lambda names: {("auto",): "auto", ("none",): False}.get(tuple(names), names),
    "diffusion": lambda terms: uq.Polynomial(int(terms[0])) if " ".join(terms).isdecimal() else uq.Terms(terms),
}


def given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The options that were typed, as arguments for Python. The rest keep its own defaults."""
    typed = {name: value for name in names if (value := getattr(args, name)) is not None}
    return {name: _CONVERSIONS[name](value) if name in _CONVERSIONS else value for name, value in typed.items()}
