"""The region that the data visited. Beyond it, nothing has tested the equations."""

import numpy as np
import xarray as xr

from ...data.field import Field
from ...data.runs import Data, Run

# As shares of each column's range: how far the region reaches beyond the extremes, and around each reading.
_MARGIN, _NEAR = 0.1, 0.25
_MOST_POINTS, _MOST_DRAWS = 5000, 40
# A few cells of a field may overshoot, as at a front.
_STRAY_CELLS = 0.01


def outside_record(data: Data, draws: xr.DataArray) -> np.ndarray:
    """The share (time) of draws that are beyond the readings' range, or far from all of them, as inside a cycle."""
    from scipy.spatial import KDTree

    runs = [_coordinates(data, _without_blanks(run)) for run in data.runs]
    points = np.concatenate(runs)
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    size = np.where(high > low, high - low, np.inf)
    some = draws[:: -(-len(draws) // _MOST_DRAWS)].sel(state=list(data.names)).values
    paths = (_coordinates(data, some) - low) / size
    outside = ~((paths > -_MARGIN) & (paths < 1 + _MARGIN)).all(axis=-1)
    points = (points[np.isfinite(points).all(axis=1)] - low) / size
    if len(points):
        # The system also passed through the places between its readings.
        step = np.nanquantile(
            np.linalg.norm(np.concatenate([np.diff(run, axis=0) for run in runs]) / size, axis=1), 0.9
        )
        tree = KDTree(points[:: -(-len(points) // _MOST_POINTS)])
        outside[~outside] = tree.query(paths[~outside])[0] > max(_NEAR * np.sqrt(len(size) / 2), step)
    return outside.mean(axis=0)


def outside_field(field: Field, draws: xr.DataArray) -> np.ndarray:
    """The share (time) of draws in which a field takes values beyond its measured range."""
    values, outside = draws.values[:: -(-len(draws) // _MOST_DRAWS)], False
    for k, measured in enumerate(field.values):
        low, high = np.nanmin(measured), np.nanmax(measured)
        inside = abs(values[:, :, k] - (low + high) / 2) < (0.5 + _MARGIN) * (high - low)
        outside = outside | (inside.reshape(*inside.shape[:2], -1).mean(axis=2) < 1 - _STRAY_CELLS)
    return np.mean(outside, axis=0)


def _without_blanks(run: Run) -> np.ndarray:
    columns = ((values, ~np.isnan(values)) for values in run.x.T)
    return np.transpose([np.interp(run.t, run.t[seen], x[seen]) if seen.any() else x for x, seen in columns])


def _coordinates(data: Data, values: np.ndarray) -> np.ndarray:
    """Values (..., column) as the instrument tells them apart: within its limits, and an angle on its circle."""
    columns = []
    for name, column in zip(data.names, np.moveaxis(values, -1, 0), strict=True):
        low, high = data.limits.get(name, (None, None))
        column = np.clip(column, -np.inf if low is None else low, np.inf if high is None else high)
        columns += [np.cos(column), np.sin(column)] if name in data.angles else [column]
    return np.stack(columns, axis=-1)
