"""What the command line's `fit`, `show` and `predict` do with their arguments."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import uqsindy as uq

from ..library.maps import SLACK, every_step
from ..results.forecasts.bands import check_probability
from ..results.forecasts.trajectories import forecast_times
from ..results.storage import check_writable, replacing
from .options import FIT_OPTIONS, chosen_library, given, read_data


def fit(args: argparse.Namespace) -> uq.Posterior:
    """Find the equations behind a table of measurements."""
    _check_outputs([args.file, args.known], [args.output, args.report])
    data, library, options = read_data(args), chosen_library(args), given(args, FIT_OPTIONS)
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


def show(args: argparse.Namespace) -> uq.Posterior:
    """Print a saved fit."""
    _check_outputs([args.file], [args.report])
    posterior = _load(args.file)
    views = {
        "fit": lambda: posterior,
        "models": lambda: posterior.models().to_string(),
        "error-models": lambda: posterior.error_models().to_string(),
        "variation": lambda: posterior.variation().to_string(),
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
    _check_outputs([args.file], [args.plot], table=args.output)
    options = given(args, ("x0", "run", "doses", "seed", "draws"))
    if any(isinstance(plan, str) for plan in options.get("doses", {}).values()):
        raise uq.DataError("A forecast's doses need amounts and times, as in --doses gut=100@0,12,24.")
    if args.plot and args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise uq.DataError(f"Cannot tell what kind of image {args.plot} is. End it in .png, .svg or .pdf.")
    posterior = _load(args.file)
    inputs = dict(args.inputs) if args.inputs else None
    forecast = posterior.predict(
        _times(args, posterior.model.data, posterior.model.basis.step), inputs=inputs, **options
    )
    if args.plot:
        with replacing(args.plot) as temporary:
            forecast.plot(args.prob).savefig(temporary, format=args.plot.suffix[1:].lower(), dpi=150)
    if args.output and _is_stream(args.output):
        forecast.to_frame(args.prob).to_csv(args.output, mode="a")
    elif args.output:
        with replacing(args.output) as temporary:
            forecast.to_frame(args.prob).to_csv(temporary)
    else:
        forecast.to_frame(args.prob).to_csv(sys.stdout, lineterminator="\n")
    print(forecast, file=sys.stderr)
    if not posterior.reliable:
        print("This fit is NOT reliable.", *posterior.notes, sep="\n- ", file=sys.stderr)
    return posterior


def _times(args: argparse.Namespace, data: Any, step: float) -> Any:
    record = data.runs[0 if args.run is None else data.run_index(args.run)].t if isinstance(data, uq.Data) else data.t
    start, end = (
        default if typed is None else forecast_times(data, typed)[0]
        for typed, default in ((args.start, record[0]), (args.end, record[-1]))
    )
    if end <= start:
        raise uq.DataError(f"The forecast would run from {start:g} to {end:g}. Give a later time with --to.")
    if step:
        return every_step(start + step * np.array([0, np.floor((end - start) / step + SLACK)]), step)
    return np.linspace(start, end, args.points)


def _write_report(posterior: uq.Posterior, path: Path | None, source: str) -> None:
    if path:
        posterior.report(path, title=f"Equations for {source}")


def _load(path: Path) -> uq.Posterior:
    if not isinstance(saved := uq.load(path), uq.Posterior):
        raise uq.DataError(f"{path} holds a neural fit, which has no commands. Open it in Python, with uqsindy.load.")
    return saved


def _check_outputs(sources: list[Path | None], outputs: list[Path | None], table: Path | None = None) -> None:
    """Fail before the work, not after it. Only a `table` of text can be added to a stream."""
    taken = list(filter(None, sources))
    for path in filter(None, [*outputs, table]):
        if any(_same_file(path, other) for other in taken):
            raise uq.DataError(f"Writing {path} would overwrite another file of this command. Choose a new name.")
        if not _is_stream(path):
            check_writable(path)
        elif path is not table:
            raise uq.DataError(f"Cannot write {path}: it is a device, or takes this command's output. Name a file.")
        taken.append(path)


def _same_file(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


def _is_stream(path: Path) -> bool:
    """Whether this is a device, a pipe, or a file that the shell has opened for the command, as /dev/stdout is."""
    if not path.exists() or path.is_dir():
        return False
    redirected = any(os.path.samestat(path.stat(), os.fstat(descriptor)) for descriptor in (1, 2))
    return redirected or not path.is_file() or path.parent.resolve() == Path("/dev/fd").resolve()
