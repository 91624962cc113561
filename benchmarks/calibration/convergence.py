"""Convergence and exactness on the paper's problems: python -m benchmarks.calibration.convergence DATA_FOLDER

Default fits for several seeds, then long lynx-hare runs against the reference posterior in the data folder.
"""

import json

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import uqsindy as uq
from benchmarks.speed import stock
from benchmarks.trials import arguments, scored_fit, show, sweep, terms_of

PROBLEMS = {
    "lynx-hare": (uq.datasets.lynx_hare, 2, None),
    "lotka-volterra": (uq.datasets.lotka_volterra, 2, uq.datasets.lotka_volterra_equations),
    "cubic": (uq.datasets.cubic_oscillator, 3, uq.datasets.cubic_oscillator_equations),
}
PRIORS = {"spike-slab": uq.SpikeSlab, "laplace": uq.Laplace, "horseshoe": uq.Horseshoe}


def trial(problem, prior, seed, data_seed=None, method="nuts"):
    make, degree, equations = PROBLEMS[problem]
    truth = terms_of(equations().coefficients) if equations else set()
    data = make() if data_seed is None else make(data_seed)
    posterior, score = scored_fit(data, uq.Polynomial(degree), truth, prior=PRIORS[prior](), seed=seed, method=method)
    xi = posterior.idata["posterior"]["xi"].values
    xi = xi.reshape(*xi.shape[:2], -1).transpose(2, 0, 1)
    moments = {
        "mean": xi.mean(axis=(1, 2)),
        "error": array_stats.mcse(xi, method="mean"),
        "seen": (xi != 0).mean(axis=(1, 2)),
    }
    return score | posterior.idata.attrs | moments


def disagreement(fits):
    """The rms distance of each seed's means from the pooled ones, in Monte Carlo errors. It should be near 1."""
    means, errors = np.stack(fits["mean"]), np.stack(fits["error"])
    common = np.stack(fits["seen"]).min(axis=0) > 0.01
    return np.sqrt((means.var(axis=0, ddof=1) / (errors**2).mean(axis=0))[common].mean())


def against_reference(folder, prior):
    reference = json.loads((folder / "lynx_hare_reference.json").read_text())[prior.replace("-", "_")]
    posterior = uq.fit(stock.scaled(uq.datasets.lynx_hare()), draws=5000, progress=False, **stock.same_priors(prior))
    mean = posterior.idata["posterior"]["xi"].mean(["chain", "draw"]).values
    gap = np.abs(posterior.inclusion.values - reference.get("inclusion", np.nan)).max()
    return {
        "inclusion gap": gap,
        "mean gap in sds": (np.abs(mean - reference["mean"]) / reference["sd"]).max(),
    } | posterior.idata.attrs


if __name__ == "__main__":
    given = arguments(__doc__, folder=True, seeds=10, priors=",".join(PRIORS), parts="seeds,reference,data")
    if "seeds" in given.parts:
        jobs = [
            {"problem": problem, "prior": prior, "seed": seed}
            for prior in given.priors.split(",")
            for problem in PROBLEMS
            for seed in range(given.seeds)
        ]
        groups = sweep("convergence", trial, jobs, given.workers).groupby(["prior", "problem"])
        worst = {
            "converged": "sum",
            "exact": "sum",
            "max_rhat": "max",
            "min_ess": "min",
            "divergent_share": "max",
            "seconds": "median",
        }
        show(groups.agg(worst).assign(disagreement=groups.apply(disagreement)))
    if "reference" in given.parts:
        show(pd.DataFrame({prior: against_reference(given.folder, prior) for prior in ("spike-slab", "laplace")}))
    if "data" in given.parts:
        jobs = [
            {"problem": problem, "prior": "spike-slab", "seed": 0, "data_seed": seed, "method": "gaussian"}
            for problem in ("lotka-volterra", "cubic")
            for seed in range(40)
        ]
        print("The share of noise draws in which the true model is the most probable:")
        show(sweep("paper-noise-draws", trial, jobs, given.workers).groupby("problem")["exact"].mean())
