"""Textbook laws, on which the growing library's families and odds were chosen."""

from typing import NamedTuple

import numpy as np

import uqsindy as uq
from benchmarks.trials import solve


class Law(NamedTuple):
    """For each state its terms and their coefficients, three starts, a duration, and any inner constants."""

    equations: dict[str, dict[str, float]]
    starts: list[list[float]]
    duration: float
    inner: tuple[tuple[str, float], ...] = ()

    def rate(self, *states):
        names = vars(np) | dict(zip(self.equations, states, strict=True)) | dict(self.inner)
        return [sum(c * eval(term, names) for term, c in terms.items()) for terms in self.equations.values()]

    def data(self, runs, rows, noise, seed, relative=False):
        """Noise is a share of each state's sd, or of each value if `relative`."""
        t = np.linspace(0, self.duration, rows)
        clean = np.array([solve(self.rate, start, t) for start in self.starts[:runs]])
        size = clean if relative else clean.std(axis=(0, 1))
        noisy = clean + noise * size * np.random.default_rng(seed).normal(size=clean.shape)
        return uq.Data(list(noisy), [t] * runs, names=list(self.equations))


HOLLING_2, HOLLING_3 = "x*y/(K + x)", "x**2*y/(K**2 + x**2)"
CURVED = {
    "Holling II predation": Law(
        {"x": {"x": 1, "x**2": -0.125, HOLLING_2: -1.2}, "y": {"y": -0.35, HOLLING_2: 0.7}},
        [[5, 1], [1.5, 2.5], [7, 3]], 30, (("K", 2.5),),
    ),
    "Holling III predation": Law(
        {"x": {"x": 0.8, "x**2": -0.02, HOLLING_3: -2}, "y": {"y": -0.4, HOLLING_3: 0.6}},
        [[30, 2], [5, 8], [15, 1]], 30, (("K", 9),),
    ),
    "harvested stock": Law(
        {"x": {"x": 0.6, "x**2": -0.006, "x/(K + x)": -8}}, [[12], [160], [35]], 25, (("K", 15),)
    ),
    "chemostat": Law(
        {"x": {"1": 2.5, "x": -0.25, HOLLING_2: -1.6}, "y": {"y": -0.25, HOLLING_2: 0.8}},
        [[10, 0.2], [2, 1], [15, 3]], 20, (("K", 3),),
    ),
    "saturated elimination": Law({"x": {"x/(K + x)": -7}}, [[40], [20], [8]], 10, (("K", 5),)),
    "toggle switch": Law(
        {"x": {"x": -1, "K**2/(K**2 + y**2)": 4}, "y": {"y": -0.8, "K**2/(K**2 + x**2)": 3}},
        [[0.2, 0.6], [4, 3], [1.5, 0.1]], 8, (("K", 1.2),),
    ),
    "self-activating gene": Law(
        {"x": {"1": 1.5, "x": -0.5, "(x/K)**n/(1 + (x/K)**n)": 20}}, [[18], [13], [70]], 14, (("K", 20), ("n", 4))
    ),
    "self-repressing gene": Law(
        {"x": {"x": -0.7, "1/(1 + (y/K)**n)": 5}, "y": {"x": 0.6, "y": -0.3}},
        [[0.1, 0.1], [4, 1], [1, 6]], 15, (("K", 2), ("n", 3)),
    ),
    "Gompertz growth": Law({"x": {"x": 0.9, "x*log(x)": -0.3}}, [[0.5], [4], [35]], 15),
    "Gompertz tumour": Law({"x": {"x": 0.8, "x*log(x)": -0.1}}, [[40], [300], [1200]], 50),
    "thrown ball": Law({"x": {"1": -9.81, "x*abs(x)": -0.03}}, [[25], [5], [-30]], 6),
    "oscillator with drag": Law(
        {"x": {"y": 1}, "y": {"x": -3, "y*abs(y)": -0.25}}, [[2, 0], [0, 2], [-1, -1]], 12
    ),
    "draining tank": Law({"x": {"sqrt(x)": -0.3}}, [[4], [2.5], [6]], 10),
    "filling tank": Law({"x": {"1": 0.6, "sqrt(x)": -0.5}}, [[0.1], [5], [3]], 20),
    "two tanks": Law(
        {"x": {"1": 0.3, "sqrt(x)": -0.4}, "y": {"sqrt(x)": 0.4, "sqrt(y)": -0.3}},
        [[5, 0.3], [0.1, 4], [2.5, 2]], 25,
    ),
    "pendulum": Law({"x": {"y": 1}, "y": {"sin(x)": -4}}, [[2.5, 0], [1, 0], [0, 3]], 10),
    "damped pendulum": Law({"x": {"y": 1}, "y": {"y": -0.3, "sin(x)": -9.8}}, [[2, 0], [-1, 2], [0, 5]], 8),
    "pendulum with drag": Law(
        {"x": {"y": 1}, "y": {"y*abs(y)": -0.1, "sin(x)": -2.5}}, [[2.6, 0], [-1.5, 0], [0, 3]], 15
    ),
    "coupled phases": Law(
        {"x": {"1": 1.3, "sin(x - y)": -0.4}, "y": {"1": 0.5, "sin(x - y)": 0.2}}, [[0, 2], [1, 0], [4, 0.5]], 12
    ),
    "rate neuron": Law(
        {"x": {"x": -1, "1/(1 + exp((m - x)/K))": 6}}, [[3.2], [2.6], [9]], 8, (("m", 3), ("K", 0.7))
    ),
}  # fmt: skip

POLYNOMIAL = {
    "decay": Law({"x": {"x": -0.4}}, [[5], [2], [9]], 8),
    "cooling": Law({"x": {"1": 4, "x": -0.2}}, [[90], [5], [50]], 20),
    "logistic": Law({"x": {"x": 0.7, "x**2": -0.014}}, [[2], [70], [15]], 14),
    "dimerisation": Law({"x": {"x**2": -0.5}}, [[3], [1], [6]], 6),
    "oscillator": Law({"x": {"y": 1}, "y": {"x": -2.5, "y": -0.2}}, [[1, 0], [0, 3], [-2, 1]], 12),
    "predation": Law({"x": {"x": 1, "x*y": -0.1}, "y": {"y": -1.5, "x*y": 0.075}}, [[10, 5], [30, 4], [15, 12]], 12),
    "epidemic": Law({"x": {"x*y": -0.9}, "y": {"x*y": 0.9, "y": -0.25}}, [[0.98, 0.02], [0.6, 0.1], [1.5, 0.01]], 25),
    "chain": Law(
        {"x": {"x": -0.8}, "y": {"x": 0.8, "y": -0.3}, "z": {"y": 0.3, "z": -0.1}},
        [[5, 0.1, 0.1], [1, 3, 0.5], [3, 1, 4]], 12,
    ),
    "Lorenz": Law(
        {"x": {"x": -10, "y": 10}, "y": {"x": 28, "y": -1, "x*z": -1}, "z": {"z": -8 / 3, "x*y": 1}},
        [[-8, 8, 27], [5, 5, 20], [1, -3, 30]], 3,
    ),
    "pitchfork": Law({"x": {"x": 0.8, "x**3": -0.2}}, [[0.1], [-3.5], [4]], 8),
    "Allee effect": Law({"x": {"x": -0.3, "x**2": 0.13, "x**3": -0.01}}, [[3.4], [2.6], [13]], 12),
    "Duffing": Law({"x": {"y": 1}, "y": {"x": 1, "y": -0.15, "x**3": -1}}, [[2, 0], [0.3, 0], [-1, 1.5]], 15),
    "van der Pol": Law({"x": {"y": 1}, "y": {"x": -1, "y": 1.5, "x**2*y": -1.5}}, [[0.3, 0], [3, 0], [-1, 3]], 14),
    "Brusselator": Law(
        {"x": {"1": 1, "x": -3.6, "x**2*y": 1}, "y": {"x": 2.6, "x**2*y": -1}}, [[1, 1], [2.5, 2], [0.5, 4]], 15
    ),
    "FitzHugh-Nagumo": Law(
        {"x": {"x": 3, "y": 3, "x**3": -1}, "y": {"1": 0.07, "x": -0.33, "y": -0.07}}, [[-1, 1], [2, -1], [0, -1.5]], 15
    ),
    "cubic oscillator": Law(
        {"x": {"x**3": -0.1, "y**3": 2}, "y": {"x**3": -2, "y**3": -0.1}}, [[1.5, 0], [0, 1], [-1, 1]], 8
    ),
}  # fmt: skip
