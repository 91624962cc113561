"""Three maps from 400 noisy steps on their attractors, with a cubic library, beside PySINDy's discrete fit.

    python -m benchmarks.recovery.maps

PySINDy is scored at the threshold and ridge that do best for each map, and at the best for each record.
"""

import numpy as np
import pandas as pd
import pysindy

import uqsindy as uq
from benchmarks.trials import arguments, scored_fit, show, sweep, terms_of

STEPS, TRANSIENT = 400, 500
SETTINGS = [(threshold, ridge) for threshold in np.geomspace(0.003, 3, 31) for ridge in (0, 0.05)]
# The rule, how many of its states are measured, the lags, and the true terms.
MAPS = {
    "logistic": (lambda x, _: (3.8 * x * (1 - x), 0), 1, 1, {("x", "x"), ("x", "x**2")}),
    "henon": (lambda x, y: (1 - 1.4 * x**2 + y, 0.3 * x), 2, 1, {("x", "1"), ("x", "y"), ("x", "x**2"), ("y", "x")}),
    "delayed logistic": (lambda x, before: (2.1 * x * (1 - before), x), 1, 2, {("x", "x"), ("x", "x*x_lag1")}),
}


def record(name, seed, level):
    (rule, width, *_), rng = MAPS[name], np.random.default_rng(seed)
    states = [rng.uniform(0.1, 0.3, 2)]
    for _ in range(TRANSIENT + STEPS):
        states.append(rule(*states[-1]))
    x = np.array(states)[-STEPS:, :width]
    return x + level * x.std(axis=0) * rng.standard_normal(x.shape)


def peer_successes(y, lags, truth, names):
    """At each setting. PySINDy has no lags, so the earlier state is a control input."""
    options = {"u": y[:-1]} if lags == 2 else {}
    successes = []
    for threshold, ridge in SETTINGS:
        model = pysindy.DiscreteSINDy(pysindy.STLSQ(threshold, alpha=ridge), pysindy.PolynomialLibrary(3))
        model.fit(y[lags - 1 :], t=1, **options)
        table = pd.DataFrame(model.coefficients().T, names, list("xy")[: y.shape[1]])
        successes.append(terms_of(table) == truth)
    return successes


def trial(name, seed, level, method):
    y, (*_, lags, truth) = record(name, seed, level), MAPS[name]
    data, options = uq.Data(y, np.arange(STEPS)), {"discrete": True, "lags": lags}
    table = uq.sindy(data, uq.Polynomial(3), **options).coefficients
    score = scored_fit(data, uq.Polynomial(3), truth, method=method, seed=seed, **options)[1]
    peer = peer_successes(y, lags, truth, table.index)
    return {"sindy": terms_of(table) == truth, "pysindy, best for each": any(peer), "peer": peer} | score


if __name__ == "__main__":
    args = arguments(__doc__, seeds=10, level=0.05, method="nuts")
    settings = {"level": args.level, "method": args.method}
    jobs = [{"name": name, "seed": seed} | settings for name in MAPS for seed in range(args.seeds)]
    by_map = sweep("maps", trial, jobs, args.workers).groupby("name", sort=False)
    counts = by_map[["exact", "reliable", "sindy", "pysindy, best for each"]].sum()
    counts["pysindy, best for all"] = by_map["peer"].apply(lambda peers: np.sum(list(peers), axis=0).max())
    print(f"Of {args.seeds} records:")
    show(counts.assign(seconds=by_map["seconds"].median()))
