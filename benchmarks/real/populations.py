"""Real populations beside their published values: python -m benchmarks.real.populations DATA_FOLDER [--only NAME]"""

import time

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import uqsindy as uq
from benchmarks.trials import arguments, show

ORAL = {"gut": "-ka*gut", "body": "ka*gut - CL/V*body"}
# Absorption and elimination can swap without changing a curve. The prior says that absorption takes about an hour.
STATED = {"observed": {"conc": "body/V"}, "x0": {"gut": 0, "body": 0}, "priors": {"ka": dist.LogNormal(0.5, 1)}}


def theophylline_data(folder):
    table = pd.read_csv(folder / "theoph.csv").eval("amount = Dose * Wt")
    return uq.Data.from_frame(table, time="Time", run="Subject", states=["conc"], doses={"gut": [(0, "amount")]})


def beside(posterior, values, spreads):
    table = posterior.variation().reindex(list(values))
    table.insert(0, "median", [float(posterior.parameter(name).median()) for name in values])
    table.insert(1, "published", list(values.values()))
    show(table.assign(published_sd=spreads))
    return posterior


def theophylline(folder):
    known = uq.Known(equations=ORAL, signs={"CL": "+", "V": "+"}, **STATED)
    posterior = uq.fit(theophylline_data(folder), known=known, noise="normal")
    return beside(posterior, {"ka": 1.57, "CL": 2.76, "V": 31.5}, [0.64, 0.27, 0.13])


def elimination(folder):
    """The same subjects, with the law of elimination left open."""
    known = uq.Known(
        equations={"gut": "-ka*gut"},
        shared={"ka": {"body": "gut"}},
        signs={"V": "+"},
        **STATED,
    )
    library = {"body": uq.Terms(["gut", "1", "body", "body**2", "body/(K + body)"], parameters={"K": (5, 500)})}
    posterior = uq.fit(theophylline_data(folder), library, hidden=["body"], known=known, noise="normal")
    show(posterior.models(4))
    return posterior


def warfarin(folder):
    options = {"time": "time", "run": "id", "long": ("dvid", "dv"), "states": {"1": "conc"}, "doses": {"gut": "amt"}}
    known = uq.Known(equations=ORAL, signs={"CL": "+", "V": "+"}, **STATED)
    posterior = uq.fit(uq.read_table(folder / "warfarin.csv", **options), known=known, noise="proportional")
    return beside(posterior, {"ka": 1.46, "CL": 0.132, "V": 7.96}, [1.08, 0.29, 0.22])


def plate(folder, library=None, strain="D"):
    """One replicate of a strain is fitted, and each well's band is held against the other replicate."""
    table = pd.read_csv(folder / "bacteria_plate.csv").query("strain == @strain")
    first, second = (
        uq.Data.from_frame(table[table["replicate"] == k], time="time", run="conc", inputs=["conc"], states=["value"])
        for k in (1, 2)
    )
    posterior, inside = uq.fit(first, library), []
    for run in second.runs:
        lower, upper = posterior.predict(run.t, run=run.label).band(0.9, noise=True).values
        inside.append(((lower <= run.x) & (run.x <= upper)).mean())
    print(posterior.equations, f"\nThe bands hold {np.mean(inside):.0%} of the other replicate.")
    return posterior


def plate_quadratic(folder):
    return plate(folder, uq.Polynomial(2))


if __name__ == "__main__":
    given = arguments(__doc__, folder=True, only="")
    for study in (theophylline, elimination, warfarin, plate, plate_quadratic):
        if given.only in study.__name__:
            began = time.process_time()
            posterior = study(given.folder)
            print(f"{study.__name__}: reliable {posterior.reliable}, {time.process_time() - began:.0f} CPU s")
            print(*posterior.notes, sep="\n", end="\n\n", flush=True)
