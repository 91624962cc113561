"""Measurements on a grid in time and in one or two space dimensions."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from ..errors import DataError
from .arrays import numbers, time_vectors
from .names import as_list, identifiers, listed

MAX_VALUES = 100_000_000
MAX_WITH_BLANKS = 10_000_000
MOST_BLANK = 0.8  # Beyond this share, the filling cannot tell signal from noise.
_NEGLIGIBLE_IMAGINARY = 1e-4  # Spectral solvers leave this much in a real field.
_ROUNDING = 5e-3  # Coordinates this close to even steps, as a share of a step, were rounded when saved.


class Field:
    """One or several fields, measured on a grid.

    Args:
        u: An array with axes (t, x) or (t, x, y), which is named `u`, or a dict of such arrays by name.
            A complex field `u` becomes the two real fields `u_re` and `u_im`. NaN or a mask means not measured.
        t: The times. Steps may be uneven along every axis. Dates count in days from the first.
        x: The positions along the first space axis.
        y: The positions along the second, if there is one.
        inputs: Known fields by name, which terms may use and which get no equation. One that is steady may
            leave out the time axis, and an axis of length 1 stands for the whole of it.

    Attributes:
        names: The name of each field.
        values: (field, t, x[, y]), sorted along every axis.
        inputs: Each input as (t, x[, y]), with length 1 along the axes where it does not vary.
        grids: The coordinates of each axis, by the names "t", "x" and "y".
        flux_noise: For a density made by `density`, 2D/N along each space axis, with N walkers.
        excess: For a field made by `completed`, the variance that filling adds to the noise, by name.
    """

    flux_noise: tuple[float, ...] | None = None
    excess: Mapping[str, np.ndarray] = MappingProxyType({})

    def __init__(self, u: Any, *, t: Any, x: Any, y: Any = None, inputs: Mapping[str, Any] | None = None) -> None:
        given = {"t": t, "x": x} | ({} if y is None else {"y": y})
        grids = {axis: _coordinates(axis, values) for axis, values in given.items()}
        arrays = _real_fields(u if isinstance(u, Mapping) else {"u": u}, grids)
        if not isinstance(inputs, Mapping | None):
            raise DataError('inputs must map each name to its values, as in inputs={"v": v}.')
        inputs = inputs or {}
        names = _checked_names(identifiers([*arrays, *map(str, inputs)]))
        self.names, self.input_names = names[: len(arrays)], names[len(arrays) :]
        _require_size(len(names), grids)
        self.inputs = {
            name: input_on_grid(name, values, grids)
            for name, values in zip(self.input_names, inputs.values(), strict=True)
        }
        self.values = np.empty((len(arrays), *map(len, grids.values())))
        for k, (name, array) in enumerate(arrays.items()):
            self.values[k] = array if array.dtype.kind in "biuf" else numbers(array, name)
            _require_enough(name, self.values[k], grids)
            if np.nanmin(self.values[k]) == np.nanmax(self.values[k]):
                raise DataError(f"{name} is constant, so it has no dynamics to find. Leave it out.")
        for axis, grid in enumerate(grids.values(), start=1):
            if (np.diff(grid) < 0).any():
                self.values = self.values.take(np.argsort(grid), axis=axis)
                self.inputs = {
                    k: v.take(np.argsort(grid), axis - 1) if v.shape[axis - 1] > 1 else v
                    for k, v in self.inputs.items()
                }
        self.values.flags.writeable = False
        self.grids = {axis: _unrounded(np.sort(grid)) for axis, grid in grids.items()}

    @property
    def t(self) -> np.ndarray:
        """The times."""
        return self.grids["t"]

    @property
    def x(self) -> np.ndarray:
        """The positions along the first space axis."""
        return self.grids["x"]

    @property
    def y(self) -> np.ndarray | None:
        """The positions along the second space axis, if there is one."""
        return self.grids.get("y")

    @property
    def space(self) -> tuple[str, ...]:
        """The names of the space axes."""
        return tuple(self.grids)[1:]

    @cached_property
    def completed(self) -> "Field":
        """The field with its blank cells filled in, and with noise in them like that of their neighbours."""
        known = dict(zip(self.names, self.values, strict=True)) | self.inputs
        if not (gappy := [name for name, values in known.items() if np.isnan(values.sum())]):
            return self
        from ..numerics.blanks import fill_blanks

        field, excess = copy.copy(self), {}
        for name in gappy:
            shape = known[name].shape
            grids = [grid for grid, length in zip(self.grids.values(), shape, strict=True) if length > 1]
            known[name], excess[name] = (part.reshape(shape) for part in fill_blanks(known[name].squeeze(), grids))
        field.values, field.excess = np.array([known[name] for name in self.names]), excess
        field.inputs = {name: known[name] for name in self.inputs}
        return field

    @property
    def with_inputs(self) -> np.ndarray:
        """The fields and then the inputs, as (name, t, x[, y])."""
        inputs = [np.broadcast_to(values, self.values.shape[1:]) for values in self.inputs.values()]
        return np.array([*self.values, *inputs]) if inputs else self.values

    @property
    def exact(self) -> list[bool]:
        """For `with_inputs`, which count as free of noise: the inputs that do not vary along every axis."""
        return [False] * len(self.names) + [1 in values.shape for values in self.inputs.values()]

    @classmethod
    def from_xarray(
        cls,
        data: Any,
        *,
        t: str | None = None,
        x: str | None = None,
        y: str | None = None,
        inputs: str | Sequence[str] = (),
    ) -> "Field":
        """A field from a DataArray, or several from a Dataset, whatever the order of their dimensions.

        `t`, `x` and `y` name the dimensions, and are needed only where those are not called t (or time), x and y.
        `inputs` names the variables of a Dataset that are known fields. They may lack some dimensions.
        """
        arrays = dict(data.data_vars) if hasattr(data, "data_vars") else {data.name or "u": data}
        usual = {"t": t or ("t" if "t" in data.dims else "time"), "x": x or "x", "y": y or "y"}
        dims = {axis: dim for axis, dim in usual.items() if axis != "y" or y or (dim in data.dims and dim != x)}
        if missing := [name for name in as_list(inputs) if name not in arrays]:
            raise DataError(f"There is no variable {listed(missing)}. The valid names are: {listed(arrays)}.")
        for name, array in arrays.items():
            if name in as_list(inputs):
                arrays[name] = array = array.expand_dims([dim for dim in dims.values() if dim not in array.dims])
            if sorted(map(str, array.dims)) != sorted(dims.values()):
                raise DataError(
                    f"{name!r} has the dimensions {listed(array.dims)}, but {listed(dims.values())} were expected. "
                    "Say which is which, as in from_xarray(data, t='time', x='lon', y='lat'), and select "
                    "any others away."
                )
        if bare := [dim for dim in dims.values() if dim not in data.coords]:
            raise DataError(f"The dimension {listed(bare)} has no coordinates. Add them with assign_coords.")
        values = {name: array.transpose(*dims.values()).values for name, array in arrays.items()}
        known = {name: values.pop(name) for name in as_list(inputs)}
        return cls(values, inputs=known, **{axis: data[dim].values for axis, dim in dims.items()})

    def to_xarray(self) -> Any:
        """The values as a DataArray with dims (time, state, x[, y])."""
        import xarray as xr

        coords = {"time": self.t, "state": list(self.names)} | {axis: self.grids[axis] for axis in self.space}
        return xr.DataArray(self.values.swapaxes(0, 1), coords, tuple(coords))

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        return {
            "names": list(self.names),
            "values": self.values,
            "grids": dict(self.grids),
            "inputs": [{"name": name, "values": values} for name, values in self.inputs.items()],
            "flux_noise": list(self.flux_noise or ()),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Field":
        """The inverse of `to_dict`."""
        inputs = {entry["name"]: entry["values"] for entry in stored.get("inputs", ())}
        field = cls(dict(zip(stored["names"], stored["values"], strict=True)), inputs=inputs, **stored["grids"])
        field.flux_noise = tuple(map(float, stored["flux_noise"])) or None
        return field

    def __repr__(self) -> str:
        axes = ", ".join(f"{len(g)} points of {axis} in [{g[0]:g}, {g[-1]:g}]" for axis, g in self.grids.items())
        given = f" given {', '.join(self.inputs)}" if self.inputs else ""
        return f"Field of {', '.join(self.names)}{given} on {axes}"


def _coordinates(axis: str, values: Any) -> np.ndarray:
    array = np.squeeze(values)
    if array.ndim != 1 or len(array) < 2:
        raise DataError(
            f"{axis} has shape {np.shape(values)}, but must list two or more coordinates along one axis. "
            "Pass a flat array such as np.linspace(...), not a step or a meshgrid."
        )
    grid = time_vectors([array])[0][0] if axis == "t" else numbers(array, axis)
    if not np.isfinite(grid).all() or len(np.unique(grid)) < len(grid):
        raise DataError(f"{axis} has blank, infinite or repeated coordinates. Give each grid line one finite value.")
    return grid


def _unrounded(grid: np.ndarray) -> np.ndarray:
    even = np.linspace(grid[0], grid[-1], len(grid))
    return even if np.abs(grid - even).max() <= _ROUNDING * (even[1] - even[0]) else grid


def input_on_grid(name: str, given: Any, grids: Mapping[str, np.ndarray]) -> np.ndarray:
    """A known field as (t, x[, y]), with length 1 along each axis where it does not vary."""
    values, full = numbers(given, f"Input {name!r}"), tuple(map(len, grids.values()))
    if values.shape in ((), full[1:]):
        values = values.reshape(1, *(values.shape or [1] * len(full[1:])))
    elif values.shape == full[:1]:
        values = values.reshape(-1, *[1] * len(full[1:]))
    if values.ndim != len(full) or any(n not in (1, whole) for n, whole in zip(values.shape, full, strict=True)):
        _require_shape(f"Input {name}" if values.size != np.prod(full) else name, values.shape, grids)
    for axis in range(values.ndim):
        if np.array_equal(np.broadcast_to(first := values.take([0], axis), values.shape), values, equal_nan=True):
            values = first
    _require_enough(name, values, grids)
    return np.array(values)


def _require_size(count: int, grids: Mapping[str, np.ndarray]) -> None:
    size = count * np.prod([len(grid) for grid in grids.values()], dtype=float)
    if not 0 < size <= MAX_VALUES:
        raise DataError(
            f"The fields hold {size:,.0f} values, and there must be from 1 to the limit of {MAX_VALUES:,}. "
            "Pass at least one field, and crop or thin a large one, as in u[::2, ::2]."
        )


def _real_fields(given: Mapping[Any, Any], grids: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    _require_size(len(given), grids)
    fields: list[tuple[str, np.ndarray]] = []
    for name, values in zip(identifiers([str(label) for label in given]), given.values(), strict=True):
        array = values.filled(np.nan) if np.iscomplexobj(values) and np.ma.isMaskedArray(values) else values
        array = np.asarray(array) if np.iscomplexobj(array) or type(array) is np.ndarray else numbers(array, name)
        _require_shape(name, array.shape, grids)
        if array.dtype.kind == "c" and not np.nanmax(np.abs(array.imag)) <= _NEGLIGIBLE_IMAGINARY * np.nanstd(
            array.real
        ):
            blanks = np.where(np.isnan(array), np.nan, 0.0)
            fields += [(f"{name}_re", array.real + blanks), (f"{name}_im", array.imag + blanks)]
        else:
            fields.append((name, array.real))
    return dict(zip(identifiers([name for name, _ in fields]), (array for _, array in fields), strict=True))


def _require_shape(name: str, shape: tuple[int, ...], grids: Mapping[str, np.ndarray]) -> None:
    expected = tuple(map(len, grids.values()))
    if shape == expected:
        return
    problem = f"{name} has shape {shape}, but its axes must be ({', '.join(grids)}), which is {expected}."
    if sorted(shape) == sorted(expected):
        order = np.argsort(shape, kind="stable")[np.argsort(np.argsort(expected, kind="stable"))]
        found = ", ".join(list(grids)[i] for i in np.argsort(order))
        fix = f"{name}.T" if len(shape) == 2 else f"{name}.transpose{tuple(order.tolist())}"
        raise DataError(f"{problem} They look like ({found}): pass {fix}.")
    raise DataError(f"{problem} Give one coordinate for each index of each axis, and several fields as a dict.")


def _require_enough(name: str, values: np.ndarray, grids: Mapping[str, np.ndarray]) -> None:
    if (infinite := np.isinf(values)).any():
        index = np.unravel_index(infinite.argmax(), infinite.shape)
        where = ", ".join(f"{axis} = {grid[i]:g}" for (axis, grid), i in zip(grids.items(), index, strict=True))
        raise DataError(
            f"{name} is infinite at {infinite.sum():,} points, first at {where}. Use NaN where it was not measured."
        )
    if (share := np.isnan(values).mean()) > MOST_BLANK:
        raise DataError(
            f"{name} is blank (NaN) in {share:.0%} of its cells, and the limit is {MOST_BLANK:.0%}. Drop the times "
            "and positions that hold little (steps may be uneven), or average onto a coarser grid."
        )
    if share and values.size > MAX_WITH_BLANKS:
        raise DataError(
            f"{name} has {values.size:,} cells, and the limit for a field with blanks is {MAX_WITH_BLANKS:,}. "
            "Crop or thin it, as in u[::2, ::2]."
        )


def _checked_names(names: Sequence[str]) -> tuple[str, ...]:
    for name in names:
        stem, _, suffix = name.rpartition("_")
        if name in ("t", "x", "y") or (stem in names and suffix and set(suffix) <= set("xy")):
            raise DataError(f"The name {name!r} is taken by a coordinate or a derivative. Rename that field.")
    return tuple(names)
