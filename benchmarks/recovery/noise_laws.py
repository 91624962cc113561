"""The double well dx = (x - x³) dt + √(1 + x²) dW: are its four terms found, and do the intervals cover them?

    python -m benchmarks.recovery.noise_laws [--peer PYTHON]

PYTHON is an interpreter that has StochasticForceInference, which then gets the same records and drift library.
"""

import json
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import uqsindy as uq
from benchmarks.trials import arguments, scored_fit, show, sweep, terms_of

STEP, SUBSTEPS = 0.04, 100
DRIFT, DIFFUSION = {"x": 1, "x**3": -1}, {"1": 1, "x**2": 1}
LEVELS = 0.0, 0.1


def record(seed, level, rows):
    """By Euler and Maruyama's rule, with measurement noise as a share of the path's sd."""
    rng, h, x, path = np.random.default_rng(seed), STEP / SUBSTEPS, 1.0, []
    for kicks in math.sqrt(h) * rng.standard_normal((rows, SUBSTEPS)):
        path.append(x)
        for kick in kicks.tolist():
            x += (x - x * x * x) * h + math.sqrt(1 + x * x) * kick
    return path + level * np.std(path) * rng.standard_normal(rows)


def trial(seed, level, rows, degree, method, noise):
    data = uq.Data(record(seed, level, rows), STEP * np.arange(rows))
    drift = {("x", term) for term in DRIFT}
    posterior, score = scored_fit(
        data, uq.Polynomial(degree), drift, diffusion=uq.Polynomial(degree - 1), method=method, noise=noise, seed=seed
    )
    table = posterior.coefficients(0.9)
    truth = {("x", term): value for term, value in DRIFT.items()}
    truth |= {("g2(x)", term): value for term, value in DIFFUSION.items()}
    rows = table.loc[list(truth)]
    values = np.array(list(truth.values()))
    errors = (rows["mean_if_present"] - values) / rows["sd_if_present"]
    return {
        "drift": score["exact"],
        "exact": score["exact"] and terms_of(posterior.diffusion.coefficients) == {("x", term) for term in DIFFUSION},
        "covered": ((rows["lower_if_present"] <= values) & (values <= rows["upper_if_present"])).mean(),
        **{f"z {equation} {term}": z for (equation, term), z in errors.items()},
        **{name: score[name] for name in ("reliable", "seconds", "note")},
    }


def peer_table(python, jobs):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "records.npy"), [record(job["seed"], job["level"], job["rows"]) for job in jobs])
        command = [python, Path(__file__).with_name("sfi_peer.py"), path, str(STEP), str(jobs[0]["degree"])]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    exact = pd.DataFrame({name: [powers == [1, 3] for powers in each] for name, each in found.items()})
    return exact.groupby(np.array([job["level"] for job in jobs])).sum()


if __name__ == "__main__":
    args = arguments(__doc__, seeds=10, rows=25_000, degree=5, method="nuts", noise="auto", peer="")
    settings = {"rows": args.rows, "degree": args.degree, "method": args.method, "noise": args.noise}
    jobs = [{"seed": seed, "level": level} | settings for level in LEVELS for seed in range(args.seeds)]
    table = sweep("noise_laws", trial, jobs, args.workers)
    print(f"Of {args.seeds} records at each level of measurement noise:")
    show(table.groupby("level")[["drift", "exact", "reliable"]].sum())
    print("The share of 90% intervals that cover, the mean error in posterior sds, and CPU seconds:")
    show(table.groupby("level")[["covered", *table.filter(like="z "), "seconds"]].mean())
    if args.peer:
        print("Records whose drift StochasticForceInference gets exactly:")
        show(peer_table(args.peer, jobs))
