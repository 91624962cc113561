"""What maps and noise laws add to a result: the layout of its tables, and the Fokker-Planck equation."""

from typing import Any

import numpy as np
import xarray as xr

from ..dynamics.equations import Equations
from ..library.basis import variance_name


class Arrangement:
    """Ξ as tables show it: each g² is an equation of its own, and a map's earlier states have none.

    Attributes:
        terms, equations: The names of the rows and the columns.
        left_sides: How each equation is labelled in print-outs and plots.
    """

    def __init__(self, basis: Any) -> None:
        names = (*basis.drift_basis.names, *basis.noise_basis.names) if basis.noise_terms else basis.names
        noisy = np.arange(len(names)) >= len(names) - basis.noise_terms
        driven = [i for i, state in enumerate(basis.states) if state not in basis.earlier]
        kicked = np.flatnonzero(basis.allowed[noisy].any(axis=0))
        variances = [variance_name(basis.states[i]) for i in kicked]
        self.terms = list(dict.fromkeys(names))
        self.equations = [basis.states[i] for i in driven] + variances
        self.left_sides = [basis.states[i] + basis.mark for i in driven] + variances
        cells, rows = (
            np.arange(basis.allowed.size).reshape(basis.allowed.shape),
            np.array([*map(self.terms.index, names)]),
        )
        self._cells = np.full((len(self.terms), len(self.equations)), -1)
        self._cells[rows[~noisy], : len(driven)] = cells[~noisy][:, driven]
        self._cells[rows[noisy], len(driven) :] = cells[noisy][:, kicked]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Values (..., term, equation) of Ξ's cells, rearranged. A term that is no candidate gets 0."""
        flat = values.reshape(*values.shape[:-2], -1)
        return np.where(self._cells < 0, np.zeros((), values.dtype), flat[..., self._cells])

    def of_sample(self, sample: xr.Dataset) -> xr.Dataset:
        """The draws of `xi` and `included`, rearranged."""
        variables = {name: (sample[name].dims, self(sample[name].values)) for name in ("xi", "included")}
        return xr.Dataset(variables, {"term": self.terms, "equation": self.equations})


def fokker_planck(drift: Equations, diffusion: Equations) -> Any:
    """∂p/∂t = -Σ ∂(f p)/∂x + ½ Σ ∂²(g² p)/∂x², as a SymPy equation whose derivatives are left standing."""
    import sympy

    t, states = sympy.Symbol("t"), {name: sympy.Symbol(name) for name in drift.basis.physical}
    density = sympy.Function("p")(*states.values(), t)
    f, variance = drift.to_sympy(), diffusion.to_sympy()
    flows = [-sympy.Derivative(f[name] * density, x) for name, x in states.items() if f[name] != 0]
    spreads = [
        sympy.Derivative(variance[name] * density, x, 2) / 2 for name, x in states.items() if variance.get(name, 0) != 0
    ]
    return sympy.Eq(sympy.Derivative(density, t), sympy.Add(*flows, *spreads))
