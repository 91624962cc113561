"""The stock recipe: NumPyro's own samplers around `diffeqsolve`, as one would write it without this package.

States are divided by their sd. The priors are Laplace(0, 1) or Bernoulli(0.5) x Normal(0, 1) on the
coefficients, LogNormal(0, 2) on x0 and LogNormal(-2, 1.5) on sigma. The library is quadratic in two states, and
the noise is log-normal. Call these with 64-bit floats enabled.
"""

import time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs, init_to_value

import uqsindy as uq


def scaled(data):
    """The data with each state divided by its sd and with time from zero, as `Data`."""
    run = data.runs[0]
    return uq.Data(run.x / run.x.std(axis=0), run.t - run.t[0], names=["u", "v"])


def same_priors(prior):
    """The arguments that give `uq.fit` the stock model's posterior. `prior` is "laplace" or "spike-slab"."""
    return {
        "library": uq.Polynomial(2),
        "prior": uq.Laplace(scale=1.0) if prior == "laplace" else uq.SpikeSlab(inclusion=0.5, scale=1.0),
        "noise": "lognormal",
        "x0_prior": dist.LogNormal(0, 2),
        "sigma_prior": dist.LogNormal(-2, 1.5),
        "process_noise": 0,
    }


def rate(t, x, xi):
    u, v = x
    return jnp.array([1.0, u, v, u * u, u * v, v * v]) @ xi


def model(t, y, prior):
    if prior == "laplace":
        xi = numpyro.sample("slab", dist.Laplace(0, 1).expand((6, 2)))
    else:
        on = numpyro.sample("on", dist.Bernoulli(0.5).expand((6, 2)))
        xi = on * numpyro.sample("slab", dist.Normal(0, 1).expand((6, 2)))
    numpyro.deterministic("xi", xi)
    x0 = numpyro.sample("x0", dist.LogNormal(0, 2).expand((2,)))
    sigma = numpyro.sample("sigma", dist.LogNormal(-2, 1.5).expand((2,)))
    path = diffrax.diffeqsolve(
        diffrax.ODETerm(rate),
        diffrax.Tsit5(),
        t[0],
        t[-1],
        None,
        x0,
        xi,
        saveat=diffrax.SaveAt(ts=t),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
        max_steps=1024,
        throw=False,
    ).ys
    numpyro.sample("y", dist.Normal(jnp.log(path), sigma, validate_args=False), obs=jnp.log(y))


def right_answer(posterior):
    """Starting values for the stock model: the best draw of one of our fits under `same_priors`."""
    sample = posterior.idata["posterior"].to_dataset()
    best = sample.isel(posterior.idata["sample_stats"]["lp"].argmax(["chain", "draw"]))
    xi = best["xi"].values
    return {"slab": xi, "on": 1 * (xi != 0), "x0": best["x0"].values[0], "sigma": best["sigma"].values}


def run_mcmc(data, prior, dense, start, draws, seed):
    """CPU seconds, with compilation, and the least ESS and worst R-hat of two chains."""
    from arviz_stats.base import array_stats  # Our own timed fits use this module, and must not pay for it.

    began, run = time.process_time(), data.runs[0]
    kernel = NUTS(model, dense_mass=dense, init_strategy=init_to_value(values=start))
    kernel = kernel if prior == "laplace" else DiscreteHMCGibbs(kernel, modified=True)
    mcmc = MCMC(
        kernel,
        num_warmup=draws,
        num_samples=draws,
        num_chains=2,
        chain_method="sequential",
        progress_bar=False,
    )
    # The Gibbs kernel would draw its switches from the prior, so it is given every start, on NUTS's own scale.
    free = start | {name: np.log(start[name]) for name in ("x0", "sigma")}
    starts = None if prior == "laplace" else {name: jnp.stack([value] * 2) for name, value in free.items()}
    with numpyro.validation_enabled(False):
        mcmc.run(jax.random.key(seed), run.t, run.x, prior, init_params=starts)
    samples = mcmc.get_samples(group_by_chain=True)
    series = np.concatenate([np.reshape(samples[name], (2, draws, -1)) for name in ("xi", "x0", "sigma")], axis=-1)
    seconds, series = time.process_time() - began, series.transpose(2, 0, 1)
    series = series[np.ptp(series, axis=(1, 2)) > 0]
    return {"seconds": seconds, "ess": array_stats.ess(series).min(), "rhat": array_stats.rhat(series).max()}
