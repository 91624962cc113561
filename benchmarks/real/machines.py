"""Free runs of three machines from nonlinearbenchmark.org: python -m benchmarks.real.machines DATA_FOLDER [NAME ...]

The score is the rms error of the most probable equations on the test record, given its input. The start is fitted
to the record's first rows, which do not count.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import uqsindy as uq

SILVERBOX_RATE = 610.35
# The exact ODE is fitted to the error of a free run, which is what is scored. Process noise would look one step ahead.
OPTIONS = {"noise": "normal", "process_noise": 0, "method": "gaussian"}


def free_run_error(equations, t, u, y, window, start):
    """`start` is a guess at the states, of which the first is the measured one."""

    def residuals(x0, rows):
        return equations.simulate(t[:rows], x0, {"u": (t, u)}, rtol=1e-7)[:, 0] - y[:rows]

    low = [0 if name in equations.basis.positive else -np.inf for name in equations.basis.states]
    fitted = least_squares(residuals, start, bounds=(low, np.inf), diff_step=1e-4, x_scale="jac", args=(window,))
    return np.sqrt(np.mean(residuals(fitted.x, len(t))[window:] ** 2))


def silverbox(folder, rows=2000, **options):
    u, y = pd.read_csv(folder / "silverbox.csv")[["u", "y"]].to_numpy().T
    t, train = np.arange(len(u)) / SILVERBOX_RATE, slice(41000, 41000 + rows)
    data = uq.Data(y[train], t[train], names=["y"], inputs={"u": u[train]})
    posterior = uq.fit(data, uq.Polynomial(3), time_order=2, **options)
    tests = slice(105712, 127400), slice(100, 40575), slice(100, 32100)
    errors = [free_run_error(posterior.equations, t[k], u[k], y[k], 50, [y[k][0], 0.1]) for k in tests]
    return posterior, "; ".join(f"{1e3 * error:.2f} mV" for error in errors)


def tanks(folder, **options):
    """Torricelli's law with linear corrections. Each tank spills above its rim, the upper one partly into the lower."""
    table = pd.read_csv(folder / "cascaded_tanks.csv")
    t = table["t"].to_numpy(float)
    data = uq.Data(table["y_train"], t, names=["y"], inputs={"u": table["u_train"]}, limits={"y": (None, 10)})
    known = uq.Known(
        equations={
            "upper": "pump*u - drain*sqrt(upper) + a*upper - 0.25*max(upper - 10, 0)",
            "y": "feed*sqrt(upper) - outlet*sqrt(y) + b*upper + c*y + offset"
            " + spill*max(upper - 10, 0) - 0.25*max(y - 10, 0)",
        },
        signs=dict.fromkeys(["pump", "drain", "feed", "outlet", "spill"], "+"),
        positive=["upper", "y"],
    )
    posterior = uq.fit(data, known=known, **options)
    u, y = table[["u_test", "y_test"]].to_numpy().T
    return posterior, f"{free_run_error(posterior.equations, t, u, y, 50, [y[0], 5]):.3f} V"


def emps(folder, every=20, **options):
    """Friction differs with the direction, and is not linear in the speed. The start is read off the first rows."""
    train, test = (pd.read_csv(folder / f"emps_{part}.csv") for part in ("train", "test"))
    means = train["u"].groupby(np.arange(len(train)) // every).mean()
    data = uq.Data(train["y"][::every], train["t"][::every], names=["y"], inputs={"u": means}, between="held")
    library = uq.Terms(["1", "u", "y_t", "sign(y_t)", "abs(y_t)", "y_t*abs(y_t)"])
    known = uq.Known(x0={"y": train["y"][0], "y_t": (train["y"][19] - train["y"][0]) / train["t"][19]})
    posterior = uq.fit(data, library, time_order=2, known=known, **options)
    t, u, y = test[["t", "u", "y"]].to_numpy().T
    return posterior, f"{1e3 * free_run_error(posterior.equations, t, u, y, 20, [y[0], 0.01]):.2f} mm"


if __name__ == "__main__":
    for machine in (silverbox, tanks, emps):
        if machine.__name__ in (sys.argv[2:] or [machine.__name__]):
            began = time.process_time()
            fitted, score = machine(Path(sys.argv[1]), **OPTIONS)
            print(f"== {machine.__name__}: {score}, in {time.process_time() - began:.0f} CPU s\n{fitted}\n", flush=True)
