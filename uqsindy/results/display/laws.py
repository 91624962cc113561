"""The arrays behind the plot of drift and diffusion."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ModelError
from ...model.scales import rough_states
from ..answer import Answer
from ..draws import thin
from ..forecasts.bands import check_probability

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS, _POINTS = 1000, 120
_SHOWN = 0.001, 0.999  # The stretch of each state's values.


def plot_diffusion(posterior: Answer, prob: float = 0.9, *, axes: Any = None) -> Figure:
    """Draw each state's drift and g² against that state, over all models. Other variables stay at their medians."""
    from ...plots.laws import Law, plot_laws

    check_probability(prob)
    model, basis = posterior.model, posterior.model.basis
    if not basis.noise_terms:
        raise ModelError("This fit has no noise law. Give fit a library for g², as in diffusion=Polynomial(2).")
    draws, grid = thin(posterior.sample, _DRAWS), model.grid
    xi, inner = draws["xi"].values, draws["parameters"].values if basis.parameters else np.zeros((1, 0))
    states = rough_states(grid, basis, model.scales.mean[len(basis.states) - len(basis.hidden) :])
    held, laws = (np.median(grid.inputs, axis=0), np.median(grid.t), inner), []
    for i in np.flatnonzero(basis.allowed[-basis.noise_terms :].any(axis=0)):
        x = np.tile(np.median(states, axis=0), (_POINTS, 1, 1))
        ends = np.quantile(states[:, i], _SHOWN)
        low, high = ends + model.scales.spread[i] * np.array([-2, 2]) * (ends[0] == ends[1])
        x[:, 0, i] = np.linspace(low, high, _POINTS)
        curves = (basis.design(x, *held) * xi[..., i]).sum(axis=-1), basis.variance(x, *held, xi)[..., i]
        bands = (np.quantile(each, [(1 - prob) / 2, 0.5, (1 + prob) / 2], axis=1) for each in curves)
        laws.append(Law(basis.states[i], x[:, 0, i], *bands))
    note = "Other variables are at their medians" * (len(basis.states) + len(basis.inputs) > 1)
    return plot_laws(laws, "next value" if basis.step else "drift", prob, note, axes)
