"""What each entry of the standardised parameter vector θ is for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..scales import Scales
from .defaults import Priors
from .slabs import PERCENT
from .switches import SwitchPrior

# Beyond this many, the starting states of several runs are solved run by run, at a cost linear in the runs.
_MOST_SHARED_STARTS = 12
_MOST_BENT = 16


@dataclass(frozen=True, eq=False)
class Positions:
    """Positions in θ. It holds the scales, then the other shared parameters, then any local ones.

    Attributes:
        roles: The positions of each role of `Unknowns.sites`.
        local: (run, own): the deviations, then the starts, that are treated run by run. Often empty.
        signed: The coefficients that must be positive.
        slab_prior: The prior on which of the slab parameters are present.
        step: A finite-difference step for each parameter.
        unit: How far each parameter typically moves Ξ. It tells soft directions from stiff ones.
    """

    roles: dict[str, np.ndarray]
    local: np.ndarray
    signed: np.ndarray
    slab_prior: SwitchPrior
    step: np.ndarray
    unit: np.ndarray
    has_switches: bool
    has_noise_law: bool

    @classmethod
    def of(cls, priors: Priors, scales: Scales) -> "Positions":
        unknowns, prior = priors.unknowns, priors.coefficients
        placed = [(role, site, np.arange(at.start, at.stop)) for role, site, at in unknowns.positions()]
        nothing = np.zeros(0, int)
        roles = {
            role: np.concatenate([nothing, *(at for r, _, at in placed if r == role)]) for role in unknowns.sites()
        }
        signed = np.concatenate([nothing, *(at for _, site, at in placed if site.name.startswith("signed"))])
        deviations, starts = (
            [at.reshape(site.centre.shape) for role, site, at in placed if role == own]
            for own in ("run_deviation", "x0")
        )
        by_run = deviations or (len(roles["x0"]) > _MOST_SHARED_STARTS and len(starts[0]) > 1)

        size, slabs = sum(map(len, roles.values())), roles["slab"]
        step, unit = np.ones(size), np.ones(size)
        # A term far from zero moves the rate by more than its slab suggests, and needs a smaller step.
        reach = (scales.magnitude[:, None] / scales.supplied).ravel()
        linear = np.concatenate([roles["spike"], slabs])
        moves = np.abs(unknowns.coefficients.matrix[:, len(roles["own"]) :]) * PERCENT
        step[linear] = 1 / np.maximum((moves * reach[:, None]).max(axis=0, initial=0), 1)
        if len(roles["spike"]):
            unit[roles["spike"]] = (prior.spike / prior.scale)[prior.order]
        local = np.hstack(deviations + starts) if by_run else np.zeros((0, 0), int)
        kinds = unknowns.coefficients.switches is not None, scales.noise_terms > 0
        return cls(roles, local, signed, prior.switches(), 1e-6 * step, unit, *kinds)

    @property
    def size(self) -> int:
        return len(self.step)

    @property
    def shared(self) -> int:
        """How many parameters are not local."""
        return self.size - self.local.size

    @cached_property
    def scales(self) -> np.ndarray:
        """The parameters that set a spread: of the prior, of the noise or of the process noise."""
        return np.arange(self.prior_scales + sum(len(self.roles[r]) for r in ("sigma", "process_noise", "correlation")))

    @property
    def prior_scales(self) -> int:
        """How many of the first scales belong to priors, and not to the noise."""
        return len(self.roles["hyper"]) + len(self.roles["run_spread"])

    @cached_property
    def locations(self) -> np.ndarray:
        """The shared parameters that are not scales."""
        return np.arange(len(self.scales), self.shared)

    @cached_property
    def dynamic(self) -> np.ndarray:
        """The inner parameters and the coefficients, apart from any relaxed spike."""
        return np.concatenate([self.roles[role] for role in ("parameters", "own", "slab")])

    @cached_property
    def location_prior(self) -> SwitchPrior:
        return self.support_prior(self.locations)

    @cached_property
    def switched(self) -> np.ndarray:
        """The parameters that have a switch."""
        return self.roles["slab"] if self.has_switches else np.zeros(0, int)

    @property
    def only_shrinks(self) -> bool:
        """Whether optional terms are shrunk and never switched off. They then leave one long, bent ridge."""
        return not self.has_switches and bool((self.slab_prior.probability < 1).any())

    @property
    def lead(self) -> int:
        """How many leading coordinates of a chart may bend and stretch the later ones."""
        always_present = int((self.slab_prior.probability == 1).sum())
        return min(self.shared, len(self.scales) + _MOST_BENT + min(always_present, 3 * _MOST_BENT))

    def support_prior(self, columns: np.ndarray) -> SwitchPrior:
        """The prior on which of these sorted parameters are present. They must include every slab."""
        return self.slab_prior.among(np.searchsorted(columns, self.roles["slab"]), len(columns))

    def present(self, switches: np.ndarray) -> np.ndarray:
        """True for each parameter that affects the likelihood."""
        present = np.ones(self.size, bool)
        present[self.switched] = switches
        return present
