"""The least error that any unbiased fit can have at 20% noise: python -m benchmarks.fields.bound DATA_FOLDER

This is the Cramér-Rao bound for the two coefficients of u_t = a u u_x + b ∂ⁿu on a periodic line. The
sensitivities come from simulations on 128 points, with the start either known or free in 60 harmonics.
"""

import argparse

import numpy as np
from scipy import fft

from benchmarks.fields.cases import integrate, load

POINTS, NUDGE, MEDIAN_ABSOLUTE_NORMAL = 128, 1e-6, 0.6745


def information(case, order):
    """Fisher's information about the relative changes of a and b, and then the start's harmonics."""
    u, x, t = case.values["u"], case.grids["x"], case.grids["t"]
    stride, (a, b) = len(x) // POINTS, case.truth["u"].values()
    ik = 2j * np.pi * fft.fftfreq(POINTS, stride * (x[1] - x[0]))

    def solve(a, b, start):
        return integrate(start + 0j, b * ik**order, lambda u: a / 2 * fft.ifft(ik * fft.fft(u * u)), t, 5).real.ravel()

    start, angle = u[0, ::stride], 2 * np.pi * np.arange(POINTS) / POINTS
    shapes = [np.ones(POINTS)] + [wave(n * angle) for n in range(1, 60) for wave in (np.cos, np.sin)]
    nudged = [solve(a * (1 + NUDGE), b, start), solve(a, b * (1 + NUDGE), start)]
    nudged += [solve(a, b, start + NUDGE * shape) for shape in shapes]
    sensitivities = (np.array(nudged) - solve(a, b, start)) / NUDGE
    return sensitivities @ sensitivities.T * stride / (0.2 * u.std()) ** 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    folder = parser.parse_args().folder
    print("| Field | Least median error | If the start were known exactly |\n|---|---|---|")
    for name, order in (("burgers", 2), ("kdv", 3)):
        matrix = information(load(name, folder), order)
        bounds = [np.sqrt(np.linalg.inv(part).diagonal()[:2].max()) for part in (matrix, matrix[:2, :2])]
        print(f"| {name} | " + " | ".join(f"{MEDIAN_ABSOLUTE_NORMAL * sd:.2%}" for sd in bounds) + " |")
