"""Starts for a search with hidden states: simulate draws of the prior, and improve the best by least squares.

All draws and all their finite differences are one batch of simulations, so many starts cost little more than one.
"""

import numpy as np

from ..dynamics.ode.cells import Forcing
from ..dynamics.ode.simulate import simulate_windows
from ..model.scales import rough_states
from .shooting import Shooting
from .smoother import Estimate

_DRAWS, _IMPROVED, _KEPT = 512, 16, 2
# A narrow draw tries the sizes that the data suggest, and a wide one the prior's whole range.
_WIDTHS = (0.15, 1.0)
# A draw that needs more steps is stiff. The search can still move to such values from a start that is not.
_SOLVER = {"rtol": 1e-6, "max_steps": 2000, "implicit": False}
_NUDGE = 1e-3  # In the prior's sds. It must move the solution by more than the solver's error.
_DAMPINGS = (1e-4, 1e-2, 0.3, 10.0)  # Each iteration tries them all, as shares of the mean curvature.
_RELATIVE_NOISE, _FLOOR = 0.3, 1e-4
_HOPS = (-1.0, 0.0, 1.0)
_MOST_ITERATIONS, _LEAST_GAIN = 25, 0.05
# Beyond these, candidate terms are left to the search, and further runs are only simulated at the end.
_MOST_UNKNOWNS, _MOST_RUNS = 24, 4


def simulated_starts(shooting: Shooting, rng: np.random.Generator) -> list[Estimate]:
    """The best fits that single shooting finds. The runs share each hidden state's start, if it is unknown.

    There are none unless a stated equation, an observation or a dose tells of some hidden state.
    """
    if not shooting.model.basis.sizes or not shooting.model.transition(False).is_ode:
        return []
    trials = _Trials(shooting)
    points = rng.standard_normal((_DRAWS, len(trials.drawn))) * np.geomspace(*_WIDTHS, _DRAWS)[:, None] * trials.drawn
    with np.errstate(all="ignore"):
        # The very best draws tend to share one basin, so the starts thin out over the best quarter.
        ranks = np.arange(_IMPROVED) + (np.linspace(0, 1, _IMPROVED) ** 3 * _DRAWS / 4).astype(int)
        points, costs = _improved(trials, points[np.argsort(trials.cost(points))[ranks]])
        more = _improved(trials, _hops(points[costs.argmin()], trials.drawn))
        points, costs = np.vstack([points, more[0]]), np.append(costs, more[1])
        # Points of nearly equal cost have found the same optimum.
        best = np.unique(costs.round(), return_index=True)[1][:_KEPT]
        theta = trials.theta(points[best[np.isfinite(costs[best])]])
        paths = shooting.link(trials.paths(theta, shooting.grid.runs))
    theta = theta[:, shooting.positions.dynamic]
    required = shooting.positions.support_prior(shooting.positions.dynamic).probability == 1
    return [
        Estimate(path, own, required | (own != 0))
        for path, own in zip(paths, theta, strict=True)
        if np.isfinite(path).all()
    ]


def _hops(point: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """A point with one unknown at a time moved to elsewhere in its prior, as from a slow rate to a quick one."""
    units = np.eye(len(point), dtype=bool)[drawn]
    return np.vstack([np.where(units, place, point) for place in _HOPS])


class _Trials:
    """The fit of simulations to some runs, as a function of the unknowns that the runs share.

    Attributes:
        drawn: True for the unknowns that start at random. Candidate terms start at zero.
    """

    def __init__(self, shooting: Shooting) -> None:
        model, positions, grid = shooting.model, shooting.positions, shooting.grid
        self._shooting, self._unknowns = shooting, model.priors.unknowns
        self._seen = len(model.basis.states) - len(model.basis.hidden)
        required = positions.support_prior(positions.dynamic).probability == 1
        varied = required | (len(required) <= _MOST_UNKNOWNS)
        groups = [[at] for at in positions.dynamic[varied]]
        sites = [(site, at) for role, site, at in self._unknowns.positions() if role == "x0"]
        for (site, at), states in zip(sites, self._unknowns.x0.columns, strict=True):
            by_state = np.arange(at.start, at.stop).reshape(site.centre.shape).T
            groups += [places for places, state in zip(by_state, states, strict=True) if state >= self._seen]
        self._matrix = np.reshape([np.isin(range(positions.size), group) for group in groups], (-1, positions.size))
        self.drawn = np.append(required[varied], np.ones(len(groups) - varied.sum(), bool))
        self._measured_start = rough_states(model.grid, model.basis, model.scales.mean[self._seen :])[model.grid.opens]
        firsts = [run for run in grid.runs if grid.t[run.start] == model.grid.starts[grid.source[run.start]]]
        self._runs = firsts[:: -(-len(firsts) // _MOST_RUNS)]
        self._nodes = np.r_[tuple(self._runs)]
        self._level = shooting.data.local_level()[self._nodes]

    def theta(self, points: np.ndarray) -> np.ndarray:
        theta, signed = points @ self._matrix, self._shooting.positions.signed
        theta[:, signed] = np.abs(theta[:, signed])
        return theta

    def paths(self, theta: np.ndarray, runs: list[slice]) -> np.ndarray:
        """(draw, node, state) over these runs of the search's grid."""
        model, grid, whole = self._shooting.model, self._shooting.grid, self._shooting.model.grid
        values, paths = self._unknowns.values(theta), []
        from_data = np.isnan(self._unknowns.x0.known) & (np.arange(grid.y.shape[1]) < self._seen)
        x0 = np.where(from_data, self._measured_start, values.x0)
        for nodes in runs:
            source = grid.source[nodes.start]
            dosed = (whole.run == source) & whole.jumps[:, 2].any(axis=1)
            options = {"forcing": Forcing(grid.signals[source], (whole.t[dosed], whole.jumps[dosed, 2])), **_SOLVER}
            t = np.append(whole.starts[source], grid.t[nodes])
            path = simulate_windows(model.basis, values.xi, x0[:, source], t, parameters=values.parameters, **options)
            paths.append(np.where((t == t[0])[:, None], x0[:, source, None], path)[:, 1:])
        return np.concatenate(paths, axis=1)

    def residuals(self, points: np.ndarray) -> np.ndarray:
        """(draw, node, column), in proportion to the noise."""
        shooting, theta = self._shooting, self.theta(points)
        grid, readings, nodes = shooting.grid, shooting.data.readings, self._nodes
        inner = self._unknowns.values(theta).parameters[:, None]
        columns = shooting.model.basis.read(self.paths(theta, self._runs), grid.inputs[nodes], grid.t[nodes], inner)
        loc, noise = shooting.noise.link(columns), shooting.noise
        # Where noise grows with the signal, the reading's level alone would make falling short of it cheap.
        between = np.sqrt(self._level * (np.abs(loc) + _FLOOR * self._level))
        misses = (readings.linked[nodes] - loc) / noise.sd(np, between, _RELATIVE_NOISE, shooting.data.background)
        beyond_limit = np.False_ if readings.side is None else readings.side[nodes] * misses < 0
        return np.where(readings.measured[nodes] & ~beyond_limit, misses, 0)

    def variances(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean square (draw, column) of the residuals, and how many each column has."""
        counts = self._shooting.data.measured[self._nodes].sum(axis=0)
        return (residuals**2).sum(axis=-2) / np.maximum(counts, 1) + 1e-100, counts

    def cost(self, points: np.ndarray) -> np.ndarray:
        """Minus the log posterior, with each column's noise as large as its residuals."""
        variances, counts = self.variances(self.residuals(points))
        return np.nan_to_num(np.log(variances) @ counts + (points**2).sum(axis=1), nan=np.inf, posinf=np.inf) / 2


def _improved(trials: _Trials, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg-Marquardt steps from all the points at once, until each gains no more."""
    costs, size = trials.cost(points) if len(points) else np.zeros(0), points.shape[1]
    active = np.flatnonzero(np.isfinite(costs) & (size > 0))
    for _ in range(_MOST_ITERATIONS):
        if not len(active):
            break
        here = points[active]
        residuals = trials.residuals((here[:, None] + _NUDGE * np.eye(size + 1, size, -1)).reshape(-1, size))
        residuals = residuals.reshape(len(here), size + 1, *residuals.shape[1:])
        residuals = residuals / np.sqrt(trials.variances(residuals[:, 0])[0])[:, None, None]
        residuals = residuals.reshape(len(here), size + 1, -1)
        slopes = np.nan_to_num((residuals[:, 1:] - residuals[:, :1]) / _NUDGE, posinf=0, neginf=0)
        gradient = np.nan_to_num(np.einsum("pur,pr->pu", slopes, residuals[:, 0])) + here
        curvatures, axes = np.linalg.eigh(slopes @ slopes.transpose(0, 2, 1) + np.eye(size))
        damped = curvatures + np.multiply.outer([0, *_DAMPINGS], curvatures.mean(axis=1, keepdims=True))
        moved = here - np.einsum("puv,dpv->dpu", axes, np.einsum("puv,pu->pv", axes, gradient) / damped)
        tried = trials.cost(moved.reshape(-1, size)).reshape(len(damped), -1)
        gains = costs[active] - tried.min(axis=0)
        points[active] = np.where(gains[:, None] > 0, moved[tried.argmin(axis=0), np.arange(len(here))], here)
        costs[active] = np.minimum(costs[active], tried.min(axis=0))
        active = active[gains > _LEAST_GAIN]
    return points, costs
