"""Time and memory as problems grow: python -m benchmarks.speed.scaling

Each fit runs in a new process, so its CPU time includes imports and compilation.
"""

import resource
import time

import numpy as np
import pandas as pd

import uqsindy as uq
from benchmarks.trials import arguments, scored_fit, show, solve, sweep


def noisy(clean, level, rng):
    return clean + level * clean.std(axis=0) * rng.standard_normal(clean.shape)


def points(count, rng):
    t = 0.01 * np.arange(count)
    data = uq.Data(noisy(solve(lambda x, y: [y, (1 - x * x) * y - x], (2, 0), t), 0.05, rng), t)
    return data, 3, {("x", "y"), ("y", "x"), ("y", "y"), ("y", "x**2*y")}


def runs(count, rng):
    t = np.linspace(0, 8, 30)
    clean = [
        solve(lambda x, y: [x - 0.5 * x * y, 0.4 * x * y - 1.2 * y], rng.uniform(1, 4, 2), t) for _ in range(count)
    ]
    data = uq.Data([x + rng.normal(0, 0.05, x.shape) for x in clean], [t] * count)
    return data, 2, {("x", "x"), ("x", "x*y"), ("y", "y"), ("y", "x*y")}


def lorenz96(count, rng):
    t = 0.01 * np.arange(count)
    clean = solve(lambda *x: (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - np.array(x) + 8, rng.normal(2, 3, 8), t)

    def product(i, j):
        return "x{}*x{}".format(*sorted((i % 8, j % 8)))

    truth = {(f"x{i}", term) for i in range(8) for term in ("1", f"x{i}", product(i + 1, i - 1), product(i - 2, i - 1))}
    return uq.Data(noisy(clean, 0.02, rng), t), 2, truth


def chain(states, rng):
    """Ten runs of compartments in a row, each of which passes 90% of what it loses to the next."""
    t, rates = np.linspace(0, 6, 40), rng.uniform(0.5, 1.5, states)
    matrix = np.diag(-rates) + np.diag(0.9 * rates[:-1], -1)
    clean = [solve(lambda *x: matrix @ x, start, t) for start in rng.uniform(0, 2, (10, states))]
    data = uq.Data([x + rng.normal(0, 0.01, x.shape) for x in clean], [t] * 10)
    return data, 1, {(f"x{i}", f"x{j}") for i, j in np.argwhere(matrix)}


def trial(problem, size, method):
    data, degree, truth = globals()[problem](size, np.random.default_rng(0))
    score = scored_fit(data, uq.Polynomial(degree), truth, method=method)[1]
    return score | {"cpu": time.process_time(), "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


if __name__ == "__main__":
    given = arguments(
        __doc__, method="nuts", cases="runs:20,runs:200,points:10000,points:100000,lorenz96:1000,chain:20"
    )
    tables = []
    for problem, size in (case.split(":") for case in given.cases.split(",")):
        job = {"problem": problem, "size": int(size), "method": given.method}
        tables.append(sweep(f"growth-{problem}-{size}", trial, [job], 1))
        show(pd.concat(tables)[["problem", "size", "exact", "reliable", "process_noise", "cpu", "megabytes"]])
