"""The NumPyro model's log density as a function of θ, evaluated in batches."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.util import compute_log_probs

from ..library.expressions import name_of
from ..model.model import Model
from ..model.state_space import Filtered, Prediction, StateSpace
from ..numerics.compiled import Compiled
from ..numerics.threads import side_by_side

_WORTH_A_THREAD = 1000  # Microseconds in a batch.


def score(space: StateSpace, theta: jax.Array, switches: jax.Array) -> tuple[jax.Array, jax.Array, Prediction]:
    """The log joint density of θ, the log density of each measurement, and the prediction behind them."""
    values, log_jacobian = space.unknowns.constrain(jnp, theta, switches)
    predictions = []
    by_site, _ = compute_log_probs(lambda: predictions.append(space()), (), {}, values, sum_log_prob=False)
    total = log_jacobian + sum(part.sum() for part in by_site.values())
    return jnp.where(jnp.isfinite(total), total, -jnp.inf), by_site["y"], predictions[0]


def _evaluate(space: StateSpace, thetas: jax.Array, switches: jax.Array) -> dict[str, jax.Array]:
    def one(theta: jax.Array, switches: jax.Array) -> dict[str, jax.Array]:
        log_joint, pointwise, (loc, sd, path) = score(space, theta, switches)
        outputs = {"log_joint": log_joint, "pointwise": pointwise, "loc": loc, "sd": sd}
        if path is None:
            return outputs
        outputs["states"] = path[:, : space.unknowns.x0.known.shape[1]]
        return outputs | {"beliefs": path} if isinstance(space.likelihood, Filtered) else outputs

    return jax.vmap(one)(thetas, switches)


class Density:
    """A model, ready to be evaluated at many θ (draw, parameter).

    Attributes:
        cost: Roughly the microseconds that one evaluation takes. Budgets rest on this count of the work, and
            never on a clock, so that a seed always gives the same result.
        draw_cost: The same for a draw from a chart, which must also be mapped to θ.
    """

    def __init__(self, model: Model, refinement: int = 1) -> None:
        self.model, self.positions = model, model.positions
        self.space = model.space if refinement == 1 else model.refined(refinement)
        self.data = self.space.likelihood.data
        self.linked = self.data.readings.linked
        nodes, (terms, states) = len(self.data.y), model.basis.allowed.shape
        if model.system is None:
            self.runs = model.grid.runs
            functions = sum("(" in name for name in map(name_of, model.basis.terms))
            work = model.choices.steps.sum() * (
                states * terms
                + 40 * functions
                + (states**3 + states**2 * terms / 4) * model.process_noise
                + 40 * states * model.choices.correlated
            )
            if model.process_noise and not model.transition(False).is_ode:  # Each sigma point takes the step.
                work *= (2 * states + 1) / (6 if model.basis.step else 2)
            self.cost = 2 + float(work) * (0.012 if model.choices.stiff else 0.003)
        else:
            self.runs, self.cost = [slice(0, nodes)], 2 + 0.001 * nodes * terms * states
        runs, own = self.positions.local.shape
        self.draw_cost = self.cost + 0.1 * self.positions.size + 0.03 * runs * own**3 * bool(model.choices.varying)
        self.batch = 40 if self.cost < 40 else 16 if self.cost < 1000 else 8
        self._bind()

    def _bind(self) -> None:
        shapes = (self.batch, self.positions.size), (self.batch, len(self.positions.switched))
        self._kernel = Compiled(_evaluate, self.space, *map(np.zeros, shapes))

    def given(self, measured: np.ndarray) -> "Density":
        """A filter's density for only these of its readings (node, column). It shares the compiled code."""
        likelihood, other = self.space.likelihood, copy(self)
        assert isinstance(likelihood, Filtered)
        other.data = replace(self.data, readings=self.data.readings._replace(measured=measured))
        other.space = replace(self.space, likelihood=Filtered.of(other.data, likelihood.plan, likelihood.filter))
        other._bind()
        return other

    @property
    def is_cheap(self) -> bool:
        """Whether fitting one more mode costs little beside Python's own time."""
        return self.draw_cost < 100

    def batches(self, thetas: np.ndarray, switches: Any, names: Sequence[str]) -> Iterator[list[np.ndarray]]:
        """The named outputs, one batch of draws at a time."""
        count = len(thetas)
        padded = np.minimum(np.arange(-(-count // self.batch) * self.batch), count - 1)
        switches = np.broadcast_to(switches, (count, len(self.positions.switched)))[padded].astype(float)
        thetas = thetas[padded]

        def evaluate(start: int) -> list[np.ndarray]:
            outputs = self._kernel(thetas[start : start + self.batch], switches[start : start + self.batch])
            return [np.asarray(outputs[name])[: count - start] for name in names]

        starts = range(0, count, self.batch)
        return (side_by_side if self.cost * self.batch > _WORTH_A_THREAD else map)(evaluate, starts)

    def outputs(self, thetas: np.ndarray, switches: Any, *names: str) -> list[np.ndarray]:
        """Any of log_joint, pointwise, loc, sd, states and a filter's beliefs, for every draw."""
        return [np.concatenate(parts) for parts in zip(*self.batches(thetas, switches, names), strict=True)]

    def log_joint(self, thetas: np.ndarray, switches: Any) -> np.ndarray:
        return self.outputs(thetas, switches, "log_joint")[0]

    def log_likelihood(self, thetas: np.ndarray, switches: Any) -> np.ndarray:
        totals = np.concatenate([part.sum(axis=(1, 2)) for (part,) in self.batches(thetas, switches, ["pointwise"])])
        return np.where(np.isfinite(totals), totals, -np.inf)
