"""Exact recovery of chaotic systems: python -m benchmarks.recovery.chaos

Lorenz follows the ODR-BINDy paper (arXiv:2507.23426): step 0.01, a quadratic library, and noise as a share of
the sd of all clean values. `--system rossler` and `--system vanderpol` take one cell each.
"""

import numpy as np
from scipy.stats import fisher_exact

import uqsindy as uq
from benchmarks.peers import pysindy_supports
from benchmarks.trials import arguments, scored_fit, show, solve, sweep
from uqsindy.library.basis import resolve

SYSTEMS = {
    "lorenz": (
        lambda x, y, z: [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z],
        ((-8, 8, 27), 0.01, 2),
        {"x": ["x", "y"], "y": ["x", "y", "x*z"], "z": ["z", "x*y"]},
    ),
    "rossler": (
        lambda x, y, z: [-y - z, x + 0.2 * y, 0.2 + z * (x - 5.7)],
        ((-6, 5, 0), 0.05, 2),
        {"x": ["y", "z"], "y": ["x", "y"], "z": ["1", "z", "x*z"]},
    ),
    "vanderpol": (
        lambda x, y: [y, 2 * (1 - x * x) * y - x],
        ((2, 0), 0.05, 3),
        {"x": ["y"], "y": ["x", "y", "x**2*y"]},
    ),
}
# ODR-BINDy's success rates over 64 trials, read off its Figure 4 to within 0.02. It is told the noise level.
ODR_BINDY = {(5, 0.1): 1.0, (5, 0.2): 0.79, (5, 0.3): 0.38, (5, 0.4): 0.17}
ODR_BINDY |= {(10, 0.1): 1.0, (10, 0.2): 1.0, (10, 0.3): 0.9, (10, 0.4): 0.71}


def problem(system, length, level, seed):
    rate, (start, step, degree), terms = SYSTEMS[system]
    t = step * np.arange(round(length / step))
    clean = solve(rate, start, t)
    data = uq.Data(clean + level * clean.std() * np.random.default_rng(seed).normal(size=clean.shape), t)
    return data, degree, {(equation, term) for equation, names in terms.items() for term in names}


def trial(system, length, level, seed, method):
    data, degree, truth = problem(system, length, level, seed)
    if method != "pysindy":
        return scored_fit(data, uq.Polynomial(degree), truth, method=method)[1]
    basis = resolve(uq.Polynomial(degree), data.names)
    powers = [{basis.powers[basis.names.index(term)] for e, term in truth if e == name} for name in data.names]
    return {name: powers in found for name, found in pysindy_supports(data, degree).items()}


def no_worse(cell):
    """The one-sided p-value for our rate being below ODR-BINDy's."""
    theirs = round(64 * cell["odr_bindy"])
    ours = round(cell["exact"] * cell["fits"])
    return fisher_exact([[ours, cell["fits"] - ours], [theirs, 64 - theirs]], alternative="less").pvalue


if __name__ == "__main__":
    given = arguments(
        __doc__,
        system="lorenz",
        method="gaussian",
        seeds=64,
        first=0,
        lengths="5,10",
        levels="0.1,0.2,0.3,0.4",
    )
    jobs = [
        {
            "system": given.system,
            "length": int(length),
            "level": float(level),
            "seed": seed,
            "method": given.method,
        }
        for length in given.lengths.split(",")
        for level in given.levels.split(",")
        for seed in range(given.first, given.first + given.seeds)
    ]
    table = sweep(f"{given.system}-{given.method}", trial, jobs, given.workers)
    cells = table.drop(columns="seed").groupby(["length", "level"]).mean(numeric_only=True).assign(fits=given.seeds)
    if given.method != "pysindy":
        if given.system == "lorenz":
            cells["odr_bindy"] = [ODR_BINDY[cell] for cell in cells.index]
            cells["p_worse"] = cells.apply(no_worse, axis=1)
        print(f"Failures: {1 - table['exact'].mean():.1%}")
        show(table[~table["exact"] | ~table["reliable"]].value_counts(["missing", "extra", "note"]).head(12))
    show(cells)
