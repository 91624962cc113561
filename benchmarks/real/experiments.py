"""Published models beside their published values: python -m benchmarks.real.experiments DATA_FOLDER"""

import time

import numpy as np
import numpyro.distributions as dist

import uqsindy as uq
from benchmarks.trials import arguments


def beside(draws, name, published):
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
    outcome = "holds" if low <= published <= high else "MISSES"
    return f"{name} = {middle:.3g} [{low:.3g}, {high:.3g}], which {outcome} {published:g}"


def viral_load(folder, **options):
    """Perelson et al. (1996): infectious and defective virus after a protease inhibitor."""
    known = uq.Known(
        equations={"T": "0.00429*Vi - delta*T", "Vi": "-c*Vi", "Vn": "480*delta*T - c*Vn"},
        observed={"V": "Vi + Vn"},
        x0={"T": 15061.32, "Vi": 1.86e6, "Vn": 0},
        signs={"c": "+", "delta": "+"},
    )
    posterior = uq.fit(uq.read_table(folder / "perelson.csv", time="time"), known=known, noise="lognormal", **options)
    return posterior, [beside(posterior.parameter(name), name, value) for name, value in (("c", 1.86), ("delta", 0.55))]


def measles(folder, **options):
    known = uq.Known(
        equations={"S": "-beta*S*I", "I": "beta*S*I - 0.5*I"},
        observed={"cases": "integral(beta*S*I)"},
        signs={"beta": "+"},
        positive=["S", "I"],
    )
    posterior = uq.fit(
        uq.read_table(folder / "measles_niamey.csv", time="week"), known=known, noise="counts", **options
    )
    start = posterior.sample["x0"].sel(state="S")
    return posterior, [beside(posterior.parameter("beta"), "beta", 9.2e-5), beside(start, "S0", 8800)]


def stat5(folder, ranges=False, **options):
    """Boehm et al. (2014): three ratios of eight hidden species. `ranges` gives the rates their published range."""
    k, r, c = "1.25e-7*kp*exp(-deg*t)", "(0.45/1.4)", 0.107
    equations = {
        "A": f"-2*{k}*A**2 - {k}*A*B + {r}*(2*eo*nAA + eh*nAB)",
        "B": f"-2*{k}*B**2 - {k}*A*B + {r}*(2*eo*nBB + eh*nAB)",
        "AA": f"{k}*A**2 - io*AA",
        "AB": f"{k}*A*B - ih*AB",
        "BB": f"{k}*B**2 - io*BB",
        "nAA": f"io*AA/{r} - eo*nAA",
        "nAB": f"ih*AB/{r} - eh*nAB",
        "nBB": f"io*BB/{r} - eo*nBB",
    }
    all_a, all_b = f"AB + {c}*A + 2*{c}*AA", f"AB + {1 - c}*B + 2*{1 - c}*BB"
    observed = {
        "pA": f"100*(AB + 2*{c}*AA)/({all_a})",
        "pB": f"100*(AB + 2*{1 - c}*BB)/({all_b})",
        "rA": f"100*({all_a})/({all_a} + {all_b})",
    }
    rates = ["kp", "deg", "eo", "eh", "io", "ih"]
    known = uq.Known(
        equations=equations,
        observed=observed,
        x0=dict.fromkeys(equations, 0) | {"A": 143.8668, "B": 63.7332},
        signs=dict.fromkeys(rates, "+"),
        priors=dict.fromkeys(rates if ranges else (), dist.LogUniform(1e-5, 1e5)),
    )
    posterior = uq.fit(uq.read_table(folder / "boehm.csv", time="time"), known=known, noise="normal", **options)
    best = posterior.idata["log_likelihood"]["y"].sum("observation").max().item()
    return posterior, [f"The best draw's log likelihood is {best:.2f}, and the published optimum -138.22."]


CASES = {function.__name__: function for function in (viral_load, measles, stat5)}
CASES["stat5_ranges"] = lambda folder, **options: stat5(folder, True, **options)

if __name__ == "__main__":
    given = arguments(__doc__, folder=True, cases=",".join(CASES), method="nuts", process_noise="0")
    for case in given.cases.split(","):
        began, process_noise = time.process_time(), 0 if given.process_noise == "0" else given.process_noise
        fitted, remarks = CASES[case](given.folder, method=given.method, process_noise=process_noise)
        print(f"===== {case}: {time.process_time() - began:.0f} CPU s\n{fitted}", *remarks, sep="\n", flush=True)
