"""A set of terms, with the linearisation from which it forecasts its neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...search.subsets import LinearEvidence, Neighbourhood
from ..density import Density
from .charting import build_chart
from .factors import Factors
from .laplace import Mode
from .linearisation import Linearisation
from .pieces import Piece


@dataclass(eq=False)
class Support:
    """A support's modes, best first, the pieces that tile it, and the forecast gain in log evidence from each flip."""

    modes: list[Mode]
    pieces: list[Piece]
    flip_gains: np.ndarray
    nearby: "LocalEvidence | None" = None

    @property
    def mode(self) -> Mode:
        return self.modes[0]


class LocalEvidence:
    """The likelihood at one mode, linearised in every term, whether present or not."""

    def __init__(self, density: Density, mode: Mode, linear: Linearisation) -> None:
        positions = density.positions
        self._density, self._mode, self._local = density, mode, linear.local
        self._switched = np.searchsorted(positions.locations, positions.switched)
        positive = np.isin(positions.locations, positions.signed)
        self._evidence = LinearEvidence(linear.system, positions.location_prior, positive)
        self._here = self._around(mode.switches)

    def _around(self, switches: np.ndarray) -> Neighbourhood:
        positions = self._density.positions
        return self._evidence.around(positions.present(switches)[positions.locations])

    def flip_gains(self, switches: np.ndarray) -> np.ndarray:
        return self._around(switches).flips[self._switched]

    def neighbours(self) -> list[tuple[float, np.ndarray]]:
        """The forecast log evidence and the switches of the best supports that are one flip or swap away."""
        moves = self._here.best_moves(len(self._switched) + 8)
        return [(self._mode.evidence + gain, support[self._switched]) for gain, support in moves]

    @cached_property
    def further_afield(self) -> list[tuple[float, np.ndarray]]:
        """The same for the best supports that are several moves away. Some terms help only together."""
        found, offset = self._evidence.best_supports([self._here.support], 12, 16), self._mode.evidence
        return [(offset + near.evidence - self._here.evidence, near.support[self._switched]) for near in found]

    def best_switches(self, from_afar: bool) -> np.ndarray:
        """The best support under this linearisation, however many moves away."""
        starts = [self._here.support, *([self._evidence.pruned(), self._evidence.required] if from_afar else [])]
        return self._evidence.best_supports(starts, 1)[0].support[self._switched]

    def theta(self, switches: np.ndarray) -> np.ndarray:
        """Where another support's mode is forecast to be."""
        positions, theta, mean = self._density.positions, self._mode.theta.copy(), self._around(switches).mean
        theta[positions.local] += self._local.slope @ (mean - theta[positions.locations])
        theta[positions.locations] = mean
        theta[positions.signed] = np.abs(theta[positions.signed])
        return theta

    def borrow(self, switches: np.ndarray) -> Support:
        """Another support with a flat chart from this linearisation, which costs no solve."""
        near, theta, own = self._around(switches), self.theta(switches), self._mode
        columns = self._density.positions.locations[near.support]
        system = self._evidence.system[:, np.append(near.support, True)]
        theta[columns], frame = Factors(self._density, columns, own.cuts).combine(system, theta)
        local = self._local._replace(slope=self._local.slope[..., near.support])
        evidence = own.evidence + near.evidence - self._here.evidence
        mode = Mode(theta, switches, own.cuts, columns, frame, own.scale_frame, local, evidence)
        piece = Piece(mode, build_chart(self._density, mode, None), evidence)
        return Support([mode], [piece], self.flip_gains(switches))
