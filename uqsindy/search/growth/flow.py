"""The search's flow for a model with some offered terms added, in NumPy, so that trying a term compiles nothing."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...dynamics.forcing.signals import bezier
from ...dynamics.ode.moments import EMPTY
from ...library.offers import Offer
from ...model.grid import Grid
from ...model.observations import Measurements
from ..shooting import Shooting

_NUDGE = 1e-7
_MIDDLES = slice(1, None, 2)


class Added(NamedTuple):
    """An offer in a model. `slabs` (direction, equation) is what a unit of each of its coefficients adds to Ξ."""

    offer: Offer
    slabs: np.ndarray

    @property
    def size(self) -> int:
        """Its stretch of θ holds its inner unknowns, then a coefficient for each direction."""
        return len(self.offer.shape.unknowns) + len(self.slabs)

    def split(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return theta[..., : -len(self.slabs)], theta[..., -len(self.slabs) :]


def stretches(added: Sequence[Added], theta: np.ndarray) -> list[np.ndarray]:
    """θ, or any vector like it, cut into the model's own part and one for each added term."""
    sizes = [each.size for each in added]
    return np.split(theta, theta.shape[-1] - sum(sizes) + np.cumsum([0, *sizes], dtype=int)[:-1], axis=-1)


class Substeps(NamedTuple):
    """Every interval in equal steps of `length` (node, 1), with the time and inputs (half step, node, ...).

    On entering an interval the states jump to `carried @ x + doses`.
    """

    length: np.ndarray
    t: np.ndarray
    inputs: np.ndarray
    carried: np.ndarray
    doses: np.ndarray

    @classmethod
    def of(cls, grid: Grid, count: int) -> "Substeps":
        spans, shares, one = grid.spans, np.linspace(0, 1, 2 * count + 1)[:, None], np.eye(grid.y.shape[1])
        shares = np.zeros((3, 1)) if grid.step else shares  # A map takes one step, from where its interval starts.
        points = grid.inputs[None] if spans.inputs is None else spans.inputs.points.swapaxes(0, 1)
        lost, shifted, doses = (np.zeros(grid.y.shape) if part is None else part for part in spans.jump)
        carried = (1 - lost[..., None]) * one + shifted[..., None] * np.roll(one, 1, axis=1)
        t, inputs = spans.t + shares * spans.length, bezier(list(points), shares[..., None])
        return cls(spans.length[:, None] / (len(shares) // 2), t, inputs, carried, doses)


class TrialFlow:
    """Stands in for `Flow` in a smoother. It takes classical Runge-Kutta steps over all intervals at once."""

    def __init__(self, shooting: Shooting, added: Sequence[Added], substeps: Substeps) -> None:
        self.grid, self.basis, self.base = shooting.grid, shooting.model.basis, shooting.coordinates
        self.added, self.substeps, self._own = added, substeps, len(self.base.columns)

    def loc(self, data: Measurements, path: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.base.loc(data, path, theta[..., : self._own])

    def loc_slopes(
        self, data: Measurements, path: np.ndarray, theta: np.ndarray, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.base.loc_slopes(data, path, theta[..., : self._own], chosen)

    def sizes(self, theta: np.ndarray) -> np.ndarray:
        own, *rest = stretches(self.added, theta)
        sizes = [self.base.sizes(own)]
        for each, part in zip(self.added, rest, strict=True):
            inner, coefficients = each.split(part)
            sizes += [np.ones_like(inner) / [u.log_spread for u in each.offer.shape.unknowns]]
            sizes += [np.abs(coefficients)]
        return np.concatenate(sizes, axis=-1)

    def __call__(self, path: np.ndarray, theta: np.ndarray, steps: object = None) -> "TrialArrival":
        """θ is (unknown,), or (run, unknown) where the runs differ."""
        return (MapArrival if self.grid.step else TrialArrival)(
            self, path, theta if theta.ndim == 1 else theta[self.grid.run]
        )


class TrialArrival:
    """Where each interval ends, as `path`. Its derivatives are sums over the steps' `middles`, and cost more."""

    def __init__(self, flow: TrialFlow, path: np.ndarray, theta: np.ndarray) -> None:
        self._flow, base, steps = flow, flow.base, flow.substeps
        self._own, *rest = stretches(flow.added, theta)
        self._xi, self._inner = base.values(self._own)
        self._parts = [(each, *each.split(part)) for each, part in zip(flow.added, rest, strict=True)]
        before = base.unlink(path)[flow.grid.previous]
        x, self.middles = self._advance(np.einsum("nij,nj->ni", steps.carried, before) + steps.doses)
        x = x + EMPTY * base.logged
        self.path = base.link(x)
        self._into, self._out = np.where(base.logged, before, 1), np.where(base.logged, x, 1)[..., None]

    def _advance(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        h, middles = self._flow.substeps.length, []
        for at in range(0, len(self._flow.substeps.t) - 1, 2):
            first = self._rate(x, at)
            second = self._rate(x + h / 2 * first, at + 1)
            third = self._rate(x + h / 2 * second, at + 1)
            middles.append(x + h / 4 * (first + second))
            x = x + h / 6 * (first + 2 * (second + third) + self._rate(x + h * third, at + 2))
        return x, np.array(middles)

    def bend_to(self, path: np.ndarray) -> None:
        """Take the derivatives along a curve that does reach `path`, as the solution of a better model would.

        The defect is then the integral of what the rate lacks along that curve (the Alekseev-Groebner formula).
        """
        base, count = self._flow.base, len(self.middles)
        shares = (np.arange(count)[:, None, None] + 0.5) / count
        self.middles = self.middles + shares * (base.unlink(path) - base.unlink(self.path))

    def variables(self, x: np.ndarray, at: int | slice = _MIDDLES) -> dict[str, np.ndarray]:
        """The states x (..., node, state) by name, and the inputs at these half steps."""
        basis, inputs = self._flow.basis, self._flow.substeps.inputs[at]
        states = {name: x[..., i] for i, name in enumerate(basis.states)}
        return states | {name: inputs[..., i] for i, name in enumerate(basis.inputs)}

    def _design(self, x: np.ndarray, at: int | slice, inner: np.ndarray) -> np.ndarray:
        return self._flow.basis.design(x, self._flow.substeps.inputs[at], self._flow.substeps.t[at], inner)

    def _weighted(self, design: np.ndarray) -> np.ndarray:
        return design @ self._xi if self._xi.ndim == 2 else np.einsum("...nk,nke->...ne", design, self._xi)

    def _rate(self, x: np.ndarray, at: int | slice) -> np.ndarray:
        rate, variables = self._weighted(self._design(x, at, self._inner)), self.variables(x, at)
        for (offer, slabs), inner, coefficients in self._parts:
            rate += offer.value(variables, inner.T)[..., None] * (coefficients @ slabs)
        return rate

    def _slopes(self) -> np.ndarray:
        """The rate's derivative (step, node, equation, state)."""
        x, size = self.middles, self.path.shape[1]
        nudges = _NUDGE * (np.abs(x) + 1e-3 * np.where(np.isfinite(x[0]), np.abs(x[0]), 0).mean(axis=0) + 1e-100)
        rates = self._rate(x + nudges * np.eye(size + 1, size)[:, None, None], _MIDDLES)
        return np.moveaxis(rates[:-1] - rates[-1], 0, -1) / nudges[..., None, :]

    @cached_property
    def _propagators(self) -> tuple[np.ndarray, np.ndarray]:
        """How the end responds to the start (node, state, state), and to a rate in each step (step, node, ...)."""
        h = self._flow.substeps.length[..., None]
        half, one = h / 2 * self._slopes(), np.eye(self.path.shape[1])
        half = one + half @ (one + half @ (one + half / 3) / 2)
        carried, weights = one / self._out, []
        for step in half[::-1]:
            weights.append(carried @ step)
            carried = weights[-1] @ step
        return carried @ self._flow.substeps.carried * self._into[:, None], h * np.array(weights[::-1])

    def by_state(self) -> np.ndarray:
        return self._propagators[0]

    def by_terms(self, terms: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """(node, state, term): the effect of adding terms (step, node, term) to the equations in `direction`."""
        return (self._propagators[1] @ direction).transpose(1, 2, 0) @ terms.transpose(1, 0, 2)

    def by_unknowns(self, chosen: np.ndarray) -> np.ndarray:
        count = self._own.shape[-1]
        own, variables = chosen[chosen < count], self.variables(self.middles)
        rates = [self._rates_by_own(own)]
        for (offer, slabs), inner, coefficients in self._parts:
            value = offer.value(variables, inner.T)
            for nudge in _NUDGE * np.eye(inner.shape[-1]):
                change = (offer.value(variables, (inner + nudge).T) - value) / _NUDGE
                rates.append((change[..., None] * (coefficients @ slabs))[..., None])
            rates.append(value[..., None, None] * slabs.T)
        wanted = np.append(np.arange(len(own)), chosen[len(own) :] - count + len(own))
        return (self._propagators[1] @ np.concatenate(rates, axis=-1)[..., wanted]).sum(axis=0)

    def _rates_by_own(self, chosen: np.ndarray) -> np.ndarray:
        """(step, node, state, chosen): the rate's derivative by the model's own unknowns."""
        x, base, cells = self.middles, self._flow.base, self._flow.basis.allowed.size
        design, feeds = self._design(x, _MIDDLES, self._inner), base.matrix[:, chosen]
        rates = (design @ feeds[:cells].reshape(design.shape[-1], -1)).reshape(*x.shape, len(chosen))
        for unit, feed in zip(np.eye(self._inner.shape[-1]), feeds[cells:], strict=True):
            nudge = _NUDGE * np.abs(self._inner @ unit)[..., None] + 1e-100
            change = self._weighted(self._design(x, _MIDDLES, self._inner + nudge * unit) - design) / nudge
            rates += change[..., None] * feed
        return rates * base.free(self._own)[1][..., None, chosen]


class MapArrival(TrialArrival):
    """The same for a map, whose terms are taken at the start and give the end."""

    @property
    def _shift(self) -> np.ndarray:
        """Gives each earlier state the value of the next later one."""
        basis = self._flow.basis
        return np.eye(len(basis.states), k=-len(basis.direct)) * np.isin(basis.states, list(basis.earlier))[:, None]

    def _advance(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(self._flow.substeps.length > 0, self._rate(x, 0) + x @ self._shift.T, x), x[None]

    def bend_to(self, path: np.ndarray) -> None:
        """There is no curve between the ends."""

    @cached_property
    def _propagators(self) -> tuple[np.ndarray, np.ndarray]:
        steps, one = self._flow.substeps, np.eye(self.path.shape[1])
        moves = steps.length[..., None] > 0
        slopes = np.where(moves, self._slopes()[0] + self._shift, one) / self._out
        return slopes @ steps.carried * self._into[:, None], (moves * one / self._out)[None]
