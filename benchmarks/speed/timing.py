"""CPU seconds for every public call, the first time and later, beside PySINDy: python -m benchmarks.speed.timing

"Small" is 60 rows of a damped Duffing oscillator and a 40 x 48 field of advection and diffusion. "Large" is 3000
rows and 200 x 256. Each size has its own process and an empty compilation cache, and a call's first time includes
whatever it must import and compile that the calls above it did not.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import uqsindy as uq
from benchmarks.peers import pysindy_sbr
from benchmarks.trials import solve

LATER = np.linspace(0, 30, 300)


def duffing(x, v):
    return [v, -0.1 * v - x - 0.5 * x**3]


def cpu_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class Table(dict):
    def time(self, name, call, columns=("first", "later")):
        for column in columns:
            began, result = cpu_seconds(), call()
            self.setdefault(name, {})[column] = cpu_seconds() - began
        return result

    def peer(self, name, call, repeats=2):
        return self.time(name, call, ["peer"] * repeats)


def series_calls(table, rows):
    t, library = np.linspace(0, 20, rows), uq.Polynomial(3)
    x = solve(duffing, (1.5, 0), t) + np.random.default_rng(0).normal(0, 0.02, (rows, 2))
    pd.DataFrame({"t": t, "x": x[:, 0], "v": x[:, 1]}).to_csv("data.csv", index=False)
    data = table.time("read_table", lambda: uq.read_table("data.csv", time="t"))
    equations = table.time("sindy", lambda: uq.sindy(data, library))
    table.time("sindy, strong", lambda: uq.sindy(data, library, form="strong"))
    table.time("Equations.simulate", lambda: equations.simulate(LATER, x[0]))
    rough = table.time("fit, gaussian", lambda: uq.fit(data, library, method="gaussian"))
    table.time("fit, svi", lambda: uq.fit(data, library, method="svi"))
    posterior = table.time("fit", lambda: uq.fit(data, library))
    table.time("fit, weak form", lambda: uq.fit(data, library, form="weak"))
    forecast = table.time("predict, 1000 draws", lambda: posterior.predict(LATER))
    table.time("Forecast.to_frame", forecast.to_frame)
    table.time("Forecast.plot", lambda: forecast.plot().savefig("fit.png"))
    table.time("print", lambda: str(posterior))
    table.time("models, coefficients", lambda: (posterior.models(), posterior.coefficients()))
    table.time("summary", posterior.summary)
    table.time("to_sympy, to_latex", lambda: (posterior.to_sympy(), posterior.to_latex()))
    table.time("plot_fit", lambda: posterior.plot_fit().savefig("fit.png"))
    table.time("report", lambda: posterior.report("fit.html"))
    undecided = uq.fit(data.select(end=3), library, method="gaussian")
    table.time("suggest", lambda: undecided.suggest(x0=8, t=LATER[::10]))
    table.time("save", lambda: posterior.save("fit.nc"))
    table.time("load", lambda: uq.load("fit.nc"))
    table.time("compare, two fits", lambda: uq.compare({"nuts": posterior, "gaussian": rough}))
    table.time("fit_neural", lambda: uq.fit_neural(data, uq.Polynomial(1)))
    table.time("fit_many, 8 gaussian", lambda: uq.fit_many([data] * 8, library, method="gaussian", progress=False))
    return data


def field_calls(table, times, points):
    t, x, rng = np.linspace(0, 5, times), np.linspace(0, 2 * np.pi, points, endpoint=False), np.random.default_rng(0)
    u = sum(np.exp(-0.1 * k**2 * t[:, None]) * np.sin(k * (x - 0.5 * t[:, None]) + k) for k in (1, 2, 4))
    field, library = uq.Field(u + rng.normal(0, 0.05, u.shape), t=t, x=x), uq.PDELibrary(2, 3)
    walks = rng.standard_normal((40 * points, times)).cumsum(axis=1)
    table.time("density", lambda: uq.density(walks, t))
    table.time("denoise", lambda: uq.denoise(field))
    table.time("sindy, field", lambda: uq.sindy(field, library))
    posterior = table.time("fit, field", lambda: uq.fit(field, library))
    table.time("predict, field", lambda: posterior.predict(t))
    return field


def peer_calls(table, data, field):
    import pysindy as ps

    (run,), grid = data.runs, np.stack(np.meshgrid(field.x, field.t, indexing="ij"), axis=-1)

    def theirs(library, x, t, derivative=None):
        return ps.SINDy(ps.STLSQ(0.05), library, derivative).fit(x, t=t)

    def weak(degree, order, grid):
        return ps.WeakPDELibrary(ps.PolynomialLibrary(degree, include_bias=False), order, grid, True)

    model = table.peer("sindy", lambda: theirs(weak(3, 0, run.t), run.x, run.t))
    table.peer("sindy, strong", lambda: theirs(ps.PolynomialLibrary(3), run.x, run.t, ps.SmoothedFiniteDifference()))
    table.peer("sindy, field", lambda: theirs(weak(2, 3, grid), field.values.T.copy(), field.t))
    plain = theirs(ps.PolynomialLibrary(3), run.x, run.t)
    plain.optimizer.coef_ = model.coefficients()
    table.peer("Equations.simulate", lambda: plain.simulate(run.x[0], LATER))
    table.peer("fit", lambda: pysindy_sbr(data, 3), repeats=1)
    table.peer(
        "predict, 1000 draws",
        lambda: [solve_ivp(lambda _, x: duffing(*x), (0, 30), run.x[0], t_eval=LATER) for _ in range(20)],
    )


def commands(table):
    def run(*arguments):
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True)

    os.environ["XDG_CACHE_HOME"] = str(Path("cache of the commands").resolve())
    table.time("import uqsindy", lambda: run("-c", "import uqsindy"))
    table.peer("import uqsindy", lambda: run("-c", "import jax"))
    for line in ("--help", "fit data.csv --time t --degree 3 -o fit.nc", "show fit.nc", "predict fit.nc --to 30"):
        table.time(f"uqsindy {line.split()[0]}", lambda line=line: run("-m", "uqsindy", *line.split()))


def measure(rows, times, points):
    warnings.simplefilter("ignore")
    table = Table()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        peer_calls(table, series_calls(table, rows), field_calls(table, times, points))
        commands(table)
    return pd.DataFrame.from_dict(table, orient="index").loc[list(table)]


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        sizes = pd.concat(pool.map(measure, (60, 3000), (40, 200), (48, 256)), axis=1)
    for name, row in sizes.iterrows():
        print(f"| `{name}` |", " | ".join("" if np.isnan(s) else f"{float(f'{s:.2g}'):g}" for s in row), "|")
