"""Compare fits with different libraries, priors or noise models."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ..data.checks import check_seed
from ..data.runs import Data, with_runs
from ..errors import DataError, ModelError
from ..results.forecasts.scores import forecast_scores
from ..results.posterior import Posterior
from .fit import check_sampling, posterior_of


def compare(
    fits: Mapping[Hashable, Posterior] | Iterable[Posterior],
    *,
    held_out: Data | float | None = None,
    method: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank fits of the same data by their evidence, and by their forecasts of held-out measurements.

    Args:
        fits: Posteriors, by name or in a list.
        held_out: Measurements that the fits have not seen: later times of their runs, or new runs with new
            labels. Or a share such as 0.25: each model is fitted again without that last part of every run.
        method: For those refits; the default is each fit's own.
        seed: For the refits and the forecasts.

    Returns:
        A row for each fit, best first: by `log_score` if anything is held out, else by `log_evidence`.
        `probability` is the fit's share of the evidence. Over the held-out measurements, `log_score` is the
        mean log predictive density, `error` the median's rms error in sds of the fitted data, `coverage` the
        share inside the 90% band, and `failed` the share of draws that blew up.
    """
    check_seed(seed)
    named = _checked_fits(fits)
    rows = [
        {
            "log_evidence": posterior.idata.attrs["log_evidence"],
            "log_evidence_error": posterior.idata.attrs["log_evidence_error"],
            "terms": int(posterior.ranking.supports[0].sum()),
            "noise": posterior.model.noise,
            "process_noise": posterior.model.process_noise,
            "reliable": posterior.reliable,
        }
        for posterior in named.values()
    ]
    table = pd.DataFrame(rows, pd.Index(list(named), name="fit", tupleize_cols=False))
    if all(posterior.model.form == "trajectory" for posterior in named.values()):
        table.insert(0, "probability", softmax(table["log_evidence"].fillna(-np.inf)))
    elif held_out is None:
        raise ModelError(
            "A weak or strong form explains its own transform of the data, so its evidence cannot be set "
            "against another fit's. Compare forecasts instead, as in held_out=0.25."
        )
    else:
        table = table.drop(columns=["log_evidence", "log_evidence_error"])
    if held_out is None:
        return table.sort_values("log_evidence", ascending=False, kind="stable")
    scores = pd.DataFrame([_score(each, held_out, method, seed) for each in named.values()], table.index)
    table["reliable"] &= scores.pop("reliable")
    return scores.join(table).sort_values("log_score", ascending=False, kind="stable")


def _checked_fits(fits: Any) -> dict[Hashable, Posterior]:
    if not isinstance(fits, Iterable):
        raise ModelError('compare takes several fits, as in compare({"linear": first, "cubic": second}).')
    named = dict(fits) if isinstance(fits, Mapping) else dict(enumerate(fits))
    if not named:
        raise ModelError("There is nothing to compare. Give at least one fit.")
    first = next(iter(named))
    for name, posterior in named.items():
        if not isinstance(posterior, Posterior):
            raise ModelError(f"Fit {name!r} is a {type(posterior).__name__}. Give the results of fit().")
        if not isinstance(posterior.model.data, Data):
            raise ModelError(
                f"Fit {name!r} is of a field, and compare takes time series. Fit one library that holds the "
                "terms of both, and read its models()."
            )
        if not _same_measurements(posterior.model.data, named[first].model.data):
            raise DataError(f"Fits {first!r} and {name!r} are of different data. Fit both to the same data.")
    return named


def _same_measurements(one: Data, other: Data) -> bool:
    return len(one.runs) == len(other.runs) and all(
        np.array_equal(a.t, b.t) and np.array_equal(a.x, b.x, equal_nan=True)
        for a, b in zip(one.runs, other.runs, strict=True)
    )


def _score(posterior: Posterior, held_out: Any, method: str | None, seed: int) -> dict[str, Any]:
    if isinstance(held_out, Real) and 0 < float(held_out) < 1:
        early, held_out = _split(posterior.model.data, float(held_out))
        method = method or posterior.idata.attrs["method"]
        check_sampling(method, None, seed, 4, None)
        posterior = posterior_of(
            posterior.model.with_data(early, len(posterior.error_models()) > 1), True, [method], seed
        )
    if not isinstance(held_out, Data):
        raise DataError(f"held_out is {held_out!r}. Give Data, or a share between 0 and 1 such as 0.25.")
    return forecast_scores(posterior.parts, held_out, seed) | {"reliable": posterior.reliable}


def _split(data: Data, share: float) -> tuple[Data, Data]:
    """The data without, and with only, the last `share` of each run's times."""
    early, late = [], []
    for run in data.runs:
        times = np.unique(run.t)
        cut = times[min(max(round((1 - share) * len(times)), 2), len(times)) - 1]
        early.append(run.take(run.t <= cut))
        if cut < times[-1]:
            # The row at the cut is not scored. It carries the inputs across to the first row that is.
            late.append(run.take(run.t >= cut))
    if not late:
        raise DataError(f"held_out={share:g} leaves no time of any run out. Give a larger share.")
    return with_runs(data, early), with_runs(data, late)
