"""Turn whatever the user passed into float arrays, one for each run."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import DataError


def numbers(values: Any, what: str) -> np.ndarray:
    """A float64 copy. None, masked cells and pandas' missing values become NaN."""
    if np.ma.isMaskedArray(values):
        return np.where(np.ma.getmaskarray(values), np.nan, numbers(values.data, what))
    try:
        array = np.asarray(values)
    except ValueError:
        raise DataError(f"The rows of {what} differ in length. Write NaN where a value is missing.") from None
    if array.dtype.kind == "c":
        if np.any(array.imag):
            raise DataError(f"{what} is complex. Pass its real and imaginary parts as separate states.")
        array = array.real
    if array.dtype.kind in "biuf":
        return array.astype(np.float64)
    return _cell_by_cell(array, what)


def _cell_by_cell(array: np.ndarray, what: str) -> np.ndarray:
    import pandas as pd

    if array.dtype.kind in "mM":
        raise DataError(f"{what} holds dates or durations, which only the time may do. Convert it to numbers.")
    result = np.empty(array.shape)
    for index, cell in np.ndenumerate(array.astype(object)):
        try:
            result[index] = np.nan if pd.isna(cell) else float(cell)
        except (TypeError, ValueError):
            raise DataError(
                f"{what} holds {cell!r} at index {list(index)}, which is not a number. "
                "Correct it, or write NaN if it was not measured."
            ) from None
    return result


def first_true(mask: Any) -> int | None:
    """The first row in which a mask holds, if any."""
    rows = np.nonzero(np.asarray(mask))[0]
    return int(rows[0]) if len(rows) else None


def split_runs(x: Any, t: Any) -> tuple[list[Any], list[Any], bool]:
    """The x and t of each run, and whether they came as several runs."""
    if not is_sequence(t):
        raise DataError(f"t must hold the time of each row, not {t!r}. For even steps use dt * np.arange(n).")
    if len(t) and is_sequence(_first(t)) and not all(is_sequence(row) and len(row) == 1 for row in _rows(t)):
        if not is_sequence(x) or len(x) != len(t) or not _is_run(_first(x)):
            raise DataError(
                f"t holds {len(t)} runs, so x must be a list of {len(t)} arrays too. "
                "For one run, pass Data(x, t) with a flat t."
            )
        return list(x), list(t), True
    if is_sequence(x) and len(x) and _is_table(_first(x)):
        return list(x), [t] * len(x), True
    return [x], [t], False


def for_each_run(value: Any, count: int, several: bool) -> list[Any]:
    """One entry for each run, from a list of them or from one that all runs share."""
    if several and is_sequence(value) and len(value) == count:
        return list(_rows(value))
    return [value] * count


def column_names(x: Any) -> list[str] | None:
    """The names that a mapping, a DataFrame or a Series carries."""
    names = list(x) if isinstance(x, Mapping) else list(getattr(x, "columns", [getattr(x, "name", None)]))
    return names if names and all(isinstance(name, str) for name in names) else None


def state_matrix(x: Any, count: int, names: list[str] | None, where: str) -> np.ndarray:
    """One run's x as (time, state), checked against its number of times."""
    if names is not None and len(names) > 1 and sorted(column_names(x) or []) == sorted(names):
        x = {name: x[name] for name in names}  # by name, since runs may order their columns differently
    matrix = numbers(list(x.values()), f"x{where}").T if isinstance(x, Mapping) else numbers(x, f"x{where}")
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise DataError(
            f"x{where} has shape {matrix.shape}, but must be (time, state). For values on a grid use Field."
        )
    if len(matrix) == count:
        return matrix
    if matrix.shape[1] == count:
        raise DataError(
            f"x{where} has shape {matrix.shape} for {count} times, so it looks transposed. It must be "
            "(time, state): pass x.T. If its rows are separate runs, pass a list of t as well."
        )
    raise DataError(
        f"x{where} has {len(matrix)} rows but t has {count} times. Their lengths must match: "
        "give one row for each time, with NaN where nothing was measured."
    )


def time_vectors(times: list[Any]) -> tuple[list[np.ndarray], str | None]:
    """Each run's times as numbers, and the origin if they were dates, which count in days."""
    arrays = [t if np.ma.isMaskedArray(t) else np.asarray(t) for t in times]
    if any(t.ndim == 0 or t.size != len(t) for t in arrays):
        raise DataError("t must be flat, with one time for each row. The order of arguments is Data(x, t).")
    arrays = [t.ravel() for t in arrays]
    if all(_holds(t, "m", datetime.timedelta) for t in arrays):
        return [t.astype("timedelta64[ns]") / np.timedelta64(1, "s") for t in arrays], None
    if not all(_holds(t, "M", datetime.date) for t in arrays):
        return [numbers(t, "t") for t in arrays], None

    import pandas as pd

    dates = [pd.to_datetime(t, utc=True).tz_localize(None) for t in arrays]
    origin = pd.DatetimeIndex([run.min() for run in dates]).min()
    days = [np.asarray((run - origin) / pd.Timedelta(days=1)) for run in dates]
    return days, str(origin).removesuffix(" 00:00:00")


def elapsed(times: Any, origin: str | None, what: str) -> np.ndarray:
    """Further times on the data's clock: dates in days from `origin`, and durations in the data's unit."""
    given = np.atleast_1d(times)
    if _holds(given, "m", datetime.timedelta):
        return given.astype("timedelta64[ns]") / np.timedelta64(1, "D" if origin else "s")
    if not (_holds(given, "M", datetime.date) or _holds(given, "U", str)):
        return numbers(given, what)
    if origin is None:
        raise DataError(f"{str(given[0])!r} in {what} is not a number, and the data have no dates. Give a number.")

    import pandas as pd

    dates = pd.to_datetime(given, format="ISO8601", errors="coerce", utc=True).tz_localize(None)
    if dates.hasnans:
        raise DataError(f"{str(given[dates.isna()][0])!r} in {what} is not a date. Write dates as in 2024-01-31.")
    return np.asarray((dates - pd.Timestamp(origin)) / pd.Timedelta(days=1))


def on_calendar(times: Any, origin: str | None) -> np.ndarray:
    """Times as the data gave them: dates if they count in days from an `origin`, and otherwise as they are."""
    if origin is None:
        return np.asarray(times)
    return np.datetime64(origin, "us") + np.round(np.asarray(times) * 86_400e6).astype("timedelta64[us]")


def _holds(array: np.ndarray, kind: str, cell_type: type) -> bool:
    return array.dtype.kind == kind or (array.size > 0 and isinstance(array[0], cell_type))


def is_sequence(value: Any) -> bool:
    """Whether a value has rows, as a list, an array or a Series has."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _is_run(value: Any) -> bool:
    return isinstance(value, Mapping) or is_sequence(value)


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or (is_sequence(value) and len(value) > 0 and is_sequence(_first(value)))


def _rows(value: Any) -> Any:
    return value.to_numpy() if hasattr(value, "to_numpy") else value


def _first(value: Any) -> Any:
    return _rows(value)[0]
