"""Recovery under the errors of real instruments, with default settings: python -m benchmarks.real.instruments

Each system is measured at 240 times, with errors of 5% of each state's sd. A fit is exact if its most probable
model has just the true terms. Coverage is that of the true coefficients by their 90% intervals.
"""

import numpy as np
from scipy.signal import lfilter

import uqsindy as uq
from benchmarks.trials import arguments, scored_fit, show, solve, sweep, terms_of

ROWS, LEVEL = 240, 0.05

# The terms of each equation, the start and the length of the record.
SYSTEMS = {
    "predator_prey": ({"x": {"x": 1.0, "x*y": -0.5}, "y": {"y": -1.5, "x*y": 0.5}}, [5.0, 1.0], 24.0),
    "damped_spring": ({"x": {"y": 1.0}, "y": {"x": -2.0, "y": -0.2}}, [2.0, 0.0], 24.0),
    "anharmonic": ({"x": {"y": 1.0}, "y": {"x": -1.0, "y": -0.15, "x**2": 0.4}}, [-1.1, 0.0], 36.0),
}


def rate_of(terms):
    def rate(x, y):
        values = {"x": x, "y": y, "x*y": x * y, "x**2": x * x}
        return np.array([sum(size * values[term] for term, size in own.items()) for own in terms.values()])

    return rate


def autocorrelated(rng, shape, memory):
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.standard_normal((shape[0] + 200, shape[1])), axis=0)[
        200:
    ]


def disturbed(rate, start, t, q, rng, parts=20):
    """dx = f dt + q dW by Heun's method."""
    x, path, step = np.array(start), [np.array(start)], (t[1] - t[0]) / parts
    for kicks in q * np.sqrt(step) * rng.standard_normal((len(t) - 1, parts, len(start))):
        for kick in kicks:
            x = x + kick + step * (rate(*x) + rate(*x + kick + step * rate(*x))) / 2
        path.append(x)
    return np.array(path)


def measure(kind, rate, start, t, rng):
    clean = solve(rate, start, t)
    size, white = LEVEL * clean.std(axis=0), rng.standard_normal(clean.shape)
    match kind:
        case "white":
            return clean + size * white
        case "autocorrelated_0.5" | "autocorrelated_0.9":
            return clean + size * autocorrelated(rng, clean.shape, float(kind[-3:]))
        case "moving_average":
            return clean + size * lfilter(np.full(5, 5**-0.5), 1, rng.standard_normal((len(t) + 4, 2)), axis=0)[4:]
        case "rounded":
            return np.round(clean / (np.sqrt(12) * size) + 0.2 * white) * np.sqrt(12) * size
        case "drifting":
            return clean + size * (white + 2 * rng.standard_normal(clean.shape).cumsum(axis=0) / np.sqrt(len(t)))
        case "spikes":
            return clean + size * (white + 20 * rng.standard_normal(clean.shape) * (rng.random(clean.shape) < 0.03))
        case "jittered":
            jitter = np.clip(0.15 * rng.standard_normal(len(t)), -0.45, 0.45) * (t[1] - t[0])
            return solve(rate, start, t + jitter) + size * white
        case "process":
            return disturbed(rate, start, t, size, rng) + size * white
    raise ValueError(kind)


KINDS = "white,autocorrelated_0.5,autocorrelated_0.9,moving_average,rounded,drifting,spikes,jittered,process"


def trial(kind, system, seed, method):
    terms, start, length = SYSTEMS[system]
    t, truth = np.linspace(0, length, ROWS), {(name, term) for name, own in terms.items() for term in own}
    x = measure(kind, rate_of(terms), start, t, np.random.default_rng([seed, list(SYSTEMS).index(system)]))
    posterior, row = scored_fit(uq.Data(x, t, names=list(terms)), None, truth, method=method, seed=seed)
    table, errors = posterior.coefficients(0.9), posterior.error_models()["probability"]
    inside = [
        table.loc[pair, "lower_if_present"] <= terms[pair[0]][pair[1]] <= table.loc[pair, "upper_if_present"]
        for pair in truth
        if pair in table.index
    ]
    return row | {
        "good": row["exact"] and row["reliable"],
        "covered": sum(inside),
        "terms": len(truth),
        "sure_and_wrong": row["reliable"] and bool(terms_of(posterior.inclusion > 0.9) - truth),
        "errors": f"{errors.index[0]} {errors.iloc[0]:.2f}",
    }


def summary(table):
    totals = table.groupby("kind", sort=False).agg(
        fits=("good", "size"),
        exact_and_reliable=("good", "mean"),
        sure_and_wrong=("sure_and_wrong", "mean"),
        seconds=("seconds", "median"),
    )
    sums = table.groupby("kind", sort=False)[["covered", "terms"]].sum()
    return totals.assign(coverage=sums["covered"] / sums["terms"])


if __name__ == "__main__":
    given = arguments(__doc__, method="nuts", seeds=10, kinds=KINDS)
    jobs = [
        {"kind": kind, "system": system, "seed": seed, "method": given.method}
        for kind in given.kinds.split(",")
        for system in SYSTEMS
        for seed in range(given.seeds)
    ]
    show(summary(sweep("instruments", trial, jobs, given.workers)))
