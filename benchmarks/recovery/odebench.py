"""Exact recovery on ODEBench's 35 polynomial systems: python -m benchmarks.recovery.odebench DATA_FOLDER

Two starts, 150 points each, normal noise as a share of each state's sd, and all monomials up to the system's
degree or 2. `--method pysindy` runs PySINDy's methods, each with the threshold that suits the system best.
`--draws 1,2` takes other draws of the noise than the protocol's.
"""

import json
from functools import cache

import numpy as np

import uqsindy as uq
from benchmarks.peers import pysindy_supports
from benchmarks.recovery.sindy_odebench import TIMES, simulate
from benchmarks.trials import arguments, scored_fit, show, sweep
from uqsindy.library.basis import resolve


@cache
def systems(folder):
    listed = json.loads((folder / "odebench.json").read_text())
    return {system["id"]: system for system in listed if system["polynomial"] and system["degree"] <= 3}


def trial(folder, system, level, method, draw, told=True):
    system = systems(folder)[system]
    clean, powers = simulate(system)
    rng = np.random.default_rng(system["id"] + 1000 * draw)
    noise = level * clean.std(axis=(0, 1)) * rng.normal(size=clean.shape)
    data, degree = uq.Data(list(clean + noise), [TIMES] * 2), max(2, system["degree"])
    if method == "pysindy":
        return {name: powers in found for name, found in pysindy_supports(data, degree).items()}
    basis = resolve(uq.Polynomial(degree), data.names)
    truth = {
        (name, basis.names[basis.powers.index(each)])
        for name, row in zip(data.names, powers, strict=True)
        for each in row
    }
    return scored_fit(data, uq.Polynomial(degree) if told else None, truth, method=method)[1]


if __name__ == "__main__":
    given = arguments(__doc__, folder=True, method="gaussian", levels="0,0.001,0.01,0.05,0.2", draws="0")
    # Systems of one shape share compiled code, so they go together.
    ordered = sorted(systems(given.folder).values(), key=lambda each: (each["dim"], max(2, each["degree"])))
    jobs = [
        {
            "folder": given.folder,
            "system": system["id"],
            "level": float(level),
            "method": given.method,
            "draw": int(draw),
        }
        for system in ordered
        for level in given.levels.split(",")
        for draw in given.draws.split(",")
    ]
    table = sweep(f"odebench-{given.method}" + "-redrawn" * (given.draws != "0"), trial, jobs, given.workers)
    show(table.drop(columns="system").groupby(["level", "draw"]).sum(numeric_only=True))
    if given.method != "pysindy":
        columns = ["system", "level", "noise", "process_noise", "seconds", "missing", "extra", "note"]
        show(table[~table["exact"] | ~table["reliable"]][columns])
