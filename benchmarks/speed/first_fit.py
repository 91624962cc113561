"""CPU time for the lynx-hare pelts, against the stock recipe: python -m benchmarks.speed.first_fit

Every figure comes from a new process with no compilation cache. --parts chooses among:

    first      a first fit, imports counted: the default, and under each of the stock model's priors
    seeds      default fits of many seeds, once compiled
    yardstick  the stock recipe's time to an ESS of 400 under the Laplace prior, pooled over five runs
    stan       the same for CmdStan, with its compilation on top; --cmdstan names its folder
    sbr        a first fit of Lotka-Volterra, and PySINDy's SBR

`--beside FOLDER` also times the package in another checkout, and `--python PYTHON` uses another interpreter.
"""

import json
import os
import resource
import subprocess
import sys
import time
import warnings

CASES = "default", "spike-slab", "laplace"


def fit(case, seed):
    import uqsindy as uq

    warnings.simplefilter("ignore", uq.ConvergenceWarning)
    if case in ("default", "lotka-volterra"):
        return uq.fit(uq.datasets.lynx_hare() if case == "default" else uq.datasets.lotka_volterra(), seed=seed)
    from benchmarks.speed import stock

    return uq.fit(stock.scaled(uq.datasets.lynx_hare()), seed=seed, **stock.same_priors(case))


def first_fit(case, seed):
    began, facts = time.perf_counter(), fit(case, seed).idata.attrs
    return {
        "cpu": time.process_time(),
        "wall": time.perf_counter() - began,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "ess": facts["min_ess"],
        "rhat": facts["max_rhat"],
    }


def later_fits(count):
    """The seconds of each seed. A seed that compiles more than the first one did pays for that."""
    ends = []
    for seed in [0, *range(count)]:
        fit("default", seed)
        ends.append(time.process_time())
    return [end - start for start, end in zip(ends, ends[1:], strict=False)]


def right_answer():
    import uqsindy as uq
    from benchmarks.speed import stock

    warnings.simplefilter("ignore", uq.ConvergenceWarning)
    posterior = uq.fit(stock.scaled(uq.datasets.lynx_hare()), method="gaussian", **stock.same_priors("laplace"))
    return {name: values.tolist() for name, values in stock.right_answer(posterior).items()}


def stock_run(draws, start, seed):
    import jax
    import numpy as np

    import uqsindy as uq
    from benchmarks.speed import stock

    jax.config.update("jax_enable_x64", True)
    start = {name: np.array(values) for name, values in start.items()}
    return stock.run_mcmc(stock.scaled(uq.datasets.lynx_hare()), "laplace", True, start, draws, seed)


def sbr():
    began = time.perf_counter()
    import uqsindy as uq
    from benchmarks.peers import pysindy_sbr

    pysindy_sbr(uq.datasets.lotka_volterra(), 2)
    return {"cpu": time.process_time(), "wall": time.perf_counter() - began}


def apart(function, *args, python=sys.executable, checkout="."):
    """The function's result, from a process of its own that takes the package from `checkout`."""
    program = (
        "import json, sys; sys.path.insert(0, sys.argv[1]); import uqsindy; del sys.path[0]\n"
        f"from {__spec__.name} import {function.__name__} as function\n"
        "print(json.dumps(function(*json.loads(sys.argv[2])), default=float))"
    )
    command = [python, "-c", program, os.path.abspath(checkout), json.dumps(args)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def main():
    import pandas as pd

    from benchmarks.trials import arguments, show

    given = arguments(
        __doc__,
        parts="first",
        cases=",".join(CASES),
        beside="",
        python=sys.executable,
        repeats=1,
        seeds=20,
        draws=1000,
        cmdstan="",
    )
    checkouts = [".", *filter(None, [given.beside])]
    if "first" in given.parts:
        fits = {
            (case, checkout, seed): apart(first_fit, case, seed, python=given.python, checkout=checkout)
            for case in given.cases.split(",")
            for seed in range(given.repeats)
            for checkout in checkouts
        }
        show(pd.DataFrame(fits).T)
    if "seeds" in given.parts:
        seconds = {each: apart(later_fits, given.seeds, python=given.python, checkout=each) for each in checkouts}
        show(pd.DataFrame(seconds).agg(["min", "median", "max"]))
    if "yardstick" in given.parts:
        start = apart(right_answer)
        show(runs := pd.DataFrame([apart(stock_run, given.draws, start, seed) for seed in range(5)]))
        print(f"The yardstick is {400 * runs['seconds'].sum() / runs['ess'].sum():.0f} s.")
    if "stan" in given.parts:
        import uqsindy as uq
        from benchmarks.speed import stan, stock

        pelts = stock.scaled(uq.datasets.lynx_hare()).runs[0].x
        compiling, runs = stan.timed(given.cmdstan, pelts, apart(right_answer), given.draws)
        show(runs)
        print(f"Stan takes {compiling:.0f} s to compile, and {400 * runs['seconds'].sum() / runs['ess'].sum():.0f} s.")
    if "sbr" in given.parts:
        show(pd.DataFrame({"uqsindy": apart(first_fit, "lotka-volterra", 0), "SBR": apart(sbr)}).T)


if __name__ == "__main__":
    main()
