"""Whether the measurements are close enough in time for the equations that were found."""

from collections.abc import Iterator

import numpy as np

from ...search.flow import eigenvalues
from .finding import Finding
from .record import FitRecord


def sparse(fit: FitRecord) -> Iterator[Finding]:
    if (grid := fit.model.grid).step:
        return
    rates = eigenvalues(fit.model.basis, grid, fit.states, fit.xi, fit.inner)[grid.spans.length > 0]
    turn, decay = np.quantile([np.abs(rates.imag).max(axis=1), np.abs(rates).min(axis=1)], 0.25, axis=1)
    if max(turn, decay) > np.pi / 2:
        pace = f"a cycle spans only {2 * np.pi / turn:.1f} rows" if turn > decay / 2 else "they settle between rows"
        yield Finding(
            f"The sampling is too sparse for these equations: {pace}, so quicker dynamics could fit as well. "
            "Measure more often, or at uneven times.",
            max(turn, decay) > 0.8 * np.pi,
        )
