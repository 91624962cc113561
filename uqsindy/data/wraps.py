"""Angles that were wrapped into one turn, and not declared."""

import numpy as np

from ..errors import DataError
from .runs import Data

# As shares of a turn: how far noise may carry a value beyond the turn's ends, and how much the steps of a smooth
# record may change from one to the next. White noise on a circle has 0.4.
_OVERSHOOT, _SMOOTH = 0.1, 0.12
# A step of little over half a turn is as likely a quick swing one way as a wrap the other.
_CLEAR_CROSSING = 2 / 3


def refuse_wrapped_angles(data: Data) -> None:
    """Refuse a state that jumps by whole turns. No equation follows that, and a search for one takes minutes."""
    dosed = {name for run in data.runs for name in run.doses}
    for column, name in enumerate(data.names):
        if name in data.angles or name in dosed:
            continue
        series = [values[~np.isnan(values)] for values in (run.x[:, column] for run in data.runs)]
        if count := _wraps(series, 2 * np.pi):
            raise DataError(
                f"{name!r} jumps by 2π ({count}) and is smooth otherwise, so it is an angle that was wrapped. "
                f"Declare it with Data(..., angles=[{name!r}]), or unwrap it with np.unwrap."
            )
        if count := _wraps(series, 360.0):
            raise DataError(
                f"{name!r} jumps by 360 ({count}) and is smooth otherwise, so it is an angle in degrees that was "
                f"wrapped. Convert it with np.radians, and declare it with Data(..., angles=[{name!r}])."
            )


def _wraps(series: list[np.ndarray], turn: float) -> str:
    """How often the series cross the end of a turn, in words; empty unless that explains all their jumps."""
    low, high = (extreme(np.concatenate(series)) / turn for extreme in (np.min, np.max))
    if high - low < 0.5 or not any(start - _OVERSHOOT < low and high < start + 1 + _OVERSHOOT for start in (-0.5, 0)):
        return ""
    steps = [np.diff(values) / turn for values in series]
    bends = np.concatenate([np.abs(np.diff(each - each.round())) for each in steps])
    jumps = np.concatenate([(np.abs(each[1:]) > 0.5) | (np.abs(each[:-1]) > 0.5) for each in steps])
    if not jumps.any() or jumps.all() or np.sqrt(np.mean(bends**2)) > _SMOOTH:
        return ""
    # A quick swing across the range is no wrap: unwrapped, it leaves a kink that the rest of the record lacks.
    if np.median(bends[jumps]) > 3 * np.quantile(bends[~jumps], 0.9) + 1e-3 or bends[jumps].max() > 3 * _SMOOTH:
        return ""
    crossings = np.concatenate([np.abs(each[np.abs(each) > 0.5]) for each in steps])
    if crossings.max() < _CLEAR_CROSSING:
        return ""
    return "once" if len(crossings) == 1 else f"{len(crossings)} times"
