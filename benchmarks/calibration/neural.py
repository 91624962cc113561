"""The neural variant on systems whose library lacks a term, and on systems whose library lacks nothing.

    python -m benchmarks.calibration.neural [--seeds 3] [case ...]

Coverage is the share of visited states at which the 90% band of library plus g holds the true rate, in the
equations that lack a term. Forecast error is the rms error of the median from a new start, in state sds.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import odeint

import uqsindy as uq
from benchmarks.trials import count_compilation


class Case(NamedTuple):
    rate: Callable
    names: list
    starts: list
    new_start: list
    t: np.ndarray
    degree: int
    missing: list
    noise: float = 0.03
    blanks: float = 0.0
    measured: int | None = None
    kicks: float = 0.0


def pendulum(x):
    return np.array([x[1], -4 * np.sin(x[0]) - 0.15 * x[1]])


def predation(x):
    return np.array([x[0] - 0.1 * x[0] * x[1], -1.5 * x[1] + 0.075 * x[0] * x[1]])


def van_der_pol(x):
    return np.array([x[1], -x[0] + 1.5 * (1 - x[0] ** 2) * x[1]])


def enzyme(x):
    """Michaelis-Menten kinetics, in moles and seconds."""
    flux = 2e-9 * x[0] / (1e-6 + x[0])
    return np.array([-flux, flux - 4e-4 * x[1]])


def roessler(x):
    return np.array([-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 3)])


def spring(x):
    return np.array([x[1], -4 * x[0] - 0.3 * x[1]])


SWING, XY = np.linspace(0, 20, 201), ["x", "y"]
CASES = {
    "pendulum": Case(pendulum, ["x", "v"], [[2.7, 0]], [-1.9, 0], SWING, 1, ["v"]),
    "pendulum-angle": Case(
        pendulum, ["x"], [[2.7, 0], [-2.9, 0]], [2.2, 0], SWING[:121], 1, ["x_t"], blanks=0.15, measured=1
    ),
    "van-der-pol": Case(van_der_pol, XY, [[0.2, 0], [-2.5, 1]], [1, 0], SWING[:121], 1, ["y"]),
    "enzyme": Case(
        enzyme, XY, [[5e-6, 0], [8e-6, 1e-6], [2e-6, 3e-6]], [6e-6, 0], 150 * np.arange(40), 1, XY, 0.01, 0.1
    ),
    "roessler": Case(roessler, [*XY, "z"], [[3, 0, 0.2]], [-2, 2, 0.1], 1.5 * SWING, 1, ["z"]),
    "lotka-volterra": Case(predation, ["u", "v"], [[10, 5]], [12, 7], np.linspace(0, 24, 50), 2, []),
    "kicked-spring": Case(spring, ["x", "v"], [[2, 0]], [1, 0], SWING, 1, [], kicks=0.3),
}


def solve(case, start, t, rng=None):
    def smoothly(x, times):
        return odeint(lambda x, _: case.rate(x), x, times, rtol=1e-10, atol=1e-12 * np.abs(start).max())

    if rng is None or not case.kicks:
        return smoothly(start, t)
    path, step = [np.array(start, float)], (t[1] - t[0]) / 10
    for _ in range(10 * (len(t) - 1)):
        path.append(smoothly(path[-1], [0, step])[1] + [0, case.kicks * np.sqrt(step) * rng.normal()])
    return np.array(path[::10])


def measurements(name, seed):
    case, rng = CASES[name], np.random.default_rng(seed)
    clean = np.array([solve(case, start, case.t, rng) for start in case.starts])
    if name == "lotka-volterra":
        return clean[0], uq.datasets.lotka_volterra(seed)
    noisy = clean + case.noise * clean.std(axis=(0, 1)) * rng.standard_normal(clean.shape)
    noisy[rng.random(clean.shape) < case.blanks] = np.nan
    return np.vstack(clean), uq.Data(list(noisy[..., : case.measured]), [case.t] * len(clean), names=case.names)


def run(name, seed):
    case, (clean, data), began = CASES[name], measurements(name, seed), time.process_time()
    fit = uq.fit_neural(data, uq.Polynomial(case.degree), time_order=2 if case.measured else 1, seed=seed)
    seconds, gates = time.process_time() - began, fit.gates
    lower, upper = fit.band(clean, "total").values
    truth, scored = case.rate(clean.T).T, fit.states.columns.isin(case.missing or gates.index)
    t = case.t[: len(case.t) // 2]
    future = solve(case, case.new_start, t)
    errors = [
        np.sqrt((((each.predict(t, x0=case.new_start, draws=200).median - future) / clean.std(axis=0)) ** 2).mean())
        for each in (fit, fit.library_alone)
    ]
    chances = " ".join(f"{row.Index}={row.probability:.2f}({','.join(row.reads)})" for row in gates.itertuples())
    terms = "; ".join(", ".join(column.index[column > 0.5]) for _, column in fit.inclusion.items())
    right = list(gates.index[gates["open"]]) == case.missing
    print(
        f"{name:15} seed {seed}  {seconds:5.1f} s  right gates {right}  "
        f"{chances}  coverage {((lower <= truth) & (truth <= upper))[:, scored].mean():.2f}  "
        f"forecast error {errors[0]:.3f}, alone {errors[1]:.3f}  reliable {fit.reliable}  terms {terms}",
        flush=True,
    )
    return fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    count_compilation()
    warnings.simplefilter("ignore", uq.ConvergenceWarning)
    for name in arguments.cases:
        for seed in range(arguments.seeds):
            run(name, seed)
