"""Candidate terms for the variance rate g² of each state's kicks. They become the last rows of Ξ."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..data.names import listed
from ..errors import ModelError
from .basis import Basis, collect, libraries_by_equation, variance_name
from .expressions import name_of, operations_in
from .known.structure import Structure
from .libraries import Scope, Terms, merged_parameters


def with_diffusion(basis: Basis, structure: Structure, library: Any) -> tuple[Basis, Structure]:
    """The model with a library, or a dict of them by equation, for g². Each new coefficient is free."""
    kicked = [state for state in basis.physical if state not in basis.earlier]
    libraries = libraries_by_equation(library, kicked, basis.rates)
    scope = Scope(basis.physical, basis.inputs, rates=tuple(basis.rates.values()), hidden=basis.hidden)
    terms, allowed = collect(dict.fromkeys(basis.physical, Terms([])) | libraries, scope)
    for delay in operations_in(terms, "delay"):
        raise ModelError(f"{name_of(delay)!r} may stand in an equation, but not in diffusion. Use the input as it is.")
    priors = merged_parameters(list(libraries.values()))
    if taken := [name for name in priors if name in (*basis.states, *basis.inputs, *basis.parameters)]:
        raise ModelError(f"diffusion has a parameter {listed(taken)}, but that name is in use. Rename it.")

    allowed = np.pad(allowed, ((0, 0), (0, len(basis.accumulators))))
    names = [f"{variance_name(basis.states[state])}: {name_of(terms[term])}" for term, state in np.argwhere(allowed)]
    wider = replace(
        basis,
        terms=basis.terms + terms,
        allowed=np.vstack([basis.allowed, allowed]),
        encoded_priors={**basis.encoded_priors, **priors},
        noise_terms=len(terms),
    )
    return wider, replace(
        structure,
        offset=np.pad(structure.offset, (0, allowed.size)),
        matrix=block_diag(structure.matrix, np.eye(allowed.size)[:, allowed.ravel()]),
        names=(*structure.names, *names),
        required=np.pad(structure.required, (0, len(names))),
        sign=np.pad(structure.sign, (0, len(names))),
    )
