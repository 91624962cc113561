"""Small stated models against tempered SMC from their priors: python -m benchmarks.calibration.stated

The reference shares nothing with the package. It integrates the equations by its own Runge-Kutta steps, and moves
its particles by differential evolution. Times are few and uneven, and most models have hidden states.
The gap is the largest difference in the 5%, 50% and 95% quantiles of a log parameter, in posterior sds.
"""

import numpy as np
import numpyro.distributions as dist
from scipy.optimize import brentq
from scipy.special import logsumexp

import uqsindy as uq
from benchmarks.trials import arguments, show, sweep

ROWS, STEPS, PARTICLES, MOVES = 12, 160, 5000, 8
PRIOR_SD, NOISE, NOISE_SD = 1.0, 0.05, 1.0

# The equations, the start, the measured state, the true unknowns and the length of the record.
MODELS = {
    "oral": ({"a": "-ka*a", "b": "kv*a - ke*b"}, [1, 0], "b", {"ka": 1.5, "kv": 1.0, "ke": 0.3}, 8),
    "chain": ({"a": "-k1*a", "b": "k1*a - k2*b", "c": "k2*b"}, [1, 0, 0], "c", {"k1": 2.0, "k2": 0.4}, 8),
    "exchange": ({"a": "-(k1 + ke)*a + k2*b", "b": "k1*a - k2*b"}, [1, 0], "a", {"k1": 1, "k2": 0.5, "ke": 0.4}, 8),
    "sir": ({"s": "-b*s*i", "i": "b*s*i - g*i"}, [0.99, 0.01], "i", {"b": 1.8, "g": 0.5}, 10),
    "seir": (
        {"s": "-b*s*i", "l": "b*s*i - k*l", "i": "k*l - g*i"},
        [0.97, 0, 0.03],
        "i",
        {"b": 2.5, "k": 1.0, "g": 0.5},
        10,
    ),
    "sirs": ({"s": "w*(1 - s - i) - b*s*i", "i": "b*s*i - g*i"}, [0.98, 0.02], "i", {"b": 2, "g": 0.7, "w": 0.2}, 12),
    "enzyme": ({"s": "-v*s/(k + s)"}, [2], "s", {"v": 0.8, "k": 0.6}, 5),
    "binding": ({"a": "-k1*a*a + k2*c", "c": "k1*a*a - k2*c"}, [1, 0], "c", {"k1": 1.2, "k2": 0.3}, 4),
    "logistic": ({"x": "r*x*(1 - x/k)"}, [0.05], "x", {"r": 0.9, "k": 1.3}, 8),
    "gene": ({"m": "1 - dm*m", "p": "k*m - dp*p"}, [0, 0], "p", {"dm": 1.6, "k": 1.0, "dp": 0.35}, 10),
    "forced": ({"x": "v", "v": "-k*x - c*v + cos(w*t)"}, [0, 0], "x", {"k": 1.8, "c": 0.4, "w": 0.8}, 10),
    "predator": ({"h": "a*h - h*p", "p": "h*p - d*p"}, [1.5, 0.5], "h", {"a": 0.9, "d": 1.2}, 8),
}


def centres(truth):
    """The priors' log medians. Unknowns of like size share one, so that they can swap."""
    return dict.fromkeys(truth, np.log(0.7))


def simulate(name, unknowns, t):
    """The measured state (particle, time), for unknowns by name."""
    equations, start, seen, _, length = MODELS[name]
    codes = [compile(text, name, "eval") for text in equations.values()]

    def rate(now, x):
        scope = {"t": now, "cos": np.cos} | unknowns | dict(zip(equations, x, strict=True))
        return np.array([eval(code, scope) + 0 * x[0] for code in codes])  # The benchmark's own constants.

    x = np.outer(start, np.ones(np.size(next(iter(unknowns.values())))))
    values = [x[list(equations).index(seen)]]
    for first, last in zip(t, t[1:], strict=False):
        count = int(np.ceil(STEPS * (last - first) / length))
        h = (last - first) / count
        for now in first + h * np.arange(count):
            k1 = rate(now, x)
            k2 = rate(now + h / 2, x + h / 2 * k1)
            k3 = rate(now + h / 2, x + h / 2 * k2)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(now + h, x + h * k3))
        values.append(x[list(equations).index(seen)])
    return np.transpose(values)


def smc(log_likelihood, size, rng):
    """Equally weighted draws under a standard normal prior."""
    z, heat = rng.standard_normal((PARTICLES, size)), 0.0
    height = log_likelihood(z)
    while heat < 1:

        def spare(step, height=height):
            return 2 * logsumexp(step * height) - logsumexp(2 * step * height) - np.log(0.6 * PARTICLES)

        step = 1 - heat if spare(1 - heat) > 0 else brentq(spare, 0, 1 - heat)
        weights = np.exp(step * height - logsumexp(step * height))
        picked = np.searchsorted(np.cumsum(weights)[:-1], (np.arange(PARTICLES) + rng.random()) / PARTICLES)
        z, height, heat = z[picked], height[picked], min(heat + step + 1e-12, 1)
        for _ in range(MOVES * (1 + 4 * (heat == 1))):
            reach = rng.choice([1, 0.5, 0.2, 0.05], (PARTICLES, 1))  # A whole difference jumps between modes.
            moved = z + reach * (rng.permutation(z) - rng.permutation(z)) + 1e-4 * rng.standard_normal(z.shape)
            there = log_likelihood(moved)
            gain = heat * (there - height) + ((z**2).sum(axis=1) - (moved**2).sum(axis=1)) / 2
            taken = gain > -rng.exponential(size=PARTICLES)
            z[taken], height[taken] = moved[taken], there[taken]
    return z


def trial(name, seed):
    (equations, start, seen, truth, length), rng = MODELS[name], np.random.default_rng(seed)
    t = length * np.append(0, np.sort(rng.uniform(0.1, 1, ROWS - 1)) ** 2)
    clean = simulate(name, truth, t)[0]
    sd, middle = NOISE * clean.std(), np.array(list(centres(truth).values()))
    y = clean + sd * rng.standard_normal(ROWS)

    def log_likelihood(z):
        unknowns = dict(zip(truth, np.exp(middle + PRIOR_SD * z[:, 1:]).T, strict=True))
        sigma = sd * np.exp(NOISE_SD * z[:, 0])
        with np.errstate(all="ignore"):
            height = -((simulate(name, unknowns, t) - y) ** 2).sum(axis=1) / 2 / sigma**2 - ROWS * np.log(sigma)
        return np.where(height > -1e9, height, -1e9)

    reference = middle + PRIOR_SD * smc(log_likelihood, 1 + len(truth), rng)[:, 1:]
    priors = {unknown: dist.LogNormal(centre, PRIOR_SD) for unknown, centre in centres(truth).items()}
    posterior = uq.fit(
        uq.Data(y, t, names=[seen]),
        known=uq.Known(equations=equations, x0=dict(zip(equations, start, strict=True)), priors=priors),
        noise="normal",
        process_noise=0,
        sigma_prior=dist.LogNormal(np.log(sd), NOISE_SD),
        seed=seed,
        progress=False,
    )
    ours = np.log([np.ravel(posterior.parameter(unknown)) for unknown in truth]).T
    # With several modes the median may lie in the gap between them, so their weights are compared instead.
    modes = posterior.modes()
    levels = [0.05, 0.5, 0.95] if len(modes) == 1 else [0.05, 0.95]
    gap = np.abs(np.quantile(ours, levels, axis=0) - np.quantile(reference, levels, axis=0)) / reference.std(axis=0)
    between = np.quantile(reference, [0.05, 0.95], axis=0).mean(axis=0)
    weight_gap = np.abs((ours > between).mean(axis=0) - (reference > between).mean(axis=0)).max()
    return {"gap": gap.max(), "weight_gap": weight_gap, "modes": len(modes), "reliable": posterior.reliable}


if __name__ == "__main__":
    given = arguments(__doc__, models=",".join(MODELS), seed=0)
    show(
        sweep("stated", trial, [{"name": name, "seed": given.seed} for name in given.models.split(",")], given.workers)
    )
