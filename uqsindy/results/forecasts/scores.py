"""How well a posterior forecasts measurements that it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.special import logsumexp

from ...data.names import listed
from ...data.runs import Data, Run
from ...errors import DataError
from ...library.known.positivity import is_absent
from ...model.observations import Measurements
from ..draws import thin
from ..mixture import shares
from .bands import central_interval
from .driving import Changes
from .measuring import log_density
from .trajectories import DEFAULT_DRAWS, continue_run, forecast_times, measure, start_afresh

if TYPE_CHECKING:
    from ...model.model import Model

PROB = 0.9


def forecast_scores(parts: Sequence[tuple[Model, xr.Dataset]], unseen: Data, seed: int) -> dict[str, float]:
    """The mean log predictive density, the error of the median in sds, the 90% band's coverage, and
    the share of draws that blow up, over every measurement in `unseen`. Each part is an error model with its draws."""
    data = parts[0][0].data
    if (unseen.names, unseen.input_names) != (data.names, data.input_names):
        raise DataError(
            f"The held-out data have the columns {listed(unseen.labels)}, but the fit has "
            f"{listed(data.labels)}. Give the same states and inputs, in the same order."
        )
    counts = shares(parts, DEFAULT_DRAWS)
    thinned = [(model, thin(sample, count)) for (model, sample), count in zip(parts, counts, strict=True) if count]
    spread = np.nanstd(np.concatenate([run.x for run in data.runs]), axis=0)
    offset = forecast_times(data, unseen.time_origin)[0] if data.time_origin and unseen.time_origin else 0.0
    cells, failed = [], []
    for run in unseen.runs:
        each = [_outcomes(*part, run.shifted(offset), seed * len(parts) + k) for k, part in enumerate(thinned)]
        run, (states, noisy, density) = each[0][0], map(np.concatenate, zip(*(one[1] for one in each), strict=True))
        clean, seen = states[..., : len(data.names)], ~np.isnan(run.x)
        # A draw that has blown up gives the measurement no density, and lies at no finite distance.
        score = logsumexp(np.where(np.isnan(density), -np.inf, density), axis=0) - np.log(len(states))
        error, side = np.median(np.where(np.isnan(clean), np.inf, clean), axis=0) - run.x, run.censored
        if side is not None:  # Beyond a limit, any forecast on that side is right.
            error, noisy = np.where(side * error > 0, 0, error), np.where(side * (noisy - run.x) > 0, run.x, noisy)
        lower, upper = central_interval(noisy, PROB)
        cells.append(np.stack([score, (error / spread) ** 2, (lower <= run.x) & (run.x <= upper)])[:, seen])
        failed.append(np.isnan(states).any(axis=(1, 2)).mean())
    log_score, square_error, coverage = np.hstack(cells).mean(axis=1)
    return {"log_score": log_score, "error": square_error**0.5, "coverage": coverage, "failed": np.mean(failed)}


def _outcomes(model: Model, draws: xr.Dataset, run: Run, seed: int) -> tuple[Run, tuple[np.ndarray, ...]]:
    """The rows of a held-out run that count; and each draw's states, measurements and log density of those rows."""
    (run, states), count = _forecast(model, draws, run, seed), len(model.data.names)
    columns, angles = states[..., :count], np.isin(model.data.names, model.data.angles)
    columns[:] = Measurements.nearest_turn(np, columns, np.nan_to_num(run.x), angles)
    lacking = [name in model.basis.absent and is_absent(run, i, name) for i, name in enumerate(model.data.names)]
    run = replace(run, x=np.where(lacking, np.nan, run.x))
    density = log_density(model, run, columns, draws["sigma"].values[:, :count])
    labels = [fitted.label for fitted in model.data.runs]
    continued = labels.index(run.label) if run.label in labels else None
    return run, (states, measure(model, draws, states, seed, run.t, continued)[..., :count], density)


def _forecast(model: Model, draws: xr.Dataset, run: Run, seed: int) -> tuple[Run, np.ndarray]:
    """The rows of a held-out run that count, and each draw's states at them."""
    inputs = {name: (run.t, values) for name, values in zip(model.data.input_names, run.inputs.T, strict=True)}
    labels = [fitted.label for fitted in model.data.runs]
    if run.label in labels:
        index = labels.index(run.label)
        end = model.data.runs[index].t[-1]
        if run.t[0] < end or run.t[-1] == end:
            raise DataError(
                f"Held-out run {run.label!r} begins at {run.t[0]:g}, but the fitted run of that label "
                f"ends at {end:g}. Give only later times, or a new label (run_labels=) if it is a new run."
            )
        later = run.take(run.t > end)
        return later, continue_run(model, draws, index, later.t, Changes(inputs, run.doses or None), seed)
    starts = [model.structure.x0.get(name, np.nan) for name in model.basis.states]
    if all(np.ndim(start) == 0 and np.isfinite(start) for start in starts):
        t = run.t if model.basis.windows else np.append(run.start, run.t)
        x0 = np.tile(starts, (draws.sizes["draw"], 1))
        return run, start_afresh(model, draws, x0, t, run, Changes(), seed)[:, -len(run.t) :]
    if model.basis.states != model.data.names or np.isnan(run.x[0]).any() or run.start < run.t[0]:
        raise DataError(
            f"Held-out run {run.label!r} is new, so it starts from its first row, which must hold all of "
            f"{listed(model.basis.physical)}. State them in Known(x0=...), or hold out the ends of "
            "the runs, as in held_out=0.25."
        )
    # The first row is itself noisy, so each draw starts from its own remeasurement of it.
    start = measure(model, draws, np.tile(run.x[0], (draws.sizes["draw"], 1, 1)), seed + 1)[:, 0]
    later_rows = run.t > run.t[0]
    return run.take(later_rows), start_afresh(model, draws, start, run.t, run, Changes(inputs), seed)[:, later_rows]
