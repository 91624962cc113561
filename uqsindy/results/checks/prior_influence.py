"""Unknowns that rest on their prior."""

from collections.abc import Iterator

import numpy as np

from .finding import Finding, listed
from .record import FitRecord


def prior_decides(fit: FitRecord) -> Iterator[Finding]:
    prior, names = fit.model.coefficient_prior, fit.model.structure.names
    slabs = fit.theta[:, fit.positions.roles["slab"]]
    present = fit.switches > 0 if fit.positions.has_switches else np.ones(slabs.shape, bool)
    unit = np.sqrt(2) if prior.prior.slab == "laplace" else 1.0
    spreads = [slabs[on, i].std() / unit if on.mean() > 0.3 else 0 for i, on in enumerate(present.T)]
    signed = fit.model.structure.sign[prior.order] != 0
    # The weights of a neural variant have no names, and are meant to rest on their prior.
    if vague := [names[i] for i in prior.order[np.array(spreads) > np.where(signed, 0.45, 0.75)] if names[i]]:
        yield Finding(
            f"The prior decides {listed(vague)}: the data hardly narrow {'them' if vague[1:] else 'it'}. "
            "Add data in which such a term matters, or state what you know with known=."
        )
