"""What growth costs where it is not needed: python -m benchmarks.recovery.needless_growth DATA_FOLDER

`polynomial`: exact recovery on ODEBench's 35 polynomial systems, as in odebench.py, with the degree told and not.
`noise`: white noise and random walks, of one to three states and 30 to 300 rows.
"""

import numpy as np

import uqsindy as uq
from benchmarks.recovery import odebench
from benchmarks.trials import arguments, scored_fit, show, sweep


def noise_trial(kind, draw, method):
    values = np.random.default_rng(draw).normal(size=((30, 100, 300)[draw % 3], 1 + draw // 3 % 3))
    data = uq.Data(values if kind == "white noise" else values.cumsum(axis=0), np.arange(len(values)))
    posterior, facts = scored_fit(data, None, set(), method=method)
    return {"grew": bool(posterior.model.basis.grown), "gives_a_model": posterior.reliable and bool(facts["extra"])}


if __name__ == "__main__":
    given = arguments(__doc__, folder=True, method="nuts", parts="polynomial,noise", level=0.05, draws=18)
    if "polynomial" in given.parts:
        common = {"folder": given.folder, "level": given.level, "method": given.method, "draw": 0}
        jobs = [common | {"system": i, "told": told} for i in odebench.systems(given.folder) for told in (True, False)]
        table = sweep(f"needless-growth-{given.method}", odebench.trial, jobs, given.workers)
        show(table[~table["exact"]][["system", "told", "missing", "extra"]])
        show(table.groupby("told")[["exact", "reliable"]].sum())
    if "noise" in given.parts:
        kinds = "white noise", "random walk"
        jobs = [{"kind": kind, "draw": i, "method": given.method} for i in range(given.draws) for kind in kinds]
        show(
            sweep("growth-in-noise", noise_trial, jobs, given.workers).groupby("kind")[["grew", "gives_a_model"]].sum()
        )
