"""Pool the studies' results and draw their figure: python -m benchmarks.recovery.trust docs/img/recovery.png

Run odebench.py, chaos.py and calibration.py first. PySINDy is drawn too if it was run with `--method pysindy`.
"""

import sys

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.recovery.chaos import ODR_BINDY
from benchmarks.trials import RESULTS

STUDIES = ("odebench", "lorenz", "rossler", "vanderpol", "coverage", "growth")


def pooled():
    tables = (pd.read_csv(path) for study in STUDIES for path in RESULTS.glob(f"{study}*.csv"))
    fits = pd.concat(table for table in tables if "reliable" in table)
    reliable = fits[fits["reliable"]]
    print(f"{len(reliable)} of {len(fits)} fits are reliable ({len(reliable) / len(fits):.1%}).")
    print(f"{reliable['confident_false'].sum()} of their {reliable['confident'].sum()} terms above 0.99 are false.")


def draw(path):
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    tables = {
        path.stem: pd.read_csv(path).groupby("level").sum(numeric_only=True) for path in RESULTS.glob("odebench-*")
    }
    ours = tables["odebench-gaussian"]
    labels = [f"{100 * level:g}" for level in ours.index]
    left.plot(labels, ours["exact"].values, "o-", label="uqsindy")
    for method in ("weak", "weak ensemble", "default") if "odebench-pysindy" in tables else ():
        left.plot(labels, tables["odebench-pysindy"][method].values, "s--", label=f"PySINDy, {method}")
    left.set(title="ODEBench", xlabel="noise (%)", ylabel="exact, of 35", ylim=(0, 36))
    lorenz = pd.read_csv(RESULTS / "lorenz-gaussian.csv").groupby(["length", "level"])["exact"].mean()
    for length, colour in ((10, "C0"), (5, "C4")):
        levels = lorenz[length].index
        right.plot(100 * levels, lorenz[length].values, "o-", color=colour, label=f"uqsindy, length {length}")
        right.plot(100 * levels, [ODR_BINDY[length, level] for level in levels], "s--", color=colour, label="ODR-BINDy")
    right.set(title="Lorenz", xlabel="noise (%)", ylabel="share exact", ylim=(0, 1.03), xticks=100 * levels)
    for axes in (left, right):
        axes.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    pooled()
    draw(sys.argv[1])
