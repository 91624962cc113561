"""The three likelihoods. Each predicts the location and spread of every measurement."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpyro

from ..dynamics.ode.solvers import identity, product
from ..dynamics.ode.stepping import Schedule, march
from ..dynamics.ode.transitions import Ode
from .families import Family
from .priors.unknowns import Unknowns, Values


class Prediction(NamedTuple):
    """`loc` and `sd` are (node, measured state) on the link's scale. `path` starts with all the states."""

    loc: Any
    sd: Any
    path: Any


class Measurements(eqx.Module):
    """The values (node, measured state), with a harmless stand-in wherever `measured` is false.

    `errors` holds known error bars on the link's scale, and 0 where there is none.
    """

    y: Any
    measured: Any
    errors: Any
    background: Any
    noise: Family = eqx.field(static=True)

    def sd(self, xp: Any, loc: Any, sigma: Any) -> Any:
        return xp.where(self.errors > 0, self.errors, self.noise.sd(xp, loc, sigma, self.background))


class Likelihood(eqx.Module):
    """The search linearises `predict`, and the model scores the data against it."""

    data: Measurements

    def predict(self, values: Values) -> Prediction:
        raise NotImplementedError


class LinearSystem(Likelihood):
    """b = Gξ + noise for each equation, with `design` as (row, term, equation)."""

    design: Any

    def predict(self, values: Values) -> Prediction:
        loc = (self.design * values.xi).sum(axis=1)
        return Prediction(loc, self.data.sd(jnp, loc, values.sigma), None)


class ExactODE(Likelihood):
    """y = x0 + ∫ Θ(x) Ξ dt + noise."""

    plan: Schedule
    motion: Ode = eqx.field(static=True)

    def predict(self, values: Values) -> Prediction:
        nodes, width = self.data.y.shape
        path = march(self._step, nodes, values.x0, (values.xi, values.parameters), self.plan)
        loc = jnp.log(path[:, :width]) if self.data.noise.logarithmic else path[:, :width]
        return Prediction(loc, self.data.sd(jnp, loc, values.sigma[:width]), path)

    @property
    def _step(self) -> Any:
        motion = self.motion
        return lambda x, row, law: motion.step(x, row[0], law)


class NoisyODE(ExactODE):
    """dx = Θ(x) Ξ dt + q dW, with the states between measurements summed out by an extended Kalman filter.

    Each measurement is predicted from those before it. At q = 0 this is `ExactODE`. Under log-normal noise
    the process noise acts on the log of the measured states. A row of `path` holds the filtered state, its
    covariance, and the location and sd that were predicted.
    """

    def predict(self, values: Values) -> Prediction:
        (nodes, width), size = self.data.y.shape, values.x0.shape[1]
        starts = jnp.pad(values.x0, ((0, 0), (0, size**2 + 2 * width)))
        law = ((values.xi, values.parameters), values.sigma, values.process_noise, self.data.background)
        path = march(partial(_filter_step, self.motion, self.data.noise), nodes, starts, law, self.plan)
        return Prediction(path[:, -2 * width : -width], path[:, -width:], path)


def _filter_step(motion: Ode, noise: Family, carry: Any, row: Any, law: Any) -> Any:
    (span, (y, measured, errors)), (dynamics, sigma, q, background) = row, law
    size, width, draws = len(q), len(y), carry.shape[1:]
    before, covariance = carry[:size], carry[size : size + size**2].reshape(size, size, *draws)
    x, one = motion.step(before, span, dynamics), identity(before)
    spread = motion.sensitivity((before + x) / 2, span, dynamics)
    logged = one[: width * noise.logarithmic].any(axis=0)
    if logged.any():
        spread *= jnp.where(logged, before, 1) / jnp.where(logged, x, 1)[:, None]
        x = jnp.where(logged, jnp.log(jnp.where(logged, x, 1)), x)
    # Simpson's rule for the noise that builds up during the step.
    kick = q**2 * span.length / 6
    covariance = product(product(spread, covariance + one * 2 * kick), spread.swapaxes(0, 1))
    covariance += (spread + one) * kick + ((spread + one) * kick).swapaxes(0, 1)

    locs, sds = [], []
    for i in range(width):
        variance = jnp.where(errors[i] > 0, errors[i], noise.sd(jnp, x[i], sigma[i], background[i])) ** 2
        locs.append(x[i])
        sds.append(jnp.sqrt(covariance[i, i] + variance))
        surprise = y[i] - x[i]
        trust = noise.weight(surprise / sds[i])
        column = (covariance[:, i] + covariance[i]) / 2
        gain = measured[i] * column / (covariance[i, i] + variance / trust)
        x, covariance = x + gain * surprise, covariance - gain[:, None] * column
    if logged.any():
        x = jnp.where(logged, jnp.exp(jnp.where(logged, x, 0)), x)
    return jnp.concatenate([x, covariance.reshape(-1, *draws), jnp.stack(locs + sds)])


class StateSpace(eqx.Module):
    """The NumPyro model. Its arrays are arguments to compiled code, so like data sets share that code."""

    unknowns: Unknowns
    likelihood: Likelihood

    def __call__(self) -> Prediction:
        values = self.unknowns.sample()
        for name, value in values._asdict().items():
            if value.size:
                numpyro.deterministic(name, value)
        prediction, data = self.likelihood.predict(values), self.likelihood.data
        with numpyro.handlers.mask(mask=data.measured):
            numpyro.sample("y", data.noise.distribution(prediction.loc, prediction.sd), obs=data.y)
        return prediction
