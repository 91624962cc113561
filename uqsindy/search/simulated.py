"""Starts for a search with hidden states: draws of the prior, simulated, and ranked by how they meet the data."""

import numpy as np

from ..dynamics.ode.cells import Forcing
from ..dynamics.ode.simulate import simulate_windows
from .shooting import Shooting
from .smoother import Estimate

_DRAWS, _KEPT = 512, 6
# A narrow draw tries the sizes that the data suggest, and a wide one the prior's whole range.
_WIDTHS = (0.15, 1.0)
# A draw that needs more steps is stiff. The search can still move to such values from a start that is not.
_SOLVER = {"rtol": 1e-4, "max_steps": 2000, "implicit": False}


def simulated_starts(shooting: Shooting, blank: Estimate, rng: np.random.Generator) -> list[Estimate]:
    """The best draws of the named unknowns and the starts, with the hidden states that they give.

    Candidate terms are left out, and the measured states keep their path in `blank`.
    """
    model, positions, width = (
        shooting.model,
        shooting.positions,
        len(shooting.spread) - len(shooting.model.basis.hidden),
    )
    theta = rng.standard_normal((_DRAWS, positions.size)) * np.geomspace(*_WIDTHS, _DRAWS)[:, None]
    theta[:, positions.roles["slab"]] *= positions.slab_prior.probability == 1
    theta[:, positions.signed] = np.abs(theta[:, positions.signed])
    values = model.priors.unknowns.values(theta)
    measured_start = shooting.coordinates.unlink(blank.path)[:, :width]
    with np.errstate(all="ignore"):
        paths = _paths(shooting, values.xi, values.parameters, np.array(values.x0), measured_start)
        misfits = _misfits(shooting, paths, values.parameters)
    best = [draw for draw in np.argsort(misfits)[:_KEPT] if np.isfinite(misfits[draw])]
    return [
        blank._replace(
            path=np.hstack([blank.path[:, :width], paths[draw, :, width:]]), theta=theta[draw, positions.dynamic]
        )
        for draw in best
    ]


def _paths(shooting: Shooting, xi: np.ndarray, inner: np.ndarray, x0: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """(draw, node, state) on the search's grid. Each of its runs begins with the measured states as they look there."""
    basis, grid, whole = shooting.model.basis, shooting.grid, shooting.model.grid
    paths = np.empty((len(xi), *grid.y.shape))
    for nodes in grid.runs:
        source, t = grid.source[nodes.start], grid.t[nodes]
        start = x0[:, source].copy()
        start[:, : measured.shape[1]] = measured[nodes.start]
        dosed = (whole.run == source) & whole.jumps[:, 2].any(axis=1)
        forcing = Forcing(grid.signals[source], (whole.t[dosed], whole.jumps[dosed, 2]))
        paths[:, nodes] = simulate_windows(basis, xi, start, t, parameters=inner, forcing=forcing, **_SOLVER)
    return paths


def _misfits(shooting: Shooting, paths: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Minus the log likelihood of each draw, with the noise as large as its residuals."""
    grid, data = shooting.grid, shooting.data
    loc = shooting.noise.link(shooting.model.basis.read(paths, grid.inputs, grid.t, inner[:, None]))
    squares = np.where(data.measured, data.readings.linked - loc, 0) ** 2
    misfits = np.log(squares.sum(axis=1) + 1e-300) @ data.measured.sum(axis=0)
    return np.where(np.isfinite(misfits) & np.isfinite(paths).all(axis=(1, 2)), misfits, np.inf)
