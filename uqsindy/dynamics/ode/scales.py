"""The sizes and speeds of a system, from which a solver's settings follow in any units."""

from dataclasses import dataclass

import numpy as np

from ...library.basis import Basis


@dataclass(frozen=True)
class Systems:
    """A system for each draw: `xi` is (draw, term, equation), `parameters` (draw, parameter)."""

    basis: Basis
    xi: np.ndarray
    parameters: np.ndarray

    def take(self, draws: np.ndarray) -> "Systems":
        """Only these draws."""
        return Systems(self.basis, self.xi[draws], self.parameters[draws])

    def _terms(self, x: np.ndarray, u: np.ndarray, t: np.ndarray | float) -> np.ndarray:
        terms = self.basis.design(x, u, t, self.parameters)
        return np.where(np.isfinite(terms), terms, 0.0)

    def _gross_rates(self, x: np.ndarray, u: np.ndarray, t: np.ndarray) -> np.ndarray:
        """Each state's rate if no terms cancelled, at the worst of several times."""
        terms = np.abs(self._terms(x[None], u, t[:, None])).max(axis=0)
        return np.einsum("dk,dke->de", terms, np.abs(self.xi))

    def natural_scales(self, x0: np.ndarray, u: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, float]:
        """A size for each (draw, state), and a time that is short against the first change.

        A state that starts at zero gets the size that it can reach in that time. `u` is the inputs' size.
        """
        size, span = np.abs(x0), np.ptp(t)
        samples = t[0] + (t[-1] - t[0]) * np.array([0.0, 0.382, 1.0] if self.basis.uses_time else [0.0])
        with np.errstate(all="ignore"):
            speed = np.where(size > 0, self._gross_rates(size, u, samples) / size, 0.0)
            brief = span / max(1e3, min(span * speed.max(), 1e20))
            for _ in range(x0.shape[1]):  # each pass reaches one link further along a chain of states
                if size.all():
                    break
                size = np.where(size > 0, size, brief * self._gross_rates(size, u, samples))
        return np.where((size > 0) & np.isfinite(size), size, 1.0), brief

    def eigenvalues(self, x: np.ndarray, scale: np.ndarray, u: np.ndarray, t: np.ndarray | float) -> np.ndarray:
        """The eigenvalues (draw, state) of each draw's Jacobian, by differences."""
        size = np.maximum(np.abs(x), 1e-3 * scale)
        moved = x + 1e-6 * size * np.eye(x.shape[1])[:, None, :]
        with np.errstate(all="ignore"):
            change = np.einsum("sdk,dke->des", self._terms(moved, u, t) - self._terms(x, u, t), self.xi)
            jacobian = change / (1e-6 * size[:, :, None])
        return np.linalg.eigvals(np.where(np.isfinite(jacobian), jacobian, 0.0))
