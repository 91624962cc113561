"""Real measurements, each fitted in a few lines: python -m benchmarks.real.examples DATA_FOLDER"""

import time

import numpy as np

import uqsindy as uq
from benchmarks.trials import arguments


def pendulum(folder):
    data = uq.read_table(folder / "pendulum.csv", time="time", states="theta")
    library = uq.Polynomial(2) + uq.Terms(["sin(theta)", "cos(theta)"])
    posterior = uq.fit(data.select(end=40), library, time_order=2)
    later = data.select(start=40.01, end=45).runs[0]
    forecast = posterior.predict(later.t)
    theta, (low, high) = later.x[:, 0], forecast.band(0.9, noise=True).values[..., 0]
    error = np.sqrt(np.mean((forecast.median.values[:, 0] - theta) ** 2)) / theta.std()
    inside = np.mean((low <= theta) & (theta <= high))
    return (
        posterior,
        f"Over the next 5 s the rms error is {error:.1%} of the swing's sd, and the band holds {inside:.0%}.",
    )


def _pinene(folder):
    headers = ["alpha_pinene", "dipentene", "allo_ocimene", "pyronene", "dimer"]
    return uq.read_table(
        folder / "alpha_pinene.csv", time="time", states={header: f"y{i + 1}" for i, header in enumerate(headers)}
    )


def pinene_scheme(folder):
    scheme = {
        "y1": "-(k1 + k2)*y1",
        "y2": "k1*y1",
        "y3": "k2*y1 - (k3 + k4)*y3 + k5*y5",
        "y4": "k3*y3",
        "y5": "k4*y3 - k5*y5",
    }
    known = uq.Known(equations=scheme, x0={"y1": 100, "y2": 0, "y3": 0, "y4": 0, "y5": 0})
    # The reference weights every value alike, with the sd that its sum of squares gives. So does this.
    run = _pinene(folder).runs[0]
    posterior = uq.fit(uq.Data(run.x, run.t, names=list(scheme), errors=0.75), uq.Polynomial(1), known=known)
    table = posterior.equations.coefficients
    rates = 1e5 * np.array(
        [table.loc[cell] for cell in (("y1", "y2"), ("y1", "y3"), ("y3", "y4"), ("y3", "y5"), ("y5", "y3"))]
    )
    gaps = (rates - [5.93, 2.96, 2.05, 27.4, 4.0]) / [0.05, 0.05, 0.31, 2.3, 0.84]
    return posterior, f"Rates {rates.round(2)}e-5, which are {gaps.round(2)} standard errors from the reference."


def pinene_total(folder):
    return uq.fit(_pinene(folder), uq.Polynomial(1), known=uq.Known(conserved="y1 + y2 + y3 + y4 + y5")), ""


def flu(folder):
    data = uq.read_table(folder / "flu_boarding_school_1978.csv", time="date", states={"in_bed": "I"})
    day_before = uq.Data(np.append(np.nan, data.runs[0].x), np.append(-1, data.runs[0].t), names=["I"])
    known = uq.Known(equations={"S": "-beta*S*I/763", "I": "beta*S*I/763 - gamma*I"}, x0={"S": 762, "I": 1})
    posterior = uq.fit(day_before, uq.Terms(["S*I/763", "I"]), hidden=["S"], known=known, noise="normal")
    return posterior, "The reference for one case on 21 January is beta 1.67 and gamma 0.443."


def balls(folder, ball):
    data = uq.read_table(
        folder / "falling_balls.csv", time="Time (s)", states={"Height (m)": "h"}, run=["Ball", "Drop #"]
    )
    drops = data.select(runs=[run.label for run in data.runs if run.label.startswith(ball)])
    return uq.fit(drops, uq.Terms(["1", "h_t", "h_t**2"]), time_order=2), ""


CASES = {function.__name__: function for function in (pendulum, pinene_scheme, pinene_total, flu)}
CASES |= {
    ball: lambda folder, ball=ball: balls(folder, ball) for ball in ("Tennis Ball", "Whiffle Ball 1", "Whiffle Ball 2")
}

if __name__ == "__main__":
    given = arguments(__doc__, folder=True, cases=",".join(CASES))
    for name in given.cases.split(","):
        began = time.process_time()
        posterior, remark = CASES[name](given.folder)
        print(f"===== {name}: {time.process_time() - began:.0f} CPU s\n{posterior}\n{remark}\n", flush=True)
