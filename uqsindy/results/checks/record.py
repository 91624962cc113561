"""What the checks look at."""

import numpy as np
import xarray as xr

from ...inference.density import Density
from ...inference.draws import Draws
from ...model.choices import link_spread
from ..draws import pooled, rank_models


class FitRecord:
    """The draws, and the best draw of the most probable model with its states and residuals."""

    def __init__(self, density: Density, draws: Draws, idata: xr.DataTree) -> None:
        self.model, self.positions, self.data = density.model, density.positions, density.data
        self.density, self.log_evidence = density, draws.facts["log_evidence"]
        count, unknowns = draws.stats["lp"].size, density.space.unknowns
        self.theta, self.switches = (part.reshape(count, -1) for part in (draws.theta, draws.switches))
        self.included = included = pooled(idata["posterior"].to_dataset()["included"])
        self.inclusion, ranking = included.mean(axis=0), rank_models(included)
        self.drift = slice(len(self.inclusion) - self.model.basis.noise_terms)
        self.empty = not ranking.supports[0][self.drift, self.model.open_equations].any()
        best = np.where(ranking.rank_of_draw == 0, draws.stats["lp"].ravel(), -np.inf).argmax()
        self.values = unknowns.values(self.theta, self.switches)
        self.xi, self.inner = self.values.xi[best], self.values.parameters[best]
        names = ["loc", "sd", *["states"] * (self.model.system is None)]
        loc, self.sd, *states = (each[0] for each in density.outputs(self.theta[[best]], self.switches[best], *names))
        side = self.data.readings.side  # A reading at a limit has no residual.
        self.residuals = np.where(
            self.data.measured & (side is None or side == 0), (density.linked - loc) / self.sd, np.nan
        )
        self.freedom = np.count_nonzero(self.xi) / self.xi.shape[1] + self.values.x0.shape[-2]  # For each column.
        if states:
            self.states, self.spread = states[0], link_spread(self.model.grid, self.model.scales, self.data.noise)
