"""Theophylline beside the same hierarchical model in stock NumPyro: python -m benchmarks.speed.population DATA_FOLDER

Both fits are in a new process with no compilation cache. The stock chains start at the published values, with a dense
mass matrix. Their ESS is the least over the population's values, its spreads and the noise.
"""

import time

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value

import uqsindy as uq
from benchmarks.real.populations import ORAL, STATED, theophylline_data
from benchmarks.trials import arguments, show, sweep
from uqsindy.model.priors.variation import STATED_WIDTH, TYPICAL_SPREAD

# The logarithms of ka, CL and V. These priors rule out the answer in which absorption and elimination swap.
NAMES, CENTRES, WIDTH = ["ka", "CL", "V"], np.array([0.5, 1.0, 3.5]), 0.5
SIGMA = dist.LogNormal(0, 1)


def curve(t, dose, ka, clearance, volume):
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, x, __: jnp.array([-ka * x[0], ka * x[0] - clearance / volume * x[1]])),
        diffrax.Tsit5(),
        0.0,
        t[-1],
        None,
        jnp.array([dose, 0.0]),
        saveat=diffrax.SaveAt(ts=t),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
        max_steps=1024,
        throw=False,
    )
    return solution.ys[:, 1] / volume


def model(t, doses, y):
    typical = numpyro.sample("typical", dist.Normal(CENTRES, WIDTH))
    spread = numpyro.sample("spread", dist.LogNormal(np.log(TYPICAL_SPREAD), STATED_WIDTH).expand([3]))
    own = jnp.exp(typical + spread * numpyro.sample("deviation", dist.Normal().expand([len(t), 3])))
    loc = jax.vmap(curve)(t, doses, *own.T)
    numpyro.sample("y", dist.Normal(loc, numpyro.sample("sigma", SIGMA), validate_args=False), obs=y)


def stock(data, draws):
    from arviz_stats.base import array_stats

    jax.config.update("jax_enable_x64", True)
    t, y = np.array([run.t for run in data.runs]), np.array([run.x[:, 0] for run in data.runs])
    doses = np.array([np.sum(np.asarray(run.doses["gut"])[:, 1]) for run in data.runs])
    start = {"typical": np.log([1.57, 2.76, 31.5]), "spread": np.array([0.64, 0.27, 0.13]), "sigma": 0.69}
    kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=start | {"deviation": np.zeros((12, 3))}))
    mcmc = MCMC(
        kernel, num_warmup=draws, num_samples=draws, num_chains=2, chain_method="sequential", progress_bar=False
    )
    mcmc.run(jax.random.key(0), t, doses, y)
    samples = mcmc.get_samples(group_by_chain=True)
    series = np.dstack([samples[name] for name in start]).transpose(2, 0, 1)
    return array_stats.ess(series).min(), np.exp(np.median(series[:3], axis=(1, 2)))


def ours(data, _):
    priors = {name: dist.LogNormal(centre, WIDTH) for name, centre in zip(NAMES, CENTRES, strict=True)}
    known = uq.Known(equations=ORAL, **STATED | {"priors": priors})
    posterior = uq.fit(data, known=known, noise="normal", process_noise=0, varying=NAMES, sigma_prior=SIGMA)
    return posterior.idata.attrs["min_ess"], [float(posterior.parameter(name).median()) for name in NAMES]


def trial(folder, side, draws):
    ess, medians = globals()[side](theophylline_data(folder), draws)
    return {"cpu": time.process_time(), "ess": ess} | dict(zip(NAMES, medians, strict=True))


if __name__ == "__main__":
    given = arguments(__doc__, folder=True, draws=500)
    for side in ("ours", "stock"):
        job = {"folder": given.folder, "side": side, "draws": given.draws}
        show(sweep(f"population-{side}", trial, [job], 1).drop(columns=["folder", "draws"]))
