"""Exact recovery on ODEBench's 35 polynomial systems: python -m benchmarks.recovery.sindy_odebench DATA_FOLDER"""

import argparse
import json
from pathlib import Path

import numpy as np
import sympy
from scipy.integrate import solve_ivp

import uqsindy as uq

TIMES, LEVELS = np.linspace(0, 10, 150), (0, 0.001, 0.01, 0.05, 0.2)


def equations_of(system):
    symbols = sympy.symbols(f"x_0:{system['dim']}")
    return symbols, [sympy.sympify(text) for text in system["rhs"]]


def clean_runs(system):
    velocity = sympy.lambdify(*equations_of(system))
    runs = [
        solve_ivp(lambda _, x: velocity(*x), (0, 10), start, "LSODA", TIMES, rtol=1e-11, atol=1e-12).y.T
        for start in system["initial_conditions"]
    ]
    return np.array(runs)


def simulate(system):
    """Both clean runs, and the powers of each equation's true terms."""
    symbols, sides = equations_of(system)
    return clean_runs(system), [set(sympy.Poly(side, *symbols).monoms()) for side in sides]


def recovered(system, clean, truth, level, **options):
    noise = level * clean.std(axis=(0, 1)) * np.random.default_rng(system["id"]).normal(size=clean.shape)
    found = uq.sindy(uq.Data(list(clean + noise), [TIMES] * 2), uq.Polynomial(max(2, system["degree"])), **options)
    return [{found.basis.powers[i] for i in np.flatnonzero(xi)} for xi in found.xi.T] == truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    systems = json.loads((Path(parser.parse_args().folder) / "odebench.json").read_text())
    cases = [(system, *simulate(system)) for system in systems if system["polynomial"] and system["degree"] <= 3]
    print("| Form | Solver | " + " | ".join(f"{100 * level:g}%" for level in LEVELS) + " |\n" + "|---" * 7 + "|")
    for form, solver in [("weak", name) for name in ("subsets", "stls", "stridge", "lasso")] + [("strong", "subsets")]:
        counts = [sum(recovered(*case, level, form=form, solver=solver) for case in cases) for level in LEVELS]
        print(f"| {form} | {solver} | " + " | ".join(map(str, counts)) + " |", flush=True)
