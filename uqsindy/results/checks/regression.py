"""Whether the terms explain the rows of a weak or strong form, as a field has."""

from collections.abc import Iterator

import numpy as np

from ...regression.report import NOTABLE_MISFIT
from .finding import Finding
from .record import FitRecord

_SLIGHT_MISFIT = 0.02  # Share of the time derivative.


def unexplained_rates(fit: FitRecord) -> Iterator[Finding]:
    """The noise level is inferred, so it hides a misfit. The sparse fit knew the noise from the data's roughness."""
    system = fit.model.system
    total, sparse, left = (
        np.square(system.target - np.einsum("erk,ke->er", system.design, xi)).sum(axis=1)
        for xi in (0 * fit.xi, system.guess, fit.xi)
    )
    # What `known` rules out can leave far more than the sparse fit did.
    shares = np.maximum(system.misfit, np.sqrt((left - sparse).clip(0) / total) * (left > 3 * sparse))
    for state, share in zip(fit.model.basis.states, shares, strict=True):
        if share > NOTABLE_MISFIT:
            yield Finding(
                f"The library does not fit: the equation for {state} leaves {share:.0%} of its time derivative "
                "unexplained, far more than independent noise would, so do not trust these terms. Try a higher order "
                "or degree, other functions, or inputs. If the noise itself is correlated, thin the data.",
                True,
            )
        elif share > _SLIGHT_MISFIT:
            yield Finding(
                f"The equation for {state} leaves {share:.0%} of its time derivative unexplained, which is more than "
                "independent noise would. A small term may be missing, or the sampling may be coarse."
            )
