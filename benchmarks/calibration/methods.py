"""NUTS, each guide and the Gaussian approximation, on the three problems of the UQ-SINDy paper.

    python -m benchmarks.calibration.methods agreement   # errors against a long NUTS run, and time after the search
    python -m benchmarks.calibration.methods cold        # whole fits of lynx-hare, each in a new process
    python -m benchmarks.calibration.methods coverage    # inclusion, width and coverage on simulated Lotka-Volterra
    python -m benchmarks.calibration.methods stock       # NumPyro's AutoMultivariateNormal around diffeqsolve

Times are CPU seconds. Errors are the worst over the terms whose inclusion under NUTS is above 0.2.
"""

import argparse
import copy
import resource
import subprocess
import sys
import time
import warnings

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro.infer import SVI, Predictive, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoMultivariateNormal
from threadpoolctl import threadpool_limits

import uqsindy as uq
from benchmarks.speed import stock as recipe
from benchmarks.trials import count_compilation
from uqsindy.inference.accuracy import accurate
from uqsindy.inference.importance import importance_sample
from uqsindy.inference.mcmc.nuts import Nuts
from uqsindy.inference.mcmc.sampling import sample
from uqsindy.inference.settle import settle
from uqsindy.inference.variational.svi import GUIDES, Variational
from uqsindy.results.groups.inference_data import inference_data

PROBLEMS = {
    "lynx-hare": (uq.datasets.lynx_hare, 2, "lognormal"),
    "lotka-volterra": (uq.datasets.lotka_volterra, 2, "lognormal"),
    "cubic": (uq.datasets.cubic_oscillator, 3, "normal"),
}
PRIORS = {"spike-slab": uq.SpikeSlab, "laplace": uq.Laplace, "horseshoe": uq.Horseshoe}
BOUNDS = {"inclusion": 0.1, "mean": 0.25, "sd": 0.25}


def build(problem, prior="spike-slab", *data_seed):
    make, degree, noise = PROBLEMS[problem]
    return uq.Model(make(*data_seed), uq.Polynomial(degree), noise=noise, prior=PRIORS[prior](), process_noise=0)


def searched(model, seed):
    """What every method shares."""
    rng = np.random.default_rng(seed)
    atlas = accurate(settle(model, False, rng).rivals[0].atlas, rng)
    atlas.explore()
    atlas.refine()
    return atlas


def infer(atlas, method, seed, draws=None):
    """One method's draws of Ξ and of its terms, its verdict and facts, and its time once compiled."""
    rng, quiet = np.random.default_rng(seed), lambda *_: None
    # SVI weighs the pieces anew, which must not help the next method.
    atlas = copy.copy(atlas)
    atlas._frontier, atlas._tried = dict(atlas._frontier), set(atlas._tried)
    atlas._visited, atlas._flip_chances = {}, {}
    atlas.supports = {key: copy.copy(support) for key, support in atlas.supports.items()}
    for support in atlas.supports.values():
        support.pieces = list(map(copy.copy, support.pieces))
    if method == "nuts":
        Nuts(atlas.density, atlas.pieces[0].chart)._kernel._executable.result()
    elif method in GUIDES:
        variational = Variational(atlas, method)
        variational._round._executable.result()
    began = time.process_time()
    if method == "nuts":
        result = sample(atlas, 4, draws, rng, quiet)
    elif method in GUIDES:
        result = variational.sample((4, 500), rng, quiet)
    else:
        result = importance_sample(atlas, (4, 500), rng)
    facts = {"seconds": time.process_time() - began, "reliable": result.failure is None}
    facts |= {
        "k": result.facts.get("pareto_k"),
        "ess": result.facts.get("importance_ess", result.facts.get("min_ess")),
    }
    return flat(inference_data(atlas.density, result, method, rng)), facts


def flat(idata):
    return [idata["posterior"][name].stack(row=["chain", "draw"]).values for name in ("xi", "included")]


def errors(draws, reference):
    (xi, included), (true_xi, true_included) = draws, reference
    kept = true_included.mean(axis=-1) > 0.2
    xi, true_xi = xi[kept], true_xi[kept]
    found = {
        "inclusion": np.abs(included.mean(axis=-1) - true_included.mean(axis=-1))[kept].max(),
        "mean": (np.abs(xi.mean(axis=1) - true_xi.mean(axis=1)) / true_xi.std(axis=1)).max(),
        "sd": np.abs(xi.std(axis=1) / true_xi.std(axis=1) - 1).max(),
    }
    return found | {"within": all(found[name] <= bound for name, bound in BOUNDS.items())}


def agreement(arguments):
    rows = []
    for prior in arguments.priors:
        for problem in arguments.problems:
            for seed in range(arguments.seeds):
                atlas = searched(build(problem, prior), seed)
                if seed == 0:
                    reference, facts = infer(atlas, "nuts", 99, arguments.draws)
                    print(f"{prior} {problem} reference: {facts}", flush=True)
                for method in ["nuts"] * (prior == "spike-slab") + [*arguments.guides, "gaussian"]:
                    draws, facts = infer(atlas, method, seed)
                    rows.append(
                        {"prior": prior, "problem": problem, "method": method} | facts | errors(draws, reference)
                    )
    table = pd.DataFrame(rows).astype({"k": float})
    table["misleading"] = table["reliable"] & ~table["within"]
    summary = dict.fromkeys(["seconds", "k", "ess"], "median") | dict.fromkeys(BOUNDS, "max")
    summary |= dict.fromkeys(["within", "reliable", "misleading"], "sum")
    print(table.groupby(["prior", "problem", "method"], sort=False).agg(summary).round(2).to_string())
    print(table.groupby("method", sort=False).agg(summary).round(2).to_string())
    return table


def cold(arguments):
    code = "import uqsindy as uq; uq.fit(uq.datasets.lynx_hare(), noise='lognormal', method={!r}, seed={})"
    rows = []
    for seed in range(arguments.seeds):
        for method in ("nuts", "svi", "gaussian"):
            before, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
            subprocess.run([sys.executable, "-W", "ignore", "-c", code.format(method, seed)], check=True)
            cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            rows.append({"method": method, "cpu": cpu, "wall": time.perf_counter() - began})
    print(pd.DataFrame(rows).groupby("method", sort=False).median().round(2).to_string())


def coverage(arguments):
    truth, rows = uq.datasets.lotka_volterra_equations().xi, []
    present = truth != 0
    for seed in range(arguments.sets):
        model = build("lotka-volterra", "spike-slab", seed)
        atlas = searched(model, seed)
        fits = {method: infer(atlas, method, seed) for method in ("nuts", *GUIDES, "gaussian")}
        neural = uq.fit_neural(model.data, uq.Polynomial(2), noise="lognormal", process_noise=0, seed=seed)
        terms = [part[: len(truth)] for part in flat(neural.idata)]
        fits["neural"] = terms, {"reliable": neural.reliable, "gate": neural.gates["probability"].max()}
        for method, ((xi, included), facts) in fits.items():
            lower, upper = np.quantile(xi[present], [0.05, 0.95], axis=1)
            row = {"true terms": included[present].mean(), "false terms": included[~present].mean()}
            row["width"] = np.mean((upper - lower) / np.abs(truth[present]))
            row["coverage"] = np.mean((lower <= truth[present]) & (truth[present] <= upper))
            rows.append({"method": method} | facts | row)
    table = pd.DataFrame(rows).drop(columns=["k", "ess"])
    print(table.groupby("method", sort=False).mean().round(3).to_string())
    print(f"Largest gate probability: {table['gate'].max():.2f}")


def stock_svi(data, start, steps, step_size):
    """The guide's draws of Ξ and its CPU time, with compilation. It starts narrow, at the right answer."""
    began, run = time.process_time(), data.runs[0]
    guide = AutoMultivariateNormal(recipe.model, init_loc_fn=init_to_value(values=start), init_scale=0.001)
    svi = SVI(recipe.model, guide, numpyro.optim.ClippedAdam(step_size), Trace_ELBO())
    result = svi.run(jax.random.key(0), steps, run.t, run.x, "laplace", progress_bar=False, stable_update=True)
    seconds = time.process_time() - began
    xi = Predictive(guide, params=result.params, num_samples=2000)(jax.random.key(1), run.t, run.x, "laplace")
    return np.moveaxis(np.asarray(xi["slab"]), 0, -1), seconds


def stock(arguments):
    """Lynx-hare under a Laplace prior, since the stock guide cannot hold the switches of spike-and-slab."""
    data = recipe.scaled(uq.datasets.lynx_hare())
    model, rows = uq.Model(data, **recipe.same_priors("laplace")), {}
    began = time.process_time()
    ours = uq.fit(model, method="svi")
    rows["svi"] = flat(ours.idata)[0], time.process_time() - began
    print(f"Our SVI calls itself reliable: {ours.reliable}", *ours.notes, sep="\n")
    with jax.enable_x64(True):
        for steps, step_size in ((10_000, 1e-3), (30_000, 3e-4)):
            rows[f"stock, {steps} steps"] = stock_svi(data, recipe.right_answer(ours), steps, step_size)
    exact = uq.fit(model, draws=arguments.draws)
    print(f"Reference: {exact.idata.attrs}")
    xi, included = flat(exact.idata)
    for name, (draws, seconds) in rows.items():
        found = errors((draws, included), (xi, included))
        print(f"{name:20} {seconds:5.1f} s  mean off by {found['mean']:.2f} sd  sd off by {found['sd']:.0%}")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (agreement, cold, coverage, stock)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=list(PRIORS))
    parser.add_argument("--guides", nargs="+", choices=GUIDES, default=GUIDES)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--draws", type=int, default=2000, help="in each of the reference's four chains")
    parser.add_argument("--sets", type=int, default=10, help="simulated data sets")
    arguments = parser.parse_args()
    count_compilation()
    warnings.simplefilter("ignore", uq.ConvergenceWarning)
    with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
        tasks[arguments.task](arguments)
