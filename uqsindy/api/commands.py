"""What the command line's `fit`, `show` and `predict` do with their arguments."""

from __future__ import annotations

import argparse
import sys
import tomllib
import warnings
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

import uqsindy as uq

from ..data.names import listed
from ..results.forecasts.forecast import check_probability
from ..results.forecasts.trajectories import forecast_times
from ..results.storage import check_writable, replacing

TABLE_OPTIONS = ("time", "states", "inputs", "run", "long", "errors", "sheet", "decimal", "date_format")
FIT_OPTIONS = ("noise", "form", "process_noise", "time_order", "hidden", "method", "guide", "chains", "draws", "seed")


def fit(args: argparse.Namespace) -> uq.Posterior:
    """Find the equations behind a table of measurements."""
    _check_outputs(args.file, args.output, args.report)
    data, library, options = _data(args), _library(args), _given(args, FIT_OPTIONS)
    options["prior"] = {"spike-slab": uq.SpikeSlab, "laplace": uq.Laplace, "horseshoe": uq.Horseshoe}[args.prior]()
    if args.known:
        options["known"] = _known(args.known)
    if args.quiet:
        options["progress"] = False
    with warnings.catch_warnings():
        # The print-out's verdict and the exit status say the same.
        warnings.simplefilter("ignore", uq.ConvergenceWarning)
        posterior = uq.fit(data, library, **options)
    # First the file, so that a closed pipe cannot cost a long fit.
    if args.output:
        posterior.save(args.output)
    _write_report(posterior, args.report, args.example or args.file.name)
    print(posterior)
    return posterior


def _known(path: Path) -> uq.Known:
    try:
        facts = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise uq.ModelError(f"{path} is not TOML in UTF-8: {error}. Write lines such as conserved = 'S + I'.") from None
    valid = [field.name for field in fields(uq.Known) if field.name != "priors"]
    if unknown := [key for key in facts if key not in valid]:
        raise uq.ModelError(f"{path} sets {listed(unknown)}. The valid keys are: {listed(valid)}.")
    return uq.Known(**facts)


def _data(args: argparse.Namespace) -> uq.Data:
    options = _given(args, TABLE_OPTIONS)
    if args.example:
        if options:
            raise uq.DataError(f"--{next(iter(options))} describes a file. Leave it out with --example.")
        return getattr(uq.datasets, args.example.replace("-", "_"))()
    if args.time is None:
        raise uq.DataError(f"Say which column of {args.file} holds the times, with --time COLUMN.")
    if args.errors:
        options["errors"] = dict(args.errors)
    return uq.read_table(args.file, **options)


def _library(args: argparse.Namespace) -> Any:
    choices = ((uq.Polynomial, args.degree), (uq.Fourier, args.fourier), (uq.Terms, args.terms))
    parts: list[Any] = [kind(value) for kind, value in choices if value is not None] or [uq.Polynomial(2)]
    return sum(parts[1:], parts[0])


def show(args: argparse.Namespace) -> uq.Posterior:
    """Print a saved fit."""
    _check_outputs(args.file, args.report)
    posterior = uq.load(args.file)
    views = {
        "fit": lambda: posterior,
        "models": lambda: posterior.models().to_string(),
        "summary": lambda: posterior.summary().to_string(float_format="{:.4g}".format),
        "latex": posterior.to_latex,
        "model": lambda: posterior.model,
    }
    _write_report(posterior, args.report, args.file.name)
    print(views[args.what]())
    return posterior


def predict(args: argparse.Namespace) -> uq.Posterior:
    """Forecast from a saved fit, as a CSV table of medians and bands."""
    check_probability(args.prob)
    _check_outputs(args.file, args.output, args.plot)
    if args.plot and args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise uq.DataError(f"Cannot tell what kind of image {args.plot} is. End it in .png, .svg or .pdf.")
    posterior = uq.load(args.file)
    x0, inputs = (dict(pairs) if pairs else None for pairs in (args.x0, args.input))
    t = _times(args, posterior.model.data)
    forecast = posterior.predict(t, x0=x0, run=args.run, inputs=inputs, seed=args.seed, draws=args.draws)
    if args.plot:
        with replacing(args.plot) as temporary:
            forecast.plot(args.prob).savefig(temporary, format=args.plot.suffix[1:].lower(), dpi=150)
    if args.output:
        with replacing(args.output) as temporary:
            forecast.to_frame(args.prob).to_csv(temporary)
    else:
        forecast.to_frame(args.prob).to_csv(sys.stdout, lineterminator="\n")
    print(forecast, file=sys.stderr)
    if not posterior.reliable:
        print("This fit is NOT reliable.", *posterior.notes, sep="\n- ", file=sys.stderr)
    return posterior


def _times(args: argparse.Namespace, data: Any) -> Any:
    record = data.runs[data.run_index(args.run or 0)].t if isinstance(data, uq.Data) else data.t
    start, end = (
        default if given is None else forecast_times(data, given)[0]
        for given, default in ((args.start, record[0]), (args.end, record[-1]))
    )
    if end <= start:
        raise uq.DataError(f"The forecast would run from {start:g} to {end:g}. Give a later time with --to.")
    return np.linspace(start, end, args.points)


def _write_report(posterior: uq.Posterior, path: Path | None, source: str) -> None:
    if path:
        posterior.report(path, title=f"Equations for {source}")


def _check_outputs(source: Path | None, *outputs: Path | None) -> None:
    """Fail before the work, not after it."""
    taken = {source.resolve()} if source else set()
    for path in filter(None, outputs):
        if (target := check_writable(path).resolve()) in taken:
            raise uq.DataError(f"Writing {path} would overwrite another file of this command. Choose a new name.")
        taken.add(target)


def _given(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The options that were typed. The rest keep the library's own defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}
