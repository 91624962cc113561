"""Separate answers within one set of terms: groups of draws with next to nothing between them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from .tables import scalars

# A mode holds at least this share of the draws, and this many distinct ones.
_LEAST_SHARE, _LEAST_DISTINCT = 0.03, 10
# Between two modes lies a gap that holds this share of the draws and is this many times their summed sds wide.
_STRAYS, _GAP = 0.01, 1.5


class Modes(NamedTuple):
    """The rows of each mode among some draws, the most probable first, and a table of their differences."""

    rows: list[np.ndarray]
    table: pd.DataFrame

    @classmethod
    def among(cls, sample: xr.Dataset, chosen: np.ndarray) -> "Modes":
        draws = _quantities(sample)[chosen]
        modes, telling = find_modes(draws)
        rows = [{"probability": len(mode) / len(draws), **draws[telling].iloc[mode].median()} for mode in modes]
        return cls(modes, pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="mode")))


def _quantities(sample: xr.Dataset) -> pd.DataFrame:
    """The pooled draws of the named unknowns, then of the coefficients and the starts."""
    labels = {"shared_coefficient": "{}", "parameters": "{}", "xi": "{1}': {0}", "x0": "start of {1} in run {0}"}
    if sample.sizes.get("run") == 1:
        labels["x0"] = "start of {1}"
    return pd.DataFrame(
        {
            label.format(*names): values.ravel()
            for variable, label in labels.items()
            for names, values in scalars(sample, variable)
            if np.ptp(values) > 0
        },
        pd.RangeIndex(sample.sizes["chain"] * sample.sizes["draw"]),
    )


def find_modes(draws: pd.DataFrame) -> tuple[list[np.ndarray], list[str]]:
    """The rows of each mode, the most probable first, and the columns that tell modes apart."""
    waiting, modes = [np.arange(len(draws))], []
    telling: set[str] = set()
    least = max(_LEAST_SHARE * len(draws), _LEAST_DISTINCT)
    while waiting:
        rows = waiting.pop()
        sides = {name: side for name in draws if (side := _upper_side(draws[name].values[rows], least)) is not None}
        if sides:
            upper = next(iter(sides.values()))
            waiting, telling = [*waiting, rows[upper], rows[~upper]], telling | set(sides)
        else:
            modes.append(rows)
    return sorted(modes, key=lambda rows: -len(rows)), [name for name in draws if name in telling]


def _upper_side(values: np.ndarray, least: float) -> np.ndarray | None:
    """True for the values above a gap, if there is one as they are or on the log scale."""
    strays, edge = int(np.ceil(_STRAYS * len(values) / 2)), int(least)
    if len(values) <= 2 * edge or not np.ptp(values):
        return None
    one_sign = (values > 0).all() or (values < 0).all()
    for scale in (values, np.log(np.abs(values))) if one_sign else (values,):
        ordered, cuts = np.sort(scale), np.arange(edge, len(values) - edge)
        gaps = ordered[cuts + strays - 1] - ordered[cuts - strays]
        near = slice(cuts[gaps.argmax()] - strays, cuts[gaps.argmax()] + strays)
        parts = np.split(ordered, [near.start + 1 + np.diff(ordered[near]).argmax()])
        spread = sum(np.ptp(np.quantile(part, [0.16, 0.84])) / 2 for part in parts)
        if gaps.max() > _GAP * spread and min(len(np.unique(part)) for part in parts) >= _LEAST_DISTINCT:
            return scale >= parts[1][0]
    return None


def mode_notes(table: pd.DataFrame) -> list[str]:
    """What to say of several modes."""
    if len(table) == 1:
        return []
    names = table.columns[1:]
    shown = ([name for name in names if name.isidentifier()] or list(names))[:3]
    answers = [
        f"{', '.join(f'{name} = {row[name]:.3g}' for name in shown)} (probability {row['probability']:.2f})"
        for _, row in table.iterrows()
    ]
    return [
        f"There are {'two' if len(table) == 2 else len(table)} separate answers (modes) with the same terms: "
        f"{'; or '.join(answers)}. The equations show the first, and intervals and forecasts span all. See modes(), "
        "and rule one out with a prior or a sign in known=, or by measuring another state."
    ]
