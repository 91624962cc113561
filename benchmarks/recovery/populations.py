"""Discovery across runs whose coefficients differ: python -m benchmarks.recovery.populations

Six runs of 40 rows at 3% noise. Each run's coefficients are normal about the population's.
"""

import numpy as np

import uqsindy as uq
from benchmarks.trials import arguments, scored_fit, show, solve, sweep

# The rate as a function of the coefficients, the coefficients, a typical start, and the length of a run.
SYSTEMS = {
    "logistic": (lambda c, x: [c[0] * x + c[1] * x * x], {("x", "x"): 1, ("x", "x**2"): -0.5}, [0.1], 8),
    "oscillator": (
        lambda c, x, y: [c[0] * y, c[1] * x + c[2] * y],
        {("x", "y"): 1, ("y", "x"): -2, ("y", "y"): -0.3},
        [1, 0.5],
        10,
    ),
    "predation": (
        lambda c, x, y: [c[0] * x + c[1] * x * y, c[2] * y + c[3] * x * y],
        {("x", "x"): 1, ("x", "x*y"): -0.1, ("y", "y"): -1.5, ("y", "x*y"): 0.075},
        [10, 5],
        10,
    ),
    "chain": (
        lambda c, x, y: [c[0] * x, c[1] * x + c[2] * y],
        {("x", "x"): -0.8, ("y", "x"): 0.6, ("y", "y"): -0.25},
        [2, 0.3],
        10,
    ),
}


def population(system, spread, seed, runs=6, rows=40):
    (rate, truth, start, length), rng = SYSTEMS[system], np.random.default_rng(seed)
    t, coefficients = np.linspace(0, length, rows), list(truth.values()) * rng.normal(1, spread, (runs, len(truth)))
    clean = np.array(
        [solve(lambda *x, c=c: rate(c, *x), start * rng.lognormal(0, 0.3, len(start)), t) for c in coefficients]
    )
    return uq.Data(list(clean + 0.03 * clean.std(axis=(0, 1)) * rng.standard_normal(clean.shape)), [t] * runs)


def trial(system, spread, seed, method):
    truth = SYSTEMS[system][1]
    posterior, scores = scored_fit(population(system, spread, seed), uq.Polynomial(2), set(truth), method=method)
    terms, sds = posterior.coefficients(), posterior.variation().reindex([f"{e}': {term}" for e, term in truth])
    values, true = terms.loc[list(truth)], np.array(list(truth.values()))
    return scores | {
        "good": scores["exact"] and scores["reliable"],
        "differ": bool(posterior.model.choices.varying),
        "values_covered": np.mean((values["lower_if_present"] < true) & (true < values["upper_if_present"])),
        "spreads_covered": np.mean((sds["lower"] < spread * abs(true)) & (spread * abs(true) < sds["upper"])),
    }


if __name__ == "__main__":
    given = arguments(__doc__, draws=5, method="nuts")
    jobs = [
        {"system": system, "spread": spread, "seed": seed, "method": given.method}
        for system in SYSTEMS
        for spread in (0, 0.05, 0.3)
        for seed in range(given.draws)
    ]
    table = sweep("populations", trial, jobs, given.workers)
    show(table.groupby("spread")[["exact", "good", "differ", "values_covered", "spreads_covered", "seconds"]].mean())
    show(table.loc[~table["good"], ["system", "spread", "seed", "missing", "extra", "note"]])
