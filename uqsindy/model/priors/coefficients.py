"""A prior on Ξ, turned into numbers for each free parameter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import digamma, expit, logit, polygamma

from ...data.names import position
from ...errors import ModelError
from ...library.basis import Basis, equation_index
from ...library.known.structure import Structure
from ..choices import Choices
from ..scales import Scales
from .sites import Block, Site
from .slabs import PERCENT
from .stated import ByTerm, Horseshoe, Prior, SpikeSlab
from .switches import POOL_WEIGHT, SwitchPrior
from .unknowns import Coefficients

# Default prior log odds. In textbook models most equations hold their state's own linear term, and few of the
# possible products.
_OWN_TERM, _QUADRATIC = 1.2, -2.0
FEATURELESS = -7.0


@dataclass(frozen=True, eq=False)
class CoefficientPrior:
    """The scale, the spike's sd and the inclusion probability of each of a structure's free parameters.

    Terms of one degree that keep the same default probability share a `pool`. The others have the pool -1.
    """

    prior: Prior
    structure: Structure
    shape: tuple[int, int]
    scale: np.ndarray
    spike: np.ndarray
    probability: np.ndarray
    pool: np.ndarray
    pool_weight: float

    @classmethod
    def build(
        cls, prior: Prior, basis: Any, structure: Structure, scales: Scales, choices: Choices
    ) -> "CoefficientPrior":
        """The stated prior, with defaults wherever it is silent."""
        log_odds = _default_log_odds(basis) + FEATURELESS * choices.featureless
        stated = ~np.isnan(by_term(getattr(prior, "inclusion", None), np.nan * log_odds, basis))
        # The cells of a grown term share a pool, since one that is in some equation is likelier in the others.
        grown = _is_grown(basis)
        kinds = basis.degrees + (basis.degrees.max() + 1 + len(grown)) * _sizes_kicks(basis)
        pools = np.where(grown, basis.degrees.max() + 1 + np.arange(len(grown))[:, None], kinds[:, None])
        pools = np.where(stated & ~grown | choices.featureless, -1, pools)
        scale = prior.default_scale * scales.effect * choices.widening
        return cls.of_cells(prior, basis, structure, scale, expit(log_odds), pools, POOL_WEIGHT)

    @classmethod
    def of_cells(
        cls,
        prior: Prior,
        basis: Any,
        structure: Structure,
        scale: np.ndarray,
        inclusion: np.ndarray,
        pools: np.ndarray,
        pool_weight: float,
    ) -> "CoefficientPrior":
        """From defaults for each (term, equation), which the stated prior overrides."""
        # A grown term was picked from many, and only its own odds pay for that.
        inclusion = np.where(_is_grown(basis), inclusion, by_term(getattr(prior, "inclusion", None), inclusion, basis))
        scale = by_term(getattr(prior, "scale", None), scale, basis)

        # A free parameter that feeds several cells takes the narrowest scale and the lowest odds among them.
        def least(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore"):
                return np.fmin.reduce(np.ravel(cells)[:, None] / weights, axis=0, initial=np.inf)

        weights = np.abs(structure.matrix)
        scale = least(scale, weights)
        spike = getattr(prior, "spike", 0.0) / weights.max(axis=0, initial=0)
        if getattr(prior, "scale", None) is None:
            scale = np.maximum(scale, 10 * spike)
        if (spike >= scale).any():
            name = structure.names[int(np.argmax(spike >= scale))]
            raise ModelError(f"The spike is as wide as the slab of {name}. Lower spike, or raise scale.")
        probability = np.where(structure.required, 1.0, least(inclusion, weights > 0))
        pool = np.where(structure.required, -1, least(pools, np.where(weights > 0, 1, np.nan)))
        return cls(prior, structure, basis.allowed.shape, scale, spike, probability, pool, pool_weight)

    def to_dict(self) -> dict[str, Any]:
        """The numbers, for storage."""
        return {name: getattr(self, name) for name in ("scale", "spike", "probability", "pool", "pool_weight")}

    @property
    def order(self) -> np.ndarray:
        """The free parameters that follow the prior, as the sites hold them: those with a known sign last."""
        shared = np.setdiff1d(np.arange(len(self.scale)), list(self.structure.encoded_priors))
        return shared[np.argsort(self.structure.sign[shared] != 0, kind="stable")]

    def switches(self) -> SwitchPrior:
        """The prior on which terms are present. Under a prior with no spike it guides the search alone."""
        pool, probability = self.pool[self.order], self.probability[self.order]
        alike = (pool[:, None] == pool) & (pool >= 0) & (probability[:, None] == probability)
        return SwitchPrior(probability, alike * (1 - np.eye(len(pool))), self.pool_weight)

    def coefficients(self) -> Coefficients:
        structure, order, own = self.structure, self.order, list(self.structure.encoded_priors)
        unit = (structure.matrix * np.where(structure.sign, structure.sign, 1))[:, order] / PERCENT
        relaxed = bool(self.spike.any())
        # A relaxed spike is always present, and the slab adds the rest of the variance.
        spikes = [unit * self.spike[order]] * relaxed
        slabs = unit * np.sqrt(self.scale**2 - self.spike**2)[order]
        signed = int(np.count_nonzero(structure.sign[order]))
        own_sites = [Site.with_law(f"own_{i}", law) for i, law in enumerate(structure.encoded_priors.values())]
        return Coefficients(
            offset=structure.offset.reshape(self.shape),
            matrix=np.hstack([structure.matrix[:, own], *spikes, slabs]),
            own=Block.of(np.zeros(len(own)), [(site, [i]) for i, site in enumerate(own_sites)]),
            hyper=_hyperparameters(self.prior),
            switches=self.switches() if isinstance(self.prior, SpikeSlab) and len(order) else None,
            slab=self.prior.slab,
            unsigned=len(order) - signed,
            signed=signed,
            relaxed=relaxed,
        )


def _grown(basis: Any) -> Mapping[str, float]:
    return basis.grown if isinstance(basis, Basis) else {}


def _is_grown(basis: Any) -> np.ndarray:
    return np.isin(basis.names, list(_grown(basis)))[:, None]


def _sizes_kicks(basis: Any) -> np.ndarray:
    """True for the terms of g². They have pools of their own, and the constant is their likeliest."""
    return np.arange(len(basis.names)) >= len(basis.names) - basis.noise_terms


def _default_log_odds(basis: Any) -> np.ndarray:
    by_degree = _QUADRATIC * np.sqrt(np.maximum(basis.degrees - 1, 0))
    by_degree += _OWN_TERM * (_sizes_kicks(basis) & (basis.degrees == 0))
    for name, probability in _grown(basis).items():
        by_degree[basis.names.index(name)] = logit(probability)
    return by_degree[:, None] + _OWN_TERM * (np.array(basis.names)[:, None] == np.array(basis.states))


def _hyperparameters(prior: Prior) -> Block:
    if not isinstance(prior, Horseshoe):
        return Block.of(np.zeros(0), [])
    half = prior.slab_df / 2
    tau = {"family": "HalfCauchy", "scale": prior.global_scale}
    slab = {"family": "InverseGamma", "concentration": half, "rate": half}
    sites = [
        Site.on_log_scale("global_scale", tau, np.log(prior.global_scale), np.pi / 2),
        Site.on_log_scale("slab_variance", slab, np.log(half) - digamma(half), np.sqrt(polygamma(1, half))),
    ]
    return Block.of(np.zeros(2), [(site, [i]) for i, site in enumerate(sites)])


def by_term(given: ByTerm, default: np.ndarray, basis: Any) -> np.ndarray:
    """A (term, equation) table, from one number or from a mapping that may leave entries out."""
    if not isinstance(given, Mapping):
        return default if given is None else np.full(default.shape, given)
    table = default.copy()
    for equation, entries in given.items():
        column = equation_index(equation, basis.states, basis.rates)
        for term, value in entries.items() if isinstance(entries, Mapping) else [(None, entries)]:
            table[slice(None) if term is None else position(term, basis.names, "term", ModelError), column] = value
    return table
