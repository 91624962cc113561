"""Interval coverage and held-out forecasts: python -m benchmarks.fields.posterior DATA_FOLDER"""

import argparse
import time

import numpy as np

import uqsindy as uq
from benchmarks.fields.cases import FILES, load


def coverage(case, draws, method):
    """Whether each true coefficient is in its interval, whether the truth leads, and the time."""
    inside, leads, started = [], [], time.process_time()
    for seed in range(draws):
        posterior = uq.fit(case.noisy(0.2, seed), case.library, method=method, seed=seed, progress=False)
        xi = posterior.idata.posterior["xi"].sel(equation="u", term=list(case.truth["u"]))
        lower, upper = xi.quantile([0.05, 0.95], dim=("chain", "draw")).values
        truth = np.array(list(case.truth["u"].values()))
        inside.append((lower <= truth) & (truth <= upper))
        found = posterior.equations.coefficients["u"]
        leads.append(set(found.index[found != 0]) == set(case.truth["u"]))
    return np.array(inside), np.mean(leads), (time.process_time() - started) / draws


def held_out(case, level, draws, method):
    """Fit Burgers up to t = 6 and forecast to 10: the median's error, and the band's coverage."""
    errors, covered = [], []
    for seed in range(draws):
        field = case.noisy(level, seed)
        early = field.t <= 6
        seen = uq.Field(field.values[0, early], t=field.t[early], x=field.x)
        forecast = uq.fit(seen, case.library, method=method, progress=False).predict(field.t[~early])
        truth, (lower, upper) = case.values["u"][~early], forecast.band(0.9).values[:, :, 0]
        errors.append(np.linalg.norm(forecast.median.values[:, 0] - truth) / np.linalg.norm(truth))
        covered.append(np.mean((lower <= truth) & (truth <= upper)))
    return np.median(errors), np.mean(covered)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--method", default="nuts")
    options = parser.parse_args()
    print("| Field | Covered | True model first | CPU s a fit |\n|---|---|---|---|")
    pooled = []
    for name in FILES:
        inside, leads, spent = coverage(load(name, options.folder), options.draws, options.method)
        pooled += inside.ravel().tolist()
        print(f"| {name} | {inside.mean():.1%} | {leads:.0%} | {spent:.2f} |", flush=True)
    print(f"| pooled | {np.mean(pooled):.1%} | | |\n")
    for level in (0.01, 0.2):
        error, covered = held_out(load("burgers", options.folder), level, 10, options.method)
        print(
            f"Burgers forecast at {level:.0%} noise: error {error:.2%}, and the 90% band holds "
            f"{covered:.0%} of the truth"
        )
