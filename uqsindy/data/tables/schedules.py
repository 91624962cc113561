"""Doses in a table: in the rows at which they were given, or one amount for each run at stated times."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError
from ..doses import are_pairs
from .cells import refuse


def amount_headers(doses: Any) -> list[str]:
    """The columns of amounts that `doses` names."""
    plans: Iterable[Any] = doses.values() if isinstance(doses, Mapping) else [] if doses is None else [None]
    if not all(isinstance(plan, str) or are_pairs(plan) for plan in plans):
        raise DataError(
            'doses must map each state to a column of amounts, as in doses={"gut": "amt"}, or to a list of '
            '(time, amount), as in doses={"gut": [(0, 100), (12, 50)]}.'
        )
    amounts = [amount for plan in plans for amount in ([plan] if isinstance(plan, str) else [a for _, a in plan])]
    return [amount for amount in amounts if isinstance(amount, str)]


def schedules(
    plan: str | Sequence[tuple[Any, Any]], amounts: pd.DataFrame, runs: np.ndarray, t: np.ndarray
) -> dict[str, list]:
    """Each run's (time, amount) for one state."""
    by_run: dict[str, list] = {label: [] for label in runs}
    if isinstance(plan, str):
        for row in _dose_rows(amounts[plan].fillna(0), runs, t):
            by_run[runs[row]].append((t[row], amounts[plan].iloc[row]))
        return by_run
    for time, amount in plan:
        own = _amount_by_run(amounts[amount], runs) if isinstance(amount, str) else dict.fromkeys(by_run, amount)
        for label, pairs in by_run.items():
            pairs.append((time, own[label]))
    return by_run


def _dose_rows(amount: pd.Series, runs: np.ndarray, t: np.ndarray) -> np.ndarray:
    given = amount.to_numpy() != 0
    if not given.any():
        raise DataError(f"Column {amount.name!r} holds no dose. Fill in the amounts, or leave out doses=.")
    if (amount.groupby(runs).nunique() == 1).all():
        reason = (
            "as in every row of its run, so it may be the size of one dose. If so, say when that was given, as in "
            f"doses={{'gut': [(0, {amount.name!r})]}}. If every row is a dose, leave the last one's amount blank."
        )
        refuse(given, amount, reason)
    repeated = pd.DataFrame({"run": runs, "t": t, "amount": amount.to_numpy()}).duplicated()
    reason = "for the second time at that time. Write each dose once, and the total of any that coincide."
    refuse(given & repeated, amount, reason)
    return np.flatnonzero(given)


def _amount_by_run(amount: pd.Series, runs: np.ndarray) -> dict[str, float]:
    first = amount.groupby(runs).transform("first").to_numpy()
    reason = "but a dose at a stated time needs one amount in each run. Correct it, or name only the column in doses=."
    refuse(np.isnan(first) | (amount.notna() & (amount != first)), amount, reason)
    return dict(zip(runs, first, strict=True))
