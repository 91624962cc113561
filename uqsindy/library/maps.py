"""The clock of a map: how long a step lasts, and the times that it reaches."""

from collections.abc import Sequence

import numpy as np

from ..data.checks import check_whole
from ..data.runs import Data
from ..errors import DataError, ModelError

MOST_LAGS = 12
# A time may miss its step by this share of one. Months do, by up to a tenth.
SLACK = 0.15
MOST_STEPS = 2_000_000
# With more steps than this for each row, the shortest spacing is an accident and not the map's step.
_MOST_STEPS_PER_ROW = 20


def map_step(data: object, discrete: bool, lags: int, time_order: int) -> float:
    """The time from one step of a map to the next, which is the rows' shortest spacing; 0 if it is not `discrete`."""
    if not isinstance(discrete, bool | np.bool_):
        raise ModelError(f"discrete must be True or False, not {discrete!r}.")
    check_whole(lags, 1, MOST_LAGS, "lags", ModelError)
    if not discrete:
        if lags != 1:
            raise ModelError("lags are the earlier steps of a map. Pass discrete=True too, or use time_order=2.")
        return 0.0
    if not isinstance(data, Data):
        raise ModelError("discrete=True needs time series, as Data(x, t). A field takes differential equations only.")
    if time_order != 1:
        raise ModelError("A map has no time derivatives. Use lags=2 in place of time_order=2.")
    return _common_step([run.t for run in data.runs])


def _common_step(times: Sequence[np.ndarray]) -> float:
    gaps = np.concatenate([np.diff(np.unique(t)) for t in times])
    if not len(gaps):
        raise DataError("A map needs rows at two or more times in a run.")
    counts = np.rint(gaps / gaps[gaps < 1.5 * gaps.min()].mean())
    step = float(gaps.sum() / counts.sum())
    worst = int(np.abs(gaps / step - counts).argmax())
    if abs(gaps[worst] / step - counts[worst]) > SLACK or counts.mean() > _MOST_STEPS_PER_ROW:
        raise DataError(
            f"A map needs rows that are whole steps apart, but the spacings run from {gaps.min():g} to "
            f"{gaps.max():g} and include {gaps[worst]:g}. If each row is one step, give t=range(len(x)). "
            "Otherwise leave discrete out."
        )
    return step


def step_numbers(t: np.ndarray, step: float) -> np.ndarray:
    """How many steps each of some sorted times lies after the first."""
    gaps = np.diff(t) / step
    if (off := np.abs(gaps - np.rint(gaps)) > SLACK).any():
        raise DataError(
            f"This map moves in steps of {step:g} from time {t[0]:g}, and so never reaches {t[1:][off][0]:g}. "
            f"Give times that are whole steps apart, such as {t[0]:g} + {step:g} * np.arange(50)."
        )
    if gaps.sum() > MOST_STEPS:
        raise DataError(f"These times span {gaps.sum():,.0f} steps, and the limit is {MOST_STEPS:,}. Ask for fewer.")
    return np.append(0, np.cumsum(np.rint(gaps))).astype(int)


def every_step(t: np.ndarray, step: float) -> np.ndarray:
    """The time of each step from the first of `t` to the last. Those in `t` stay as they are."""
    t = np.unique(t)
    numbers, first = np.unique(step_numbers(t, step), return_index=True)
    return np.interp(np.arange(numbers[-1] + 1), numbers, t[first])
