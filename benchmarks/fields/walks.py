"""Diffusion and drift from Brownian motion with D = 0.5: python -m benchmarks.fields.walks"""

import numpy as np

import uqsindy as uq
from benchmarks.fields.cases import Case, percent, terms_of

STEP, SEEDS = 0.02, 20


def walkers(count, drift, rng):
    steps = rng.normal(drift * STEP, np.sqrt(STEP), (count, 100))
    return uq.density(np.cumsum(steps, axis=1), STEP * np.arange(1, 101))


def one_walk(count, drift, rng):
    return uq.density(np.cumsum(rng.normal(drift * STEP, np.sqrt(STEP), count)), STEP * np.arange(count))


if __name__ == "__main__":
    print("| Data | Drift | Found | Median error of D | Largest |\n" + "|---" * 5 + "|")
    for label, make, count in (
        ("{:,} walkers, 100 steps", walkers, 10_000),
        ("{:,} walkers, 100 steps", walkers, 50_000),
        ("one walk of {:,} steps", one_walk, 500_000),
    ):
        for drift in (0, 1):
            case = Case({}, {}, uq.PDELibrary(3, 4), {"u": {"u_xx": 0.5} | ({"u_x": -drift} if drift else {})})
            fits = (uq.sindy(make(count, drift, np.random.default_rng(seed)), case.library) for seed in range(SEEDS))
            errors = [each[:1] for fit in fits if (each := case.errors(terms_of(fit))) is not None]
            print(
                f"| {label.format(count)} | {drift} | {len(errors)}/{SEEDS} | {percent(errors, max)} | "
                f"{np.max(errors):.1%} |"
            )
