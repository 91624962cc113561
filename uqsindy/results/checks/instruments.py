"""Faults of the instrument that the data did not declare: saturation, and error bars of the wrong size."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtr, chdtrc

from ...model.scales import rms
from .finding import SIGNIFICANCE, Finding
from .record import FitRecord

_FEWEST_TIES = 4
# Fewer saturated readings than this share bend the coefficients, but seldom change the terms.
_HARMFUL_SHARE = 0.03
# Error bars that are off by less than this factor are as good as such statements get.
_BAR_FACTOR = 1.5


def saturation(fit: FitRecord) -> Iterator[Finding]:
    """Readings that repeat a column's extreme exactly, where its noise would have scattered them."""
    grid = fit.model.grid
    for column, name in enumerate(fit.model.data.names):
        seen = fit.data.measured[:, column] & (grid.censored[:, column] == 0)
        # A run's first reading is often a setting, and a run that never changes lacks this state.
        seen &= ~grid.opens
        for run in grid.runs:
            seen[run] &= len(np.unique(grid.readings[run, column][seen[run]])) > 1
        values = grid.readings[seen, column]
        levels, counts = np.unique(values, return_counts=True)
        if len(levels) < 2 * _FEWEST_TIES:
            continue
        noise = fit.sd[seen, column] / fit.data.noise.link_slope(values)
        for end, inner, word in ((0, slice(1, 4), "lowest"), (-1, slice(-4, -1), "highest")):
            limit, tied = levels[end], values == levels[end]
            if counts[end] < max(_FEWEST_TIES, 3 * counts[inner].mean()) or (limit == 0 and not (levels % 1).any()):
                continue
            quantum = np.diff(levels).min()
            if np.median(noise[tied]) < max(quantum, 1e-3 * values.std()):
                continue  # Rounding, or the absence of noise, explains the repeats.
            limits = (float(limit), None) if end == 0 else (None, float(limit))
            yield Finding(
                f"{name} saturates: {tied.mean():.0%} of its readings are exactly {limit:g}, its {word} value, and the "
                f"fit took them as true. Declare the sensor's limit with Data(..., limits={{{name!r}: {limits}}}).",
                bool(limit != 0 and tied.mean() > _HARMFUL_SHARE),
            )


def error_bars(fit: FitRecord) -> Iterator[Finding]:
    """Compare the stated bars with the scatter from row to row, which no smooth misfit can explain."""
    grid = fit.model.grid
    for column, name in enumerate(fit.model.data.names):
        bars = fit.data.readings.errors[:, column]
        stated = (bars > 0) & np.isfinite(fit.residuals[:, column]) & (grid.censored[:, column] == 0)
        if (count := int(stated.sum())) < 2 * _FEWEST_TIES:
            continue
        misses = (fit.residuals[:, column] * fit.sd[:, column])[stated] / bars[stated]
        size, scatter = float(rms(misses)), _white_part(fit, column, misses, stated)
        if scatter > _BAR_FACTOR and chdtrc(count / 2, count / 2 * scatter**2) < SIGNIFICANCE:
            yield Finding(
                f"The error bars of {name} are too small: its readings scatter from row to row by about "
                f"{float(f'{scatter:.2g}'):g} times as much, so false terms may have been added to follow the noise. "
                "Check that they are standard deviations in the data's units, or leave errors= out to infer the noise.",
                True,
            )
        # The fit itself takes up some of the noise.
        elif size < 1 / _BAR_FACTOR and chdtr(count - fit.freedom, count * size**2) < SIGNIFICANCE:
            yield Finding(
                f"The error bars of {name} are too large: its residuals are {size:.2g} times as big, so intervals are "
                "too wide and weak terms may be missed. Leave errors= out to infer the noise."
            )


def _white_part(fit: FitRecord, column: int, misses: np.ndarray, stated: np.ndarray) -> float:
    """The size of the independent measurement noise among the misses, in error bars."""
    if not (fit.model.process_noise or fit.model.choices.correlated):
        return float(rms(np.diff(misses, 2)) / np.sqrt(6))
    # A reading's noise spoils the step to it, and the step from it the other way. Process noise spoils only one.
    readings = fit.data.readings
    unfollowed = (readings.linked - fit.data.loc(np, fit.states, fit.inner))[stated, column]
    steps = misses[1:] - (unfollowed / readings.errors[stated, column])[:-1]
    products = steps[1:] * steps[:-1]
    return float(np.sqrt(-products.mean())) if products.mean() < -3 * products.std() / np.sqrt(len(products)) else 0.0
