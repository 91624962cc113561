"""Runs that differ: each has its own value of some coefficients and inner parameters.

A run's value is normal about the population's, or log-normal where a sign is known. The sd between runs is
`scale` times the square of a normal's excess over a threshold. So it is either exactly zero, or spans decades.
Both cases come from one normal site, so a sampler moves between them as it does along any other direction.
"""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from ...numerics.compiled import Module
from .sites import Site

# The prior probability that the runs differ at all, and the scale of the sd between them as a share of a value's size.
DIFFERING_CHANCE, TYPICAL_SPREAD = 0.25, 0.15
# Where real runs differ at all, most coefficients do. This threshold gives each the probability 0.84.
THRESHOLD = -1.0
# For an unknown that is stated to vary, the log of the sd is normal about that of the scale, with this sd.
STATED_WIDTH = 1.3
# A run that a rough fit has put beyond a bound is placed at this share of the population's distance from it.
_LEAST_RATIO = 0.01


class Variation(Module):
    """The arrays have an entry for each unknown that may vary.

    Attributes:
        position: Its place among the search's unknowns, `Positions.dynamic`.
        inner, reader, switched: Rows that pick it from the inner parameters, or from the coefficients' free
            vector and from their switches.
        feeds: (varying, term, equation): what it adds to Ξ.
        linear: True where runs are normal. Otherwise the log of their distance from `anchor` is or, if
            `curvature` is one over the distance to a second bound, the logit between the two.
        threshold, width: The stored `THRESHOLD` and `STATED_WIDTH`.
        stated: Whether the user said that they vary.
    """

    scale: Any
    linear: Any
    anchor: Any
    curvature: Any
    position: Any
    inner: Any
    reader: Any
    switched: Any
    feeds: Any
    runs: int = eqx.field(static=True)
    stated: bool = eqx.field(static=True)
    threshold: Any = THRESHOLD
    width: Any = STATED_WIDTH

    def sites(self) -> tuple[Site, Site]:
        """The standard normals behind the spreads, and behind each run's deviations."""
        count = len(self.scale)
        return (
            Site("run_spread", np.zeros(count), np.ones(count)),
            Site("run_deviation", np.zeros((self.runs, count)), np.ones((self.runs, count))),
        )

    def spread(self, xp: Any, raw: Any) -> Any:
        """The sd between runs, in the coordinates in which they are normal."""
        return self.scale * (xp.exp(self.width * raw) if self.stated else xp.maximum(raw - self.threshold, 0) ** 2)

    def raw(self, spread: np.ndarray) -> np.ndarray:
        """The inverse of `spread`, for spreads above zero."""
        share = spread / self.scale
        return np.log(share) / self.width if self.stated else np.sqrt(share) + self.threshold

    def moved(self, xp: Any, value: Any, by: Any) -> Any:
        """A run's value, for the population's and a deviation in the coordinates in which runs are normal."""
        gap, growth = value - self.anchor, xp.expm1(xp.where(self.linear, 0, by))
        return value + xp.where(self.linear, by, self.slope(value) * growth / (1 + gap * self.curvature * growth))

    def deviation(self, value: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The inverse of `moved`."""
        ratio = (own - self.anchor) / (value - self.anchor)
        ratio = ratio * (1 - (value - self.anchor) * self.curvature) / (1 - (own - self.anchor) * self.curvature)
        return np.where(self.linear, own - value, np.log(np.fmax(ratio, _LEAST_RATIO)) * (own != value))

    def slope(self, value: Any) -> Any:
        """The derivative of `moved` by a small deviation."""
        gap = value - self.anchor
        return self.linear + ~self.linear * gap * (1 - gap * self.curvature)

    def reported(self, value: np.ndarray) -> np.ndarray:
        """What turns a spread into an sd as users read it: that of the logarithm, where the sign is fixed."""
        fixed = ~self.linear & (self.anchor * (value - self.anchor) >= 0)
        return np.abs(np.where(value != 0, self.slope(value) / np.where(fixed & (value != 0), value, 1.0), 1.0))

    def from_inner(self, parameters: Any) -> Any:
        return parameters @ self.inner.T

    def law(self, xp: Any, xi: Any, parameters: Any, change: Any) -> tuple[Any, Any]:
        """Ξ and the inner parameters of a run whose values differ from the population's by `change`."""
        return xi + xp.tensordot(change, self.feeds, 1), parameters + change @ self.inner

    def to_dict(self) -> dict[str, Any]:
        """Plain values and arrays, for storage."""
        return dict(vars(self))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Variation":
        """The inverse of `to_dict`."""
        return cls(**stored)
