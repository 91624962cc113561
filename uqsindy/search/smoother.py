"""Multiple shooting: fit the state at every node together with the coefficients.

The ODE holds only up to a defect of size q in each interval. A large q smooths away the likelihood's local
modes, and a small one gives the exact ODE. The states' normal equations are banded, so the cost is linear.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..model.observations import Direct, Measurements
from ..model.priors.switches import SwitchPrior
from ..numerics.algebra import invert, log_det, triangle, with_target
from .banded import Defects, Reduced, Rows, eliminate
from .flow import Arrival, Flow
from .subsets import LinearEvidence

_ROBUST_DF = 4


class Estimate(NamedTuple):
    """The states `path` (node, state) on the link's scale, the unknowns, and which of those are present.

    Where runs differ, `offsets` (run, unknown) takes the population's unknowns to each run's own.
    """

    path: np.ndarray
    theta: np.ndarray
    support: np.ndarray
    evidence: float = -np.inf
    offsets: np.ndarray | float = 0.0

    @property
    def by_run(self) -> np.ndarray:
        """The unknowns that the path follows: (run, unknown), or (unknown,) where the runs share them."""
        return self.theta + self.offsets * self.support


class Anchors(NamedTuple):
    """Normal priors (node, state) on the states: each run's start, and a weak one that keeps steps finite."""

    centre: np.ndarray
    precision: np.ndarray
    damping: np.ndarray


@dataclass(frozen=True, eq=False)
class Smoother:
    """One setting of the noise `sd` (node, column) and the defect scale `q` (node, state).

    If `robust`, defects have heavy tails, so that a stretch which is sampled too sparsely does no harm.
    """

    flow: Flow
    data: Measurements
    anchors: Anchors
    prior: SwitchPrior
    positive: np.ndarray
    steps: np.ndarray
    sigma: np.ndarray
    sd: np.ndarray
    q: np.ndarray
    robust: bool

    def residuals(self, path: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self.data.residuals(self.flow.loc(self.data, path, theta), self.sd)

    def _unknowns(self, estimate: Estimate) -> np.ndarray:
        """What a fit moves, each with a standard normal prior."""
        return np.where(estimate.support & ~(self.positive & (estimate.theta < 0)), estimate.theta, 0)

    def _estimate(self, path: np.ndarray, unknowns: np.ndarray, support: np.ndarray, evidence: float) -> Estimate:
        return Estimate(path, unknowns, support, evidence)

    def _by_run(self, unknowns: np.ndarray) -> np.ndarray:
        return unknowns

    def cost(self, path: np.ndarray, unknowns: np.ndarray, arrival: Arrival) -> float:
        """Minus the log density of the path and the unknowns, up to a constant."""
        squares = np.fmin((((path - arrival.path) / self.q) ** 2).sum(axis=1), 1e12)
        df = _ROBUST_DF + path.shape[1]
        defects = df * np.log1p(squares / df).sum() if self.robust else squares.sum()
        priors = (unknowns**2).sum() + (self.anchors.precision * (path - self.anchors.centre) ** 2).sum()
        return float(self.data.penalty(self.residuals(path, self._by_run(unknowns))).sum() + (defects + priors) / 2)

    def defects(self, path: np.ndarray, arrival: Arrival, chosen: np.ndarray) -> Defects:
        """The linearised defects, whitened. An interval that could not be integrated ties nothing."""
        size = path.shape[1]
        defect, back, forcing = (path - arrival.path) / self.q, arrival.by_state(), arrival.by_unknowns(chosen)
        squares, gain = (defect**2).sum(axis=1), np.abs(back * self.q[:, None] / self.q[..., None]).max(axis=(1, 2))
        usable = ~self.flow.grid.opens & (squares < 1e12) & (gain < 1e4) & np.isfinite(forcing.sum(axis=(1, 2)))
        weight = np.where(usable, 1 / np.sqrt(1 + self.robust * squares / (_ROBUST_DF + size)), 0)
        ahead = (weight[:, None] / self.q)[..., None]
        back = np.where(usable[:, None, None], ahead * back, 0)
        forcing = np.where(usable[:, None, None], ahead * with_target(forcing, arrival.path - path), 0)
        return Defects(ahead, back, forcing)

    def reduce(self, path: np.ndarray, theta: np.ndarray, arrival: Arrival, chosen: np.ndarray) -> Reduced:
        """The problem linearised in the chosen unknowns, with the states eliminated."""
        weight, score = self.data.weights(self.residuals(path, theta))
        precision = self.anchors.precision + self.anchors.damping + 1e-13 / self.q**2
        pull, rows = self.anchors.precision * (self.anchors.centre - path), None
        if isinstance(self.data.observation, Direct):
            precision[:, : weight.shape[1]] += weight / self.sd**2
            pull[:, : weight.shape[1]] += score / self.sd
        else:
            root, (by_state, by_unknowns) = np.sqrt(weight), self.flow.loc_slopes(self.data, path, theta, chosen)
            scale = (root / self.sd)[..., None]
            rows = Rows(scale * by_state, with_target(-scale * by_unknowns, score / np.where(root, root, 1)))
        return eliminate(self.defects(path, arrival, chosen), precision, pull, rows)

    def reduced_at(self, estimate: Estimate, chosen: np.ndarray) -> Reduced:
        path, theta = estimate.path, estimate.by_run
        return self.reduce(path, theta, self.flow(path, theta, self.steps), chosen)

    def _newton(
        self, reduced: Reduced, unknowns: np.ndarray, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """A step in the unknowns, the path's move with it, and the log volume that summing them out costs."""
        step = np.zeros_like(unknowns)
        step[chosen], volume = self._step(reduced.system(), unknowns[chosen], self.positive[chosen])
        return step, reduced.response @ np.append(step[chosen], 1), volume

    def _step(self, system: np.ndarray, theta: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, float]:
        """The Gauss-Newton step, with any coefficient that would change sign held at zero."""
        prior, held = with_target(np.eye(len(theta)), -theta), np.zeros(len(theta), bool)
        root = free = triangle(system, prior)
        while True:
            step = invert(root[:-1, :-1]) @ root[:-1, -1]
            if not (wrong := positive & ~held & (theta + step < 0)).any():
                return step, log_det(free[:-1, :-1])
            held |= wrong
            root = triangle(free, 1e4 * np.abs(free).max() * prior[held])

    def fit(self, estimate: Estimate, iterations: int = 10, held: int = 0) -> Estimate:
        """The nearest optimum for the estimate's support, with the Laplace approximation of its evidence.

        The first `held` unknowns stay as they are.
        """
        path, unknowns, support = estimate.path, self._unknowns(estimate), estimate.support
        arrival, chosen = self.flow(path, self._by_run(unknowns), self.steps), np.flatnonzero(support)[held:]
        cost = self.cost(path, unknowns, arrival)
        for _ in range(iterations):
            try:
                reduced = self.reduce(path, self._by_run(unknowns), arrival, chosen)
                step, move, volume = self._newton(reduced, unknowns, chosen)
            except np.linalg.LinAlgError:
                return self._estimate(path, unknowns, support, -np.inf)
            before = cost
            for share in (1, 0.3, 0.1, 0.02):
                if better := self._try(path + share * move, unknowns + share * step, cost + 1e-3):
                    path, unknowns, arrival, cost = better
                    break
            if before - cost < 0.1:
                break
        evidence = (
            self._normalisers(path, self._by_run(unknowns), support, reduced.tied) - cost - reduced.volume - volume
        )
        return self._estimate(path, unknowns, support, evidence if np.isfinite(evidence) else -np.inf)

    def _try(self, path: np.ndarray, unknowns: np.ndarray, to_beat: float) -> tuple[Any, ...] | None:
        """The trial point if its cost is low enough. A step along a curved valley may refit the states first."""
        theta = self._by_run(unknowns)
        for last in (False, True):
            arrival = self.flow(path, theta, self.steps)
            if (cost := self.cost(path, unknowns, arrival)) < to_beat:
                return path, unknowns, arrival, cost
            if not last:
                try:
                    path = path + self.reduce(path, theta, arrival, np.zeros(0, int)).response[..., 0]
                except np.linalg.LinAlgError:
                    break
        return None

    def _normalisers(self, path: np.ndarray, theta: np.ndarray, support: np.ndarray, tied: np.ndarray) -> float:
        """What makes the evidence comparable between settings and between kinds of noise."""
        data, opens = self.data, self.flow.grid.opens
        loc = self.flow.loc(data, path, theta)
        noise = (data.log_density(loc, data.sd(np, loc, self.sigma)) + data.penalty(data.residuals(loc, self.sd))).sum()
        # A node that is not tied to the one before has only the weak prior, and earns nothing from a small q.
        spreads = np.where(tied[:, None], self.q, self.anchors.damping**-0.5)[~opens]
        states = np.log(self.anchors.precision[opens]).sum() / 2 - np.log(spreads).sum()
        return float(noise + states + self.prior.log_prob(support))

    def linearise(self, estimate: Estimate) -> tuple[LinearEvidence, np.ndarray]:
        """The evidence of every support near a fit, and the states' response to a change in the unknowns."""
        reduced = self.reduced_at(estimate, np.arange(len(estimate.theta)))
        system = self._shared_system(reduced, estimate)
        system[:, -1] += system[:, :-1] @ estimate.theta
        return LinearEvidence(system, self.prior, self.positive), reduced.response

    def _shared_system(self, reduced: Reduced, estimate: Estimate) -> np.ndarray:
        """[root, target] for a step in the unknowns that all runs share."""
        return reduced.system()
