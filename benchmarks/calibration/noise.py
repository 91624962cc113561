"""Simulation-based calibration with process noise and correlated noise: python -m benchmarks.calibration.noise

A damped oscillator, x' = a y and y' = -b x - c y, is measured in both states at 40 times. Each trial draws every
unknown from one fixed prior and simulates by the exact transition. Ranks of the truth among the draws must be uniform.
"""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import linalg, stats

import uqsindy as uq
from benchmarks.trials import arguments, show, sweep

T = 0.3 * np.arange(40)
KINDS = {"process": ("infer", 0), "correlated": (0, "infer"), "both": ("infer", "infer")}


def template(kind):
    """A model whose default priors come from a pilot record, and then stay as they are."""
    pilot = np.exp(-0.15 * T)[:, None] * np.c_[np.cos(T), -np.sin(T)] + np.random.default_rng(0).normal(0, 0.1, (40, 2))
    priors = {"a": dist.LogNormal(0, 0.2), "b": dist.LogNormal(0, 0.2), "c": dist.LogNormal(-1.2, 0.3)}
    return uq.Model(
        uq.Data(pilot, T, names=["x", "y"]),
        known=uq.Known(equations={"x": "a*y", "y": "-b*x - c*y"}, priors=priors),
        noise="normal",
        sigma_prior=dist.LogNormal(-2.3, 0.5),
        process_noise=KINDS[kind][0],
        noise_correlation=KINDS[kind][1],
    )


def simulate(model, truth, rng):
    drift = truth.xi[[model.basis.names.index(name) for name in ("x", "y")]].T
    step, x = linalg.expm(drift * T[1]), [truth.x0[0]]
    settled = (
        linalg.solve_continuous_lyapunov(drift, -np.diag(truth.process_noise**2)) if model.process_noise else 0 * step
    )
    for kick in rng.multivariate_normal([0, 0], settled - step @ settled @ step.T, len(T) - 1):
        x.append(step @ x[-1] + kick)
    noise = rng.standard_normal((len(T), 2))
    for i, (time, share) in enumerate(zip(truth.correlation_time, truth.correlated_share, strict=True)):
        covariance = (1 - share) * np.eye(len(T)) + share * np.exp(-np.abs(T[:, None] - T) / time)
        noise[:, i] = np.linalg.cholesky(covariance) @ noise[:, i]
    return uq.Data(x + truth.sigma * noise, T, names=["x", "y"])


def trial(kind, seed, method):
    model, rng = template(kind), np.random.default_rng(seed)
    truth, stored = model.priors.unknowns.values(rng.standard_normal(model.positions.size)), model.to_dict()
    stored["statement"]["data"] = simulate(model, truth, rng).to_dict()
    posterior = uq.fit(uq.Model.from_dict(stored), method=method, seed=seed, progress=False)
    true = {name: getattr(truth, name) for name in ("xi", "x0", "sigma", "process_noise")}
    true |= {"noise_time": truth.correlation_time, "noise_share": truth.correlated_share}
    ranks = {
        f"{name}{i}": rank
        for name, value in true.items()
        if value.size
        for i, rank in enumerate((posterior.sample[name].values < value).mean(axis=(0, 1))[value != 0])
    }
    return ranks | {"reliable": posterior.reliable}


def summary(table):
    rows = {}
    for kind, trials in table.groupby("kind", sort=False):
        ranks = trials.drop(columns=["kind", "seed", "method", "reliable"]).dropna(axis=1)
        least = min(stats.kstest(ranks[name], "uniform").pvalue for name in ranks)
        rows[kind] = {
            "trials": len(trials),
            "reliable": trials["reliable"].mean(),
            "coverage of 90%": ((ranks > 0.05) & (ranks < 0.95)).values.mean(),
            "least p-value, Bonferroni": min(least * ranks.shape[1], 1),
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    given = arguments(__doc__, method="nuts", trials=100, kinds=",".join(KINDS))
    kinds = given.kinds.split(",")
    jobs = [{"kind": kind, "seed": seed, "method": given.method} for kind in kinds for seed in range(given.trials)]
    show(summary(sweep("noise_calibration", trial, jobs, given.workers)))
