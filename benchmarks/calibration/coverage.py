"""Whether the probabilities mean what they say: python -m benchmarks.calibration.coverage

coverage: 90% intervals and forecast bands over noise draws of Lotka-Volterra.
sbc: simulation-based calibration of x' = a + b x + c x², with every prior fixed in advance.
null: white noise and random walks, which should give no terms or an unreliable verdict.
"""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import stats
from scipy.integrate import odeint

import uqsindy as uq
from benchmarks.peers import pysindy_sbr
from benchmarks.trials import arguments, scored_fit, show, solve, sweep, terms_of

RANKS = 99


def covered(draws, truth):
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return np.mean((low <= truth) & (truth <= high))


def coverage(seed, method):
    truth, data = uq.datasets.lotka_volterra_equations(), uq.datasets.lotka_volterra(seed)
    present = truth.xi != 0
    if method == "sbr":
        return {"coefficients": covered(pysindy_sbr(data, 2, seed)[:, present], truth.xi[present])}
    posterior, score = scored_fit(data, uq.Polynomial(2), terms_of(truth.coefficients), method=method, seed=seed)
    later = np.linspace(24.5, 36, 24)
    clean = solve(lambda u, v: [u - 0.1 * u * v, 0.075 * u * v - 1.5 * v], (10, 5), np.append(0, later))[1:]
    measured, forecast = (
        clean * np.random.default_rng([seed, 1]).lognormal(0, 0.1, clean.shape),
        posterior.predict(later),
    )

    def inside(values, band):
        return np.mean((band.values[0] <= values) & (values <= band.values[1]))

    return score | {
        "coefficients": covered(
            posterior.idata["posterior"]["xi"].values.reshape(-1, 6, 2)[:, present], truth.xi[present]
        ),
        "states": inside(clean, forecast.band(0.9)),
        "measurements": inside(measured, forecast.band(0.9, noise=True)),
    }


def sbc(seed):
    """Ranks of the truth among thinned draws, with ties broken at random, and each term's probability."""
    rng, t = np.random.default_rng([seed, 2]), np.linspace(0, 1, 12)
    xi = (rng.random(3) < 0.5) * rng.normal(0, 0.3, 3)
    start, sigma = rng.normal(0.5, 0.1), rng.lognormal(-3.5, 0.3)
    y = odeint(lambda x, _: xi @ x ** np.arange(3), start, t, rtol=1e-10)[:, 0] + rng.normal(0, sigma, len(t))
    priors = {
        "prior": uq.SpikeSlab(0.5, 0.3),
        "x0_prior": dist.Normal(0.5, 0.1),
        "sigma_prior": dist.LogNormal(-3.5, 0.3),
    }
    posterior, _ = scored_fit(
        uq.Data(y, t), uq.Polynomial(2), set(), noise="normal", process_noise=0, seed=seed, draws=150, **priors
    )
    sample = posterior.idata["posterior"]
    draws = np.column_stack([sample[name].values.reshape(600, -1) for name in ("xi", "x0", "sigma")])[::6][:RANKS]
    truth = np.append(xi, [start, sigma])
    ranks = (draws < truth).sum(axis=0) + rng.integers((draws == truth).sum(axis=0) + 1)
    terms = zip(posterior.inclusion["x"], xi != 0, strict=True)
    return dict(zip(("a", "b", "c", "x0", "sigma"), ranks, strict=True)) | {
        f"{kind}{i}": value
        for i, pair in enumerate(terms)
        for kind, value in zip(("probability", "present"), pair, strict=True)
    }


def report_sbc(table):
    ranks = table[["a", "b", "c", "x0", "sigma"]]
    print("Chi-squared p-values for uniform ranks in ten bins:")
    show(ranks.apply(lambda column: stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue))
    terms = pd.DataFrame({kind: table.filter(like=kind).values.ravel() for kind in ("probability", "present")})
    bins = terms.groupby(pd.cut(terms["probability"], np.linspace(0, 1, 6), include_lowest=True), observed=True)
    variance = bins["probability"].apply(lambda p: (p * (1 - p)).sum())
    show(bins.mean().assign(terms=bins.size(), z=(bins["present"].sum() - bins["probability"].sum()) / variance**0.5))


def null(kind, states, seed):
    kicks = np.random.default_rng([seed, states]).standard_normal((100, states))
    data = uq.Data(kicks.cumsum(axis=0) if kind == "walk" else kicks, np.linspace(0, 10, 100))
    posterior, score = scored_fit(data, uq.Polynomial(2), set(), method="gaussian")
    # A rough approximation is no verdict on the data, so it does not count as one.
    refused = any(words in note for note in posterior.notes for words in ("does not fit", "told from a random walk"))
    return score | {"passes": score["exact"] or (kind == "walk" and refused)}


if __name__ == "__main__":
    given = arguments(__doc__, parts="coverage,sbc,null", method="nuts", seeds=200, first=0)
    if "coverage" in given.parts:
        jobs = [{"seed": seed, "method": given.method} for seed in range(given.first, given.first + given.seeds)]
        show(sweep(f"coverage-{given.method}-{given.first}", coverage, jobs, given.workers).mean(numeric_only=True))
    if "sbc" in given.parts:
        report_sbc(sweep("sbc", sbc, [{"seed": seed} for seed in range(given.seeds)], given.workers))
    if "null" in given.parts:
        jobs = [
            {"kind": kind, "states": n, "seed": seed}
            for n in (1, 2, 3)
            for kind in ("white", "walk")
            for seed in range(20)
        ]
        show(
            sweep("null", null, jobs, given.workers).groupby(["kind", "states"])[["exact", "passes", "confident"]].sum()
        )
