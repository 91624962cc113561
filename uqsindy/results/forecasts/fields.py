"""Forecasts of fields: one simulation for each of some posterior draws."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ...data.field import Field
from ...dynamics.arguments import output_times
from ...dynamics.field.domain import Domain
from ...dynamics.field.inputs import input_tables
from ...dynamics.field.simulate import MAX_OUTPUT, check_output, simulate_fields
from ...errors import DataError
from ..draws import thin
from .forecast import Forecast
from .measuring import add_noise
from .region import outside_field

_VALUES_BY_DEFAULT = 20_000_000


class FieldForecast(Forecast):
    """A `Forecast` whose draws have dims (draw, time, state, x[, y])."""

    def __init__(self, draws: xr.DataArray, measure: Callable[[], xr.DataArray], field: Field, follows: bool) -> None:
        super().__init__(draws, measure, field.to_xarray() if follows else None)
        self._field = field

    def _share_outside(self) -> np.ndarray:
        return outside_field(self._field, self.draws)

    def plot(self, prob: float = 0.9, *, axes: Any = None, held_out: Any = None, time: float | None = None) -> Any:
        """Draw each field's data, median and residual, and its band along x at `time`.

        By default `time` is the last one with data, or the last of all. In two dimensions the maps are at
        that time too, and the band is along the middle of y. `axes` are four for each field. A `held_out`
        Field on the same grid serves as data at the times that the fit has not seen.
        """
        from ...plots.fields import FieldPanels, plot_fields

        t, data = self.draws["time"].values, self._at_forecast_times(self.observed)
        if held_out is not None:
            if not isinstance(held_out, Field) or held_out.to_xarray().shape[1:] != data.shape[1:]:
                raise DataError("held_out must be a Field with the fit's fields and grid. Cut it in time only.")
            data = np.where(np.isnan(data), self._at_forecast_times(held_out.to_xarray()), data)
        seen = np.flatnonzero(np.isfinite(data.reshape(len(t), -1)).any(axis=1))
        index = int(np.abs(t - time).argmin()) if time is not None else seen[-1] if seen.size else len(t) - 1
        moment = Forecast(self.draws[:, [index]], lambda: self.measurements[:, [index]])
        band, noisy = (moment.band(prob, noise).values[:, 0] for noise in (False, True))
        grids = {str(axis): self.draws[axis].values for axis in self.draws.dims[3:]}
        panels = [
            FieldPanels(str(name), data[:, k], self.median.values[:, k], band[:, k], noisy[:, k])
            for k, name in enumerate(self.draws["state"].values)
        ]
        return plot_fields(panels, t, grids, int(index), prob, self._caveats(), axes)

    def _at_forecast_times(self, observed: xr.DataArray | None) -> np.ndarray:
        if observed is None:
            return np.full(self.draws.shape[1:], np.nan)
        step = np.diff(observed["time"].values).min()
        return observed.reindex(time=self.draws["time"].values, method="nearest", tolerance=0.1 * step).values


def predict_field(
    model: Any,
    sample: xr.Dataset,
    t: Any,
    *,
    x0: Any = None,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    draws: int | None = None,
    boundary: str = "auto",
    rtol: float = 1e-5,
    max_steps: int = 50_000,
) -> FieldForecast:
    """Simulate posterior draws from `x0` at `t[0]`, or from the data at the last measured time up to `t[0]`.

    Starts and boundaries from the data are smoothed, and each draw gets its share of the noise that is left.
    By default there are 100 draws, and fewer for a large field. `boundary` is as in `Equations.simulate`.
    """
    field, times, rng = model.data, output_times(t), np.random.default_rng(seed)
    size = len(times) * field.values[:, 0].size
    affordable = np.clip(_VALUES_BY_DEFAULT // size, np.clip(MAX_OUTPUT // size, 5, 20), 100)
    picked = thin(sample, int(affordable) if draws is None else draws)
    xi, sigma = picked["xi"].values, picked["sigma"].values
    check_output(len(xi), len(times), field)
    domain = Domain(field, boundary)
    if x0 is None:
        first, start = domain.measured_start(times[0])
        starts = start + domain.start_errors(first, sigma, rng)
    else:
        first, starts = times[0], np.repeat(domain.given_start(x0)[0][None], len(xi), axis=0)
    tables = input_tables(model.basis, xi, domain.field, inputs, first, times)
    paths = simulate_fields(model.basis, xi, starts, first, times, domain, tables, rtol, max_steps, (sigma, rng))
    coords = {"draw": picked["draw"].values, "time": times, "state": list(field.names)}
    states = xr.DataArray(paths, coords | {axis: field.grids[axis] for axis in field.space}, (*coords, *field.space))

    def measure() -> xr.DataArray:
        return states.copy(data=np.moveaxis(add_noise(model, np.moveaxis(paths, 2, -1), sigma, rng), -1, 2))

    return FieldForecast(states, measure, field, follows=x0 is None and (not inputs or times[0] >= field.t[-1]))
