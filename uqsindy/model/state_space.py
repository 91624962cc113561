"""The model as numbers: the unknowns, and a likelihood that predicts the location and spread of each reading."""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro

from ..dynamics.ode.stepping import Schedule, march
from ..dynamics.ode.transitions import Transition
from ..numerics.compiled import Module
from .filter import Filter, NoiseLaw
from .observations import Measurements
from .priors.unknowns import Unknowns, Values

Law = tuple[jax.Array, jax.Array]


class Prediction(NamedTuple):
    """`loc` and `sd` are (node, column) on the link's scale. A row of `path` starts with all the states."""

    loc: Any
    sd: Any
    path: Any


class Likelihood(Module):
    """The charts linearise `predict`, and the model scores the data against it."""

    data: Measurements

    def predict(self, values: Values, own: Law | None) -> Prediction:
        """`own` is each run's own Ξ and inner parameters, if the runs differ."""
        raise NotImplementedError


class LinearSystem(Likelihood):
    """b = Gξ + noise for each equation, with `design` as (row, term, equation)."""

    design: Any

    def predict(self, values: Values, own: Law | None) -> Prediction:
        loc = (self.design * values.xi).sum(axis=1)
        return Prediction(loc, self.data.sd(jnp, loc, values.sigma), None)


class Exact(Likelihood):
    """The states follow the transition exactly, and the readings have independent noise."""

    plan: Schedule
    transition: Transition = eqx.field(static=True)

    def predict(self, values: Values, own: Law | None) -> Prediction:
        law = values.xi, values.parameters
        path = march(partial(_exact_step, self.transition), len(self.data.y), values.x0, law, self.plan, own)
        loc = self.data.loc(jnp, path, values.parameters if own is None else own[1][self.data.readings.run])
        return Prediction(loc, self.data.sd(jnp, loc, values.sigma), path)


def _exact_step(transition: Transition, x: jax.Array, row: Any, law: Any) -> jax.Array:
    return transition.step(x, row[0], law)


class Filtered(Likelihood):
    """With process noise or correlated noise, each reading is predicted from those before it.

    A row of `path` is the filter's packed `Belief`.
    """

    plan: Schedule
    filter: Filter = eqx.field(static=True)

    @classmethod
    def of(cls, data: Measurements, plan: Schedule, filter: Filter) -> "Filtered":
        """Each step carries the readings that it heads for, which count once it arrives."""
        node, arrives = plan.marks[:, 0], plan.marks[:, 3:] > 0
        readings = jax.tree.map(lambda values: values[node], data.readings._replace(y=None, run=None))
        return cls(
            data, plan._replace(rows=(plan.rows[0], readings._replace(measured=readings.measured & arrives))), filter
        )

    def predict(self, values: Values, own: Law | None) -> Prediction:
        sizes = NoiseLaw(
            values.sigma, self.data.background, values.process_noise, values.correlation_time, values.correlated_share
        )
        law = (values.xi, values.parameters), sizes
        path = march(self.filter, len(self.data.y), self.filter.start(values.x0), law, self.plan, own and (own, None))
        width = self.filter.width
        return Prediction(path[:, -2 * width : -width], path[:, -width:], path)


class StateSpace(Module):
    """The NumPyro model. Its arrays are arguments to compiled code, so like data sets share that code."""

    unknowns: Unknowns
    likelihood: Likelihood

    def __call__(self) -> Prediction:
        values = self.unknowns.sample()
        for name, value in values._asdict().items():
            if value.size:
                numpyro.deterministic(name, value)
        prediction, data = self.likelihood.predict(values, self.unknowns.law_by_run(jnp, values)), self.likelihood.data
        with numpyro.handlers.mask(mask=data.measured):
            numpyro.sample("y", data.distribution(prediction.loc, prediction.sd), obs=data.y)
        return prediction
