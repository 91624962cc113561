"""All 63 systems of ODEBench with no library: python -m benchmarks.recovery.no_library DATA_FOLDER

One run of 150 points from the first start, with y = x(1 + 0.05 e). The most probable model is simulated from each
true start, and counts if R² is above 0.9, pooled over the states: `reconstructs` from the first, `generalises` from
the second. `holds` is the share of the second run inside the 90% band. `--timed 4` also fits every fourth system with
`Polynomial(2)`, and compiles afresh for both fits of it.
"""

import json
import warnings

import jax
import numpy as np

import uqsindy as uq
from benchmarks.recovery.sindy_odebench import TIMES, clean_runs
from benchmarks.trials import arguments, scored_fit, show, sweep
from uqsindy.numerics import compiled


def r_squared(equations, truth):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = equations.simulate(TIMES, truth[0])
    return 1 - ((path - truth) ** 2).sum() / ((truth - truth.mean(axis=0)) ** 2).sum()


def cold_fit(data, library, **options):
    compiled._executables.clear()
    jax.clear_caches()
    return scored_fit(data, library, set(), **options)


def trial(folder, system, method, timed):
    listed = json.loads((folder / "odebench.json").read_text())
    first, second = clean_runs(next(each for each in listed if each["id"] == system))
    data = uq.Data(first * (1 + 0.05 * np.random.default_rng(system).normal(size=first.shape)), TIMES)
    posterior, facts = cold_fit(data, None, method=method) if timed else scored_fit(data, None, set(), method=method)
    lower, upper = posterior.predict(TIMES, x0=second[0], draws=300).band(0.9).values
    return {
        "reconstructs": r_squared(posterior.equations, first) > 0.9,
        "generalises": r_squared(posterior.equations, second) > 0.9,
        "reliable": posterior.reliable,
        "holds": ((lower <= second) & (second <= upper))[1:].mean(),
        "grown": len(posterior.model.basis.grown),
        "seconds": facts["seconds"],
        "quadratic": cold_fit(data, uq.Polynomial(2), method=method)[1]["seconds"] if timed else np.nan,
        "terms": facts["extra"],
        "note": facts["note"],
    }


if __name__ == "__main__":
    given = arguments(__doc__, folder=True, method="nuts", timed=0, systems="")
    systems = [int(each) for each in given.systems.split(",")] if given.systems else range(1, 64)
    jobs = [
        {"folder": given.folder, "system": i, "method": given.method, "timed": given.timed and not i % given.timed}
        for i in systems
    ]
    table = sweep(f"no-library-{given.method}", trial, jobs, given.workers)
    show(table.drop(columns=["folder", "method", "timed"]))
    table["narrow"] = table["reliable"] & (table["holds"] < 0.5)
    show(table[["reconstructs", "generalises", "reliable", "narrow"]].sum())
    if given.timed:
        ratio = table["seconds"] / table["quadratic"]
        print(f"Median time ratio {ratio.median():.2f}; where nothing grew {ratio[table['grown'] == 0].median():.2f}")
