"""Denoising by a truncated singular value decomposition."""

from numbers import Integral
from typing import Any

import numpy as np

from ..data.arrays import numbers
from ..data.field import Field
from ..errors import DataError


def denoise(data: Any, rank: int | None = None) -> Any:
    """Keep the leading singular modes of each field in a `Field`, or of an array, with time as the rows.

    The weak form needs no denoising: it does better with the noise as it was measured.

    Args:
        data: A `Field`, or an array whose first axis is time. The result is of the same kind.
        rank: Modes to keep. `None` keeps those above the threshold of Gavish and Donoho (2014) for white
            noise of unknown level.
    """
    if isinstance(data, Field):
        cleaned = np.where(np.isnan(data.values), np.nan, [denoise(u, rank) for u in data.completed.values])
        return Field(dict(zip(data.names, cleaned, strict=True)), inputs=data.inputs, **data.grids)
    values = numbers(data, "data")
    if values.ndim < 2 or not np.isfinite(values).all():
        raise DataError("denoise needs a Field, or an array (time, ...) with two or more axes and no blanks.")
    matrix = values.reshape(len(values), -1)
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    if rank is not None and not (isinstance(rank, Integral) and 1 <= rank <= len(wide)):
        raise DataError(f"rank must be a whole number from 1 to {len(wide)} for these data, not {rank!r}.")
    squares, modes = np.linalg.eigh(wide @ wide.T)
    kept = modes[:, -(rank or _automatic_rank(np.sqrt(np.maximum(squares, 0)), len(wide) / wide.shape[1])) :]
    cleaned = kept @ (kept.T @ wide)
    return (cleaned.T if tall else cleaned).reshape(values.shape)


def _automatic_rank(singular_values: np.ndarray, aspect: float) -> int:
    factor = np.polyval([0.56, -0.95, 1.82, 1.43], aspect)
    return max(int((singular_values > factor * np.median(singular_values)).sum()), 1)
