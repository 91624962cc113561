"""What measurements and sizes must satisfy before anything is fitted."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from ..errors import DataError, ModelError
from .arrays import first_true

MIN_TIMES = 3
MAX_VALUES = 10_000_000
MAX_RUNS = 10_000
MAX_STATES = 60
MOST_DRAWS = 2_000_000


def check_whole(value: object, least: int, most: int, what: str, error: type[Exception]) -> None:
    """Refuse anything but a whole number in this range. A bool is likelier a misplaced flag than a count."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise error(f"{what} must be a whole number from {least} to the limit of {most:,}, not {value!r}.")


def check_seed(seed: object) -> None:
    """Every result can be repeated, so there is no seed that stands for chance."""
    if isinstance(seed, bool) or not isinstance(seed, Integral) or int(seed) < 0:
        raise ModelError(f"seed must be a whole number of at least 0, not {seed!r}. Another seed gives other draws.")


def check_size(runs: int, rows: int = 0, states: int = 0) -> None:
    """Refuse data beyond the stated limits."""
    if runs > MAX_RUNS:
        raise DataError(f"There are {runs:,} runs, and the limit is {MAX_RUNS:,}. Fit a sample of them.")
    if states > MAX_STATES:
        raise DataError(
            f"There are {states:,} states, and the limit is {MAX_STATES}. x must be (time, state). "
            "Choose fewer states or their leading principal components; for values on a grid use Field."
        )
    if rows * states > MAX_VALUES:
        raise DataError(
            f"There are {rows * states:,} values ({rows:,} rows of {states} states), and the limit is "
            f"{MAX_VALUES:,}. Keep a shorter stretch, or every n-th row."
        )


def check_times(t: np.ndarray, where: str) -> None:
    """One run's times must be finite and span an interval."""
    if not np.isfinite(t).all():
        row = int(np.argmin(np.isfinite(t)))
        kind = "missing" if np.isnan(t[row]) else "infinite"
        raise DataError(f"The time at index {row}{where} is {kind}. Correct it, or remove that row.")
    if len(t) == 0 or t.min() == t.max():
        raise DataError(
            f"There are too few points{where}: {len(np.unique(t))} distinct times. "
            f"The minimum is 2 in each run and {MIN_TIMES} in all. Add measurements, or leave the run out."
        )


def check_finite(values: np.ndarray, t: np.ndarray, labels: Sequence[str], time: str, where: str) -> None:
    """Blank cells are allowed, infinite ones are not."""
    if (row := first_true(np.isinf(values))) is not None:
        column = int(np.argmax(np.isinf(values[row])))
        raise DataError(
            f"{labels[column]!r} is infinite at {time} {t[row]:g}{where}. "
            "Correct it, or use NaN or an empty cell if it was not measured."
        )


def check_error_bars(errors: np.ndarray, x: np.ndarray, labels: Sequence[str], where: str) -> None:
    """Every measured cell needs a positive error bar, unless its state has none at all."""
    unusable = ~np.isnan(x) & ~np.isnan(errors).all(axis=0) & ~(np.isfinite(errors) & (errors > 0))
    if (row := first_true(unusable)) is not None:
        column = int(np.argmax(unusable[row]))
        raise DataError(
            f"The error bar of {labels[column]!r} at index {row}{where} is {errors[row, column]:g}. "
            "Give a positive standard deviation for every measured value."
        )


def check_information(times: list[np.ndarray], values: list[np.ndarray], labels: Sequence[str]) -> None:
    """Taken together, the runs must show every state changing."""
    count = sum(len(np.unique(t[~np.isnan(x).all(axis=1)])) for t, x in zip(times, values, strict=True))
    if count < MIN_TIMES:
        raise DataError(
            f"There are too few points: {count} distinct times hold a measurement, and the minimum is "
            f"{MIN_TIMES}. Add measurements."
        )
    measured = np.array([(~np.isnan(x)).sum(axis=0) for x in values])
    varies = np.any([np.fmax.reduce(x) > np.fmin.reduce(x) for x in values], axis=0)
    for label, counts, changes in zip(labels, measured.T, varies, strict=True):
        if not counts.any():
            raise DataError(
                f"{label!r} has no values at all. Leave it out; a state that was never measured "
                "is declared with fit(..., hidden=[...])."
            )
        if not changes and counts.max() > 1:
            raise DataError(
                f"{label!r} is constant{' within every run' * (len(values) > 1)}, so it says nothing about "
                "dynamics. Leave it out of the states, or pass it in inputs if it is a setting such as a dose."
            )
