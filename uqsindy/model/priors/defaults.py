"""All the priors of a model as numbers, which is how they are saved; and the default prior of the starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...library.distributions import DECADES_SD
from ..choices import Choices, logged_states
from ..families import FAMILIES, Counts
from ..scales import Scales
from ..statement import Statement
from . import noise_scales
from .coefficients import CoefficientPrior
from .run_scales import variation_of
from .sites import NOTHING, Block, Site, stated_sites
from .unknowns import Unknowns
from .variation import Variation

# A start's prior is this many times as wide as the data.
_START_SPREAD = 3
_LEAST_START = 0.01  # Of the largest reading.


@dataclass(frozen=True, eq=False)
class Priors:
    """The prior of the coefficients, and a block for each other field of `Unknowns`."""

    coefficients: CoefficientPrior
    blocks: Mapping[str, Block]
    variation: Variation | None = None

    @classmethod
    def by_default(cls, statement: Statement, scales: Scales, choices: Choices, system: Any) -> "Priors":
        """The stated priors, and defaults from the data's scales for the rest."""
        coefficients = CoefficientPrior.build(statement.prior, statement.basis, statement.structure, scales, choices)
        if system is not None:
            return cls(coefficients, {"sigma": noise_scales.of_regression(statement, system)})
        laws = statement.basis.encoded_priors.values()
        inner = [(Site.with_law(f"parameter_{i}", law), [i]) for i, law in enumerate(laws)]
        blocks = {"parameters": Block.of(np.zeros(len(inner)), inner), "x0": _starts(statement, scales, choices)}
        varying = choices.varying
        variation = variation_of(varying, statement, coefficients, blocks["parameters"], scales) if varying else None
        return cls(coefficients, blocks | noise_scales.of_record(statement, scales, choices), variation)

    @cached_property
    def unknowns(self) -> Unknowns:
        absent = dict.fromkeys(Unknowns.BLOCKS, NOTHING) | {"x0": Block.of(np.zeros((0, 0)), [])}
        return Unknowns(self.coefficients.coefficients(), variation=self.variation, **absent | dict(self.blocks))

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        blocks = {name: block.to_dict() for name, block in self.blocks.items()}
        variation = self.variation and self.variation.to_dict()
        return {"coefficients": self.coefficients.to_dict(), "blocks": blocks, "variation": variation}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], statement: Statement) -> "Priors":
        """The inverse of `to_dict`."""
        shape = statement.basis.allowed.shape
        coefficients = CoefficientPrior(statement.prior, statement.structure, shape, **stored["coefficients"])
        blocks = {name: Block.from_dict(block) for name, block in stored["blocks"].items()}
        return cls(coefficients, blocks, stored.get("variation") and Variation.from_dict(stored["variation"]))


def _starts(statement: Statement, scales: Scales, choices: Choices) -> Block:
    grid, basis, states = statement.grid, statement.basis, statement.basis.states
    known = np.full((len(grid.runs), len(states)), np.nan)
    for name, value in statement.structure.x0.items():
        known[:, states.index(name)] = value
    free, seen = np.isnan(known).any(axis=0), grid.measured.any(axis=0)
    default = free & np.array([name not in statement.x0_prior for name in states])
    centre, spread = scales.mean.copy(), _START_SPREAD * scales.spread
    counts = isinstance(FAMILIES[choices.noise], Counts)
    positive = logged_states(statement.basis, FAMILIES[choices.noise]) | (seen & counts)
    positive |= np.isin(states, basis.positive)
    for i in np.flatnonzero(seen):
        y = grid.y[grid.measured[:, i], i]
        if positive[i]:  # Noise takes readings of a small amount to zero and below.
            y = np.log(np.where(y + counts / 2 > 0, y + counts / 2, _LEAST_START * np.abs(y).max()))
        centre[i], spread[i] = y.mean(), max(_START_SPREAD * y.std(), np.abs(y - y.mean()).max())

    def site(name: str, chosen: np.ndarray, lower: Any) -> tuple[Site, np.ndarray]:
        rows = np.ones((len(known), 1))
        return Site(name, rows * centre[chosen], rows * spread[chosen], lower), np.flatnonzero(chosen)

    # The size of a hidden state is known only roughly, and its start may be far below that.
    sizes = np.array([basis.sizes.get(name, size) for name, size in zip(states, scales.spread, strict=True)])
    rough = default & ~seen & (np.isin(states, list(basis.sizes)) | positive)
    default &= ~rough
    parts = [site("start", default & ~positive, None), site("positive_start", default & positive, np.zeros(1))]
    for name, sign in (("hidden_start", 0), ("positive_hidden_start", 1)):
        chosen = np.flatnonzero(rough & (positive == sign))
        parts.append((Site.spanning_decades(name, sign, np.tile(sizes[chosen], (len(known), 1)), DECADES_SD), chosen))
    return Block.of(known, parts + stated_sites("start", states, statement.x0_prior, free, (len(known), 1)))
