"""CPU time of deterministic fits beside PySINDy's equivalents: python -m benchmarks.speed.sindy DATA_FOLDER

Both sides start from arrays and end with a fitted model. PySINDy is given one threshold and does not search.
"""

import argparse
import time
import warnings

import numpy as np
import pysindy as ps
from scipy.integrate import solve_ivp

import uqsindy as uq
from benchmarks.fields.cases import load
from benchmarks.fields.others import skewed_diffusion, two_modes

PLAIN = {"form": "strong", "derivative": uq.FiniteDifference(), "solver": uq.STLS(0.05, normalise=False)}
OURS = {"differences": PLAIN, "smoothed": {"form": "strong"}, "weak": {}}


def lorenz(_, x):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


def lorenz96(_, x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


def series(velocity, start, count, step, runs=1):
    t = step * np.arange(count * runs)
    x = solve_ivp(velocity, (0, t[-1]), start, "DOP853", t, rtol=1e-7).y.T
    x += 0.01 * x.std(axis=0) * np.random.default_rng(0).standard_normal(x.shape)
    return np.split(x, runs), t[:count]


def series_fits(x, t, kind):
    def theirs():
        library = ps.PolynomialLibrary(2, include_bias=kind != "weak")
        if kind == "weak":
            library = ps.WeakPDELibrary(library, spatiotemporal_grid=t, include_bias=True)
        derivative = ps.SmoothedFiniteDifference() if kind == "smoothed" else None
        ps.SINDy(ps.STLSQ(0.05), library, derivative).fit(x, t=[t] * len(x))

    return lambda: uq.sindy(uq.Data(x, [t] * len(x)), uq.Polynomial(2), **OURS[kind]), theirs


def field_fits(case, kind):
    field, degree, order = case.noisy(0.01, 0), case.library.degree, case.library.order
    values, space = np.moveaxis(field.values, (0, 1), (-1, -2)).copy(), list(field.grids.values())[1:]

    def theirs():
        powers = ps.PolynomialLibrary(degree, include_bias=False)
        if kind == "weak":
            grid = np.stack(np.meshgrid(*space, field.t, indexing="ij"), axis=-1)
            library = ps.WeakPDELibrary(
                powers, order, grid, True, H_xt=[np.ptp(g) / 10 for g in (*space, field.t)], K=500
            )
        else:
            grid = np.stack(np.meshgrid(*space, indexing="ij"), axis=-1)
            method = ps.SmoothedFiniteDifference if kind == "smoothed" else ps.FiniteDifference
            library = ps.PDELibrary(powers, order, grid, include_bias=True, differentiation_method=method)
        derivative = ps.SmoothedFiniteDifference(axis=-2) if kind == "smoothed" else None
        ps.SINDy(ps.STLSQ(0.05), library, derivative).fit(values, t=field.t)

    def ours():
        uq.sindy(
            uq.Field(dict(zip(field.names, field.values, strict=True)), **field.grids),
            case.library,
            **OURS[kind],
        )

    return ours, theirs


def seconds(fit):
    """The least CPU time of some calls: at least two, and as many as fit in half a second."""
    times = []
    while len(times) < 2 or sum(times) < 0.5:
        started = time.process_time()
        fit()
        times.append(time.process_time() - started)
    return min(times)


def inputs(folder):
    yield (
        "Oscillator, 100 x 2",
        series_fits,
        series(lambda _, x: [x[1], -x[0] - 0.2 * x[1]], [1, 0], 100, 0.1),
    )
    yield "Lorenz, 1000 x 3", series_fits, series(lorenz, [-8, 8, 27], 1000, 0.01)
    yield "Lorenz, 100,000 x 3", series_fits, series(lorenz, [-8, 8, 27], 100_000, 0.002)
    yield "Lorenz, 50 runs of 200", series_fits, series(lorenz, [-8, 8, 27], 200, 0.01, runs=50)
    yield "Lorenz-96, 5000 x 8", series_fits, series(lorenz96, np.arange(8.0), 5000, 0.01)
    yield "Heat, 50 x 64", field_fits, [two_modes()]
    yield "Burgers, 101 x 256", field_fits, [load("burgers", folder)]
    yield "Kuramoto-Sivashinsky, 251 x 1024", field_fits, [load("kuramoto_sivashinsky", folder)]
    yield "Diffusion, 30 x 48 x 40", field_fits, [skewed_diffusion()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    warnings.simplefilter("ignore")
    print("| Input | " + " | ".join(f"{kind}: ms, PySINDy's ms" for kind in OURS) + " |\n|---|---|---|---|")
    for name, fits, arguments in inputs(parser.parse_args().folder):
        pairs = [[1e3 * seconds(fit) for fit in fits(*arguments, kind)] for kind in OURS]
        print(
            f"| {name} | " + " | ".join(f"{a:.1f}, {b:.1f} ({b / a:.1f}x)" for a, b in pairs) + " |",
            flush=True,
        )
