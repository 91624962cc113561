"""What every method returns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

# θ, the switches and the sampler's statistics, each as (chain, draw, ...).
Record = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Draws:
    """Equally weighted draws (chain, draw, ...), and how far they can be trusted.

    Attributes:
        stats: Values (chain, draw) for ArviZ's `sample_stats`.
        facts: Single figures, such as the evidence and the diagnostics.
        failure: What is wrong and what to do about it, if the draws cannot be trusted.
        elbo: The bound at each step of a variational fit.
    """

    theta: np.ndarray
    switches: np.ndarray
    stats: dict[str, np.ndarray]
    facts: dict[str, Any]
    failure: str | None
    elbo: np.ndarray | None = field(default=None)

    @property
    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """θ and the switches, with the chains joined end to end."""
        count = self.stats["lp"].size
        return self.theta.reshape(count, -1), self.switches.reshape(count, -1)

    def at(self, places: np.ndarray) -> "Draws":
        """The draws at these places among the `pooled` ones, dealt out to as many chains as before."""
        at = np.unravel_index(places.reshape(len(self.theta), -1), self.theta.shape[:2])
        stats = {name: values[at] for name, values in self.stats.items()}
        return replace(self, theta=self.theta[at], switches=self.switches[at], stats=stats)

    def spaced(self, count: int) -> "Draws":
        """This many draws of each chain, evenly spaced. Any repeats lie side by side."""
        chains, length = self.theta.shape[:2]
        return self.at(length * np.arange(chains)[:, None] + np.arange(count) * length // count)
