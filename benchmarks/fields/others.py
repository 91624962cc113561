"""Other equations, grids and units, solved by SciPy or in closed form: python -m benchmarks.fields.others

Each cell has the fits that found exactly the true terms, and their median largest coefficient error.
"""

from functools import partial

import numpy as np
from scipy import fft
from scipy.integrate import solve_ivp

import uqsindy as uq
from benchmarks.fields.cases import Case, percent, trials


def periodic(truth, velocity, start, library, *, length=2 * np.pi, end=2.0, shape=(60, 96), method="DOP853"):
    """Solve on a periodic line. `velocity(d, *fields)` gets d(u, order), the spectral derivative."""
    t, x = np.linspace(0, end, shape[0]), np.linspace(0, length, shape[1], endpoint=False)
    k = 2 * np.pi * fft.rfftfreq(len(x), x[1])

    def d(u, order=1):
        return fft.irfft((1j * k) ** order * fft.rfft(u), len(x))

    def change(_, y):
        return np.ravel(velocity(d, *y.reshape(len(truth), -1)))

    first = np.ravel(start(2 * np.pi * x / length))
    y = solve_ivp(change, (0, end), first, method, t, rtol=1e-9, atol=1e-11).y.reshape(len(truth), len(x), -1)
    return Case(dict(zip(truth, y.swapaxes(1, 2), strict=True)), {"t": t, "x": x}, library, truth)


def waves(s):
    return np.sin(s) + 0.6 * np.cos(2 * s + 1) + 0.4 * np.sin(3 * s + 2) + 0.2 * np.cos(5 * s)


def drifting_blobs(uneven=False, kelvin=False):
    """Advection and diffusion through an open window, so nothing is periodic."""
    t, x = np.linspace(0, 3, 70), np.linspace(-2, 3, 110)
    if uneven:
        t, x = 3 * (t / 3) ** 1.4, np.sort(x + np.random.default_rng(0).uniform(-0.02, 0.02, len(x)))
    age = t[:, None] + 0.3
    u = sum(
        a * np.exp(-((x - c - 0.8 * age) ** 2) / (0.6 * age)) / np.sqrt(age)
        for a, c in [(1, -2.5), (0.6, -0.5), (0.8, 1.2)]
    )
    if kelvin:
        return Case(
            {"u": 300 + u},
            {"t": 1e4 * t, "x": 1e-3 * x},
            uq.PDELibrary(3, 4),
            {"u": {"u_x": -0.8e-7, "u_xx": 0.15e-10}},
        )
    return Case({"u": u}, {"t": t, "x": x}, uq.PDELibrary(3, 4), {"u": {"u_x": -0.8, "u_xx": 0.15}})


def two_modes():
    t, x = np.linspace(0, 5, 50)[:, None], np.linspace(0, 2 * np.pi, 64)
    u = np.exp(-0.1 * t) * np.sin(x) + np.exp(-0.9 * t) * np.sin(3 * x)
    return Case({"u": u}, {"t": t.ravel(), "x": x}, uq.PDELibrary(3, 4), {"u": {"u_xx": 0.1}})


def skewed_diffusion():
    """Two dimensions, with a drift and a mixed derivative."""
    grids = {"t": np.linspace(0, 2, 30), "x": np.linspace(0, 5, 48), "y": np.linspace(0, 4, 40)}
    t, x, y = np.ix_(*grids.values())
    modes = [(1, 0), (0, 1.5), (2, 1), (1, -2), (3, 2), (-2.5, 1.5), (0.5, 3)]
    u = sum(
        np.exp(-(0.1 * a * a + 0.08 * a * b + 0.2 * b * b) * t) * np.cos(a * x + b * (y - 0.5 * t) + a * a)
        for a, b in modes
    )
    return Case({"u": u}, grids, uq.PDELibrary(2, 2), {"u": {"u_y": -0.5, "u_xx": 0.1, "u_xy": 0.08, "u_yy": 0.2}})


WIDE, NARROW = uq.PDELibrary(3, 4), uq.PDELibrary(2, 2)
OTHERS = {
    "heat, two modes": two_modes,
    "advection-diffusion": drifting_blobs,
    "the same, uneven grid": partial(drifting_blobs, uneven=True),
    "the same, kelvin and SI units": partial(drifting_blobs, kelvin=True),
    "skewed diffusion in 2D": skewed_diffusion,
    "Fisher-KPP": partial(
        periodic,
        {"u": {"u": 1, "u**2": -1, "u_xx": 0.05}},
        lambda d, u: u - u**2 + 0.05 * d(u, 2),
        lambda s: 0.1 * np.exp(2 * waves(s) - 1),
        WIDE,
        end=5,
    ),
    "Allen-Cahn": partial(
        periodic,
        {"u": {"u": 1, "u**3": -1, "u_xx": 0.02}},
        lambda d, u: u - u**3 + 0.02 * d(u, 2),
        lambda s: 0.3 * waves(s),
        WIDE,
        end=5,
        shape=(80, 128),
    ),
    "Cahn-Hilliard": partial(
        periodic,
        {"u": {"u_xx": -1, "u**2*u_xx + 2*u*u_x**2": 3, "u_xxxx": -1}},
        lambda d, u: d(u**3 - u - d(u, 2), 2),
        lambda s: 0.3 * waves(2 * s + np.sin(s)),
        WIDE,
        length=60,
        end=40,
        shape=(120, 128),
        method="LSODA",
    ),
    "porous medium": partial(
        periodic,
        {"u": {"u*u_xx + u_x**2": 0.1}},
        lambda d, u: 0.05 * d(u**2, 2),
        lambda s: 1.1 + 0.5 * waves(s),
        WIDE,
    ),
    "u*u_xx": partial(
        periodic, {"u": {"u*u_xx": 0.1}}, lambda d, u: 0.1 * u * d(u, 2), lambda s: 1.1 + 0.5 * waves(s), WIDE
    ),
    "modified KdV": partial(
        periodic,
        {"u": {"u**2*u_x": -6, "u_xxx": -1}},
        lambda d, u: -2 * d(u**3) - d(u, 3),
        lambda s: 0.4 * waves(s),
        WIDE,
        length=40,
        end=20,
        shape=(100, 128),
    ),
    "steep Burgers": partial(
        periodic,
        {"u": {"u*u_x": -1, "u_xx": 0.02}},
        lambda d, u: -u * d(u) + 0.02 * d(u, 2),
        waves,
        WIDE,
        shape=(100, 512),
    ),
    "carried by a second field": partial(
        periodic,
        {"u": {"v*u_x": -1}, "v": {"v_xx": 0.1}},
        lambda d, u, v: [-v * d(u), 0.1 * d(v, 2)],
        lambda s: [np.cos(s) + 0.5 * np.sin(2 * s), 0.5 + 0.4 * waves(s)],
        NARROW,
        shape=(60, 128),
    ),
    "predator and prey": partial(
        periodic,
        {"u": {"u": 1, "u*v": -1, "u_xx": 0.1}, "v": {"v": -1, "u*v": 1, "v_xx": 0.5}},
        lambda d, u, v: [0.1 * d(u, 2) + u - u * v, 0.5 * d(v, 2) - v + u * v],
        lambda s: [1.2 + 0.5 * waves(s), 1 + 0.4 * waves(2 - s)],
        NARROW,
        end=6,
        shape=(100, 64),
    ),
    "wave equation": partial(
        periodic,
        {"u": {"v": 1}, "v": {"u_xx": 2}},
        lambda d, u, v: [v, 2 * d(u, 2)],
        lambda s: [waves(s), np.cos(2 * s)],
        NARROW,
        end=4,
    ),
}

if __name__ == "__main__":
    settings = [("weak", 0), ("weak", 0.01), ("weak", 0.2), ("strong", 0), ("strong", 0.01)]
    print("| Field | " + " | ".join(f"{form}, {level:.0%}" for form, level in settings) + " |\n" + "|---" * 6 + "|")
    for name, make in OTHERS.items():
        case = make()
        results = [trials(case, level, 20, form=form) for form, level in settings]
        cells = [f"{len(errors)}/{count}, {percent(errors, max)}" for errors, count, _ in results]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
