"""Variational families, as triangular maps from standard normal noise ε to a chart's coordinates z.

    z[i] = shift[i] + exp(log_scale[i]) ε[i]

In a mean-field guide the shift and the scale are constants. A full-rank guide adds a linear function of the
earlier ε to the shift. In the flow, which is inverse autoregressive, a masked network of the earlier ε moves
both. Each starts as the identity, where it is the chart's own Laplace approximation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

_UNITS_PER_COORDINATE = 3


@dataclass(frozen=True)
class Guide:
    """One family for `size` coordinates. Only the first `lead` depend on each other.

    Its parameters are one flat vector, which compiles faster than a tree of arrays.
    """

    kind: str
    size: int
    lead: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"shift": (self.size,), "log_scale": (self.size,)}
        if self.kind != "meanfield":
            shapes["linear"] = self.lead, self.lead
        if self.kind == "flow":
            units = _UNITS_PER_COORDINATE * self.lead
            shapes |= {"inner": (self.lead, units), "bias": (units,), "outer": (units, 2 * self.lead)}
        return shapes

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """Parameters of the identity. Only the flow's hidden layer, which nothing reads yet, is random."""
        return np.concatenate(
            [rng.standard_normal(np.prod(shape)) * (name in ("inner", "bias")) for name, shape in self.shapes.items()]
        )

    def apply(self, xp: Any, parameters: Any, noise: Any) -> tuple[Any, Any]:
        """z for noise (draw, coordinate), and the log of each diagonal entry of the Jacobian."""
        ends = np.cumsum([np.prod(shape) for shape in self.shapes.values()])
        parts = zip(self.shapes.items(), xp.split(parameters, ends[:-1]), strict=True)
        weights = {name: part.reshape(shape) for (name, shape), part in parts}
        shift, log_scale = weights["shift"], xp.broadcast_to(weights["log_scale"], noise.shape)
        leading, rest = noise[:, : self.lead], ((0, 0), (0, self.size - self.lead))
        if self.kind != "meanfield":
            earlier = np.tri(self.lead, k=-1).T
            shift = shift + xp.pad(leading @ (weights["linear"] * earlier), rest)
        if self.kind == "flow":
            moves = self._network(xp, weights, leading)
            shift = shift + xp.pad(moves[:, : self.lead], rest)
            log_scale = log_scale + xp.pad(moves[:, self.lead :], rest)
        # Shifts count in the guide's own sds, so that a wide direction learns as quickly as a narrow one.
        return xp.exp(weights["log_scale"]) * shift + xp.exp(log_scale) * noise, log_scale

    def _network(self, xp: Any, weights: dict[str, Any], leading: Any) -> Any:
        """A unit reads the coordinates up to its own, and moves only later ones."""
        index = np.arange(self.lead)
        own = np.repeat(index, _UNITS_PER_COORDINATE)
        reads, moves = index[:, None] <= own, np.tile(own[:, None] < index, 2)
        # Dividing by the root of the fan-in lets one step size suit every weight.
        reads, moves = (mask / np.sqrt(np.maximum(mask.sum(axis=0), 1)) for mask in (reads, moves))
        return xp.tanh(leading @ (weights["inner"] * reads) + weights["bias"]) @ (weights["outer"] * moves)
