"""Forecasts of real records with default settings: python -m benchmarks.real.records DATA_FOLDER

The first 70% of each record's times are fitted, and the rest are forecast. Coverage is the share of held-out values
inside the 90% band for a measurement. The interval score is the band's width plus 20 times any miss, in training sds
of each state, as a ratio to that of a random walk from the last value.
"""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm

import uqsindy as uq
from benchmarks.trials import arguments, show, sweep

PROB, FITTED_SHARE = 0.9, 0.7


def split(folder, record):
    """The fitted and the held-out rows, with a column for each state."""
    rows = pd.read_csv(f"{folder}/records.csv").query("record == @record")
    table = rows.pivot_table("value", "time", "state", sort=False).sort_index()
    cut = int(FITTED_SHARE * len(table))
    return table.iloc[:cut], table.iloc[cut:]


def interval_score(lower, upper, early, late):
    miss = np.maximum(lower - late, 0) + np.maximum(late - upper, 0)
    return np.nanmean((upper - lower + 2 / (1 - PROB) * miss) / early.std(ddof=0))


def random_walk_band(early, late):
    last, variance = [], []
    for name in early:
        seen = early[name].dropna()
        last.append(seen.iloc[-1])
        variance.append(np.mean(np.diff(seen) ** 2 / np.diff(seen.index)) * (late.index - seen.index[-1]))
    reach = norm.ppf((1 + PROB) / 2) * np.sqrt(variance).T
    return last - reach, last + reach


def trial(folder, record, method):
    early, late = split(folder, record)
    began = time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", uq.ConvergenceWarning)
        posterior = uq.fit(uq.Data(early.values, early.index, names=list(early)), method=method, progress=False)
    seconds = time.process_time() - began
    band = posterior.predict(late.index.values).band(PROB, noise=True).sel(state=list(early)).values
    inside = (band[0] <= late) & (late <= band[1])
    errors = posterior.error_models()["probability"]
    return {
        "reliable": posterior.reliable,
        "coverage": inside.values.sum() / late.count().sum(),
        "score": interval_score(*band, early, late) / interval_score(*random_walk_band(early, late), early, late),
        "seconds": seconds,
        "errors": f"{errors.index[0]} {errors.iloc[0]:.2f}",
        "note": "" if posterior.reliable else posterior.notes[0][:50],
    }


def summary(table):
    reliable = table[table["reliable"]]
    return (
        f"{len(reliable)} of {len(table)} are reliable. Their bands hold {reliable['coverage'].mean():.0%} on average, "
        f"and {(reliable['coverage'] <= 0.5).sum()} hold half or less. Over all records the median score is "
        f"{table['score'].median():.2f}, and {(table['score'] > 2).sum()} are above 2."
    )


if __name__ == "__main__":
    given = arguments(__doc__, folder=True, method="nuts", records="")
    every = pd.read_csv(given.folder / "records.csv")["record"].unique()
    records = given.records.split(",") if given.records else every
    jobs = [{"folder": given.folder, "record": record, "method": given.method} for record in records]
    table = sweep("records", trial, jobs, given.workers)
    show(table.drop(columns=["folder", "method"]))
    print(summary(table))
