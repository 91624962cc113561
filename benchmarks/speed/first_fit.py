"""CPU time against the stock recipe and PySINDy's SBR: python -m benchmarks.speed.first_fit

The yardstick is the CPU time that the stock recipe needs for an effective sample size of 400 on lynx-hare under
the Laplace prior, with a dense mass matrix, in the best of several runs. Every figure comes from a new process with no
compilation cache. `--other PYTHON` times our first fits under that interpreter too.
"""

import json
import os
import resource
import subprocess
import sys
import time
import warnings

DATA = {"lynx-hare": "lynx_hare", "lotka-volterra": "lotka_volterra"}
PRIORS = {"spike-slab": "SpikeSlab", "laplace": "Laplace"}


def first_fit(problem, prior, seed):
    """A default fit, with the imports, and the share of it that went to compiling."""
    began = time.perf_counter()
    import uqsindy as uq

    uq.fit(getattr(uq.datasets, DATA[problem])(), prior=getattr(uq, PRIORS[prior])(), seed=int(seed))
    usage = resource.getrusage(resource.RUSAGE_SELF)
    figures = {"cpu": time.process_time(), "wall": time.perf_counter() - began, "megabytes": usage.ru_maxrss / 1024}
    again = time.process_time()
    uq.fit(getattr(uq.datasets, DATA[problem])(), prior=getattr(uq, PRIORS[prior])(), seed=int(seed))
    return figures | {"cpu again": time.process_time() - again}


def our_sampling(problem, prior):
    """Sampling alone, of the same posterior as the stock model's, and the start that the stock recipe gets."""
    import stock

    import uqsindy as uq
    from uqsindy.api import fit

    sample, spent = fit.sample, []

    def timed(*args):
        began, draws = time.process_time(), sample(*args)
        spent.append(time.process_time() - began)
        return draws

    fit.sample = timed
    warnings.simplefilter("ignore", uq.ConvergenceWarning)
    data = stock.scaled(getattr(uq.datasets, DATA[problem])())
    uq.fit(data, uq.Polynomial(2), draws=10, **stock.same_priors(prior))
    posterior = uq.fit(data, uq.Polynomial(2), draws=2500, **stock.same_priors(prior))
    start = {name: values.tolist() for name, values in stock.right_answer(posterior).items()}
    return {
        "seconds": spent[-1],
        "ess": posterior.idata.attrs["min_ess"],
        "rhat": posterior.idata.attrs["max_rhat"],
        "start": start,
    }


def stock_sampling(problem, prior, mass, draws, start, seed=0):
    import jax
    import numpy as np
    import stock

    import uqsindy as uq

    jax.config.update("jax_enable_x64", True)
    start = {name: np.array(values) for name, values in json.loads(start).items()}
    return stock.run_mcmc(
        stock.scaled(getattr(uq.datasets, DATA[problem])()), prior, mass == "dense", start, int(draws), int(seed)
    )


def sbr():
    began = time.perf_counter()
    import uqsindy as uq
    from benchmarks.peers import pysindy_sbr

    pysindy_sbr(uq.datasets.lotka_volterra(), 2)
    return {"cpu": time.process_time(), "wall": time.perf_counter() - began}


def apart(function, *args, python=sys.executable):
    """The function's result, from a process of its own."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [python, "-m", __spec__.name, "call", function.__name__, *map(str, args)]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main():
    import pandas as pd

    from benchmarks.trials import arguments, show

    given = arguments(__doc__, other="", draws=1000, seeds=3, parts="yardstick,sampling,first")
    if "yardstick" in given.parts:
        start = json.dumps(apart(our_sampling, "lynx-hare", "laplace")["start"])
        case = "lynx-hare", "laplace", "dense", given.draws, start
        runs = pd.DataFrame([apart(stock_sampling, *case, seed) for seed in range(given.seeds)])
        show(runs.eval("yardstick = 400 * seconds / ess"))
    if "sampling" in given.parts:
        rows = {}
        for problem, prior in ((problem, prior) for problem in DATA for prior in reversed(PRIORS)):
            ours = rows[problem, prior, "uqsindy"] = apart(our_sampling, problem, prior)
            start = json.dumps(ours.pop("start"))
            for mass in ("dense", "diagonal"):
                # The others are far from converging, which a short run shows as well.
                draws = given.draws if (problem, prior, mass) == ("lynx-hare", "laplace", "dense") else given.draws // 4
                rows[problem, prior, mass] = apart(stock_sampling, problem, prior, mass, draws, start)
                print(problem, prior, mass, rows[problem, prior, mass], ours, flush=True)
        show(pd.DataFrame(rows).T.eval("per_second = ess / seconds"))
    if "first" in given.parts:
        cases = [
            (problem, prior, sys.executable)
            for problem, prior in (
                ("lynx-hare", "spike-slab"),
                ("lynx-hare", "laplace"),
                ("lotka-volterra", "spike-slab"),
            )
        ]
        cases += [(problem, prior, given.other) for problem, prior, _ in cases[:2] if given.other]
        fits = {
            case: pd.DataFrame(
                [apart(first_fit, *case[:2], seed, python=case[2]) for seed in range(given.seeds)]
            ).median()
            for case in cases
        }
        show(pd.DataFrame(fits | {("lotka-volterra", "SBR", "PySINDy"): pd.Series(apart(sbr))}).T)


if __name__ == "__main__":
    if sys.argv[1:2] == ["call"]:
        print(json.dumps(globals()[sys.argv[2]](*sys.argv[3:]), default=float))
    else:
        main()
