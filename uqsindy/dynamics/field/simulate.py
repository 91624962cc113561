"""Simulate partial differential equations on the grid of the field that they were fitted to."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...data.field import Field
from ...errors import ModelError
from ...library.expressions import symbols_in
from ...library.field.library import FieldBasis
from ...numerics.devices import simulating
from ..arguments import output_times
from ..failures import OUT_OF_STEPS
from .domain import Domain
from .inputs import InputTable, input_tables
from .lines import Lines

MAX_OUTPUT = 100_000_000  # Values in one result. Its bands take five times their 0.8 GB.


def simulate_equations(
    basis: FieldBasis,
    xi: np.ndarray,
    t: Any,
    x0: Any = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    field: Field | None,
    boundary: str = "auto",
    rtol: float = 1e-6,
    max_steps: int = 200_000,
) -> np.ndarray:
    """One solution as (time, field, x[, y]), or as (time, x[, y]) if `x0` is a lone field's (x[, y]).

    Args:
        x0: The fields at `t[0]`, as an array or by name. `None` starts from the smoothed data.
        inputs: Known fields to use in place of the data's; see `input_tables`.
        field: The data, which give the grid.
        boundary: "periodic"; "data" for the measured boundary values; "fixed" to hold those of the start; or
            "auto", which is periodic along the axes where the data are, and "data" along the others.
        rtol: The error allowed in a step, relative to each field's spread.
    """
    if field is None:
        raise ModelError("These equations have no grid to be simulated on. Pass data=Field(...) to Equations.")
    times, domain, bare = output_times(t), Domain(field, boundary), False
    if x0 is None:
        first, start = domain.measured_start(times[0])
    else:
        first, (start, bare) = times[0], domain.given_start(x0)
    tables = input_tables(basis, xi[None], domain.field, inputs, first, times)
    path = simulate_fields(basis, xi[None], start[None], first, times, domain, tables, rtol, max_steps)[0]
    if (lost := times[np.isnan(path.reshape(len(times), -1)[:, 0])]).size:
        message = f"The solution blows up, or needs over max_steps, by t = {lost[0]:g}, and is NaN from there."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return path[:, 0] if bare else path


def check_output(draws: int, times: int, field: Field) -> None:
    """Refuse a result that is too large to hold."""
    if (size := draws * times * field.values[:, 0].size) > MAX_OUTPUT:
        raise ModelError(
            f"The result would hold {size:,} values, and the limit is {MAX_OUTPUT:,}. Ask for fewer times or draws."
        )


def simulate_fields(
    basis: FieldBasis,
    xi: np.ndarray,
    starts: np.ndarray,
    first: float,
    t: np.ndarray,
    domain: Domain,
    inputs: Mapping[str, InputTable],
    rtol: float,
    max_steps: int,
    noise: tuple[np.ndarray, np.random.Generator] | None = None,
) -> np.ndarray:
    """Solutions (draw, time, field, x[, y]) from `starts` at time `first`; NaN once one blows up.

    With `noise`, a level (draw, field) and a generator, each draw's boundary values get errors of their own.
    """
    check_output(len(xi), len(t), domain.field)
    times, wanted = np.unique(np.append(t, first), return_inverse=True)
    if times[0] < first:
        raise ModelError("A field can only be simulated forwards in time. Give increasing times.")
    result = np.repeat(starts[:, None], len(t), axis=1)
    if len(times) == 1 or not xi.any():
        return result

    from .solver import Layout, Setting, solve

    lines = Lines(basis, xi, domain)
    layout = Layout(lines.basis.terms, tuple(lines.jets.items()), tuple(lines.pins))
    simulated = tuple(map(slice, lines.points))
    pinned = np.zeros(starts.shape[2:], dtype=bool)
    pinned[simulated] = True
    pinned[lines.free] = False
    edge_times, edges = domain.edge_values(pinned, starts[0])
    _warn_beyond_data(domain, edges, times)
    points = np.ix_(*(grid[free] for grid, free in zip(domain.grids, lines.free, strict=True)))
    coordinates = dict(zip(basis.space, points, strict=True))
    tables = {name: (table.times, table.values[:, *lines.free]) for name, table in inputs.items()}
    shared = Setting(
        None, None, None, lines.axes, coordinates, np.flatnonzero(pinned[simulated]), edge_times, edges, tables
    )
    scales = _scales(starts[0], domain.field)
    # The error estimate cannot see forcing that depends on time alone, so steps then follow the data's.
    forced = pinned.any() or any("t" in symbols_in(term) for term in layout.terms)
    longest = np.median(np.diff(domain.field.t)) if forced else np.ptp(times)
    longest = min([longest, *(np.median(np.diff(own)) for own, _ in tables.values() if len(own) > 1)])
    whole_grid: Any = np.ix_(*(np.arange(len(grid)) % n for grid, n in zip(domain.grids, lines.points, strict=True)))
    later = t > first
    with simulating(int(np.prod(lines.points))):
        for draw, (coefficients, start) in enumerate(zip(xi, starts, strict=True)):
            rates, mixing = lines.linear_part(coefficients, scales)
            setting = shared._replace(xi=coefficients[lines.terms], rates=rates, mixing=mixing)
            if noise is not None:
                setting = setting._replace(edges=edges + domain.edge_errors(pinned, noise[0][draw], noise[1]))
            solved = solve(layout, setting, start[:, *lines.free], times, scales, rtol, longest, max_steps)
            path, exhausted = map(np.array, solved)
            path[~np.isfinite(path).reshape(len(path), -1).all(axis=1)] = OUT_OF_STEPS if exhausted else np.nan
            result[draw, later] = path[wanted[:-1][later]][:, :, *whole_grid]
    return result


def _scales(start: np.ndarray, field: Field) -> np.ndarray:
    """The size of each field, against which errors are judged: the start's range, or else the data's."""
    pairs = zip(start, field.values, strict=True)
    return np.array([np.ptp(values) / 4 or np.abs(values).max() or data.std() for values, data in pairs])


def _warn_beyond_data(domain: Domain, edges: np.ndarray, times: np.ndarray) -> None:
    t = domain.field.t
    slack = 1e-6 * (t[-1] - t[0])
    if not edges.size or (t[0] - slack <= times[0] and times[-1] <= t[-1] + slack):
        return
    spread = np.array([values.std() for values in domain.field.values])
    if (edges.std(axis=0).max(axis=1) > np.maximum(domain.survey.sigma, 0.01 * spread)).any():
        warnings.warn(
            f"The boundary values change with time, but are known only from t = {t[0]:g} to {t[-1]:g}. "
            "Beyond that they are held at the nearest known ones.",
            RuntimeWarning,
            stacklevel=4,
        )
