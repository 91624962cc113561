"""The atlas: charts that between them cover the posterior.

The posterior is split into pieces, by support and then by pairs of opposite windows. Windows sum to one, so the
split changes nothing. It only lets each piece have a chart that suits it.
"""

from copy import copy

import numpy as np

from ...errors import ModelError
from ...numerics.algebra import log_sum_exp, normalised
from ..density import Density
from .charting import build_chart
from .laplace import Mode, fit_mode
from .linearisation import Linearisation
from .modes import are_apart, partition, prior_starts
from .pieces import Piece, halves, tested_piece
from .proposals import Proposal
from .supports import LocalEvidence, Support

_LEFT_OUTSIDE = 0.01
_GOOD_EFFICIENCY, _MOST_SPLITS = 0.6, 150
# A support keeps so many modes at most, and none that is this many nats below its best.
_MOST_MODES, _SLIGHT_MODE = 6, 8.0


class Atlas:
    """Grows from a few starts: first through neighbouring supports, then by splitting the worst pieces.

    An error model that holds only a `share` of the posterior gets less `effort`.
    """

    def __init__(self, density: Density, rng: np.random.Generator, share: float = 1.0) -> None:
        self.effort = effort = np.sqrt(share)
        self.density, self.positions, self._rng = density, density.positions, rng
        self.supports: dict[bytes, Support] = {}
        self._frontier: dict[bytes, tuple[float, LocalEvidence]] = {}
        self._tried: set[bytes] = set()
        self._visited: dict[bytes, Support] = {}
        self._flip_chances: dict[bytes, np.ndarray] = {}
        # How many charts to fit at most. One takes some 400 evaluations, and Python's time on top.
        fitting = density.draw_cost * (10 if density.model.choices.varying else 1)  # The spreads are scanned.
        self._budget = int(np.clip(1.8e6 * effort / (3000 + 400 * density.cost + 200 * fitting), 1, 500))

    @property
    def pieces(self) -> list[Piece]:
        return [piece for support in self.supports.values() for piece in support.pieces]

    @property
    def ends(self) -> np.ndarray:
        """Each piece's `Mode.end`."""
        return np.array([piece.mode.end for piece in self.pieces])

    @property
    def log_mass(self) -> float:
        """A rough log evidence, from the pieces' few test draws."""
        return float(log_sum_exp(np.array([piece.log_mass for piece in self.pieces])))

    @property
    def best(self) -> Support:
        return max(self.supports.values(), key=lambda support: support.mode.evidence)

    @property
    def efficiency(self) -> float:
        """The effective share of importance draws, were they spread over the pieces in the best way."""
        masses, efficiencies = np.array([(piece.log_mass, piece.efficiency) for piece in self.pieces]).T
        return float(normalised(masses) @ efficiencies**-0.5) ** -2

    @property
    def proposal(self) -> Proposal:
        """Where z is drawn from. The worse the charts, the more of the posterior lies in their tails."""
        return Proposal(self.positions, float(np.clip(1 - self.efficiency, 0.15, 0.7)), long_tails=True)

    @property
    def misfit(self) -> float:
        """How far test draws fall short of the best piece. Under chaos an exact ODE's ridge is too thin to chart."""
        return self.best.pieces[0].misfit

    def under(self, density: Density) -> "Atlas":
        """The same charts, for the same model under a solver that differs only slightly where they lie."""
        atlas = copy(self)
        atlas.density = density
        return atlas

    def redrawn(self, density: Density) -> "Atlas":
        """A new atlas for the same model under another solver, started from the best modes of this one."""
        atlas, modes = Atlas(density, self._rng, self.effort**2), [m for s in self.supports.values() for m in s.modes]
        for mode in sorted(modes, key=lambda mode: -mode.evidence)[: min(self._budget, 8)]:
            atlas.add(mode.theta, mode.switches, 25)
        if atlas.supports:
            atlas.climb()
        return atlas

    def add(self, theta: np.ndarray, switches: np.ndarray, iterations: int = 12) -> None:
        """Fit a support from θ, and keep the mode unless it is known or slight."""
        key = switches.tobytes()
        self._tried.add(key)
        self._frontier.pop(key, None)
        if (found := fit_mode(self.density, theta, switches, iterations=iterations)) is None:
            return
        mode, linear = found
        known = self.supports[key].modes if key in self.supports else []
        others = [each for each in known if are_apart(each, mode)]
        if any(each.evidence > mode.evidence - 0.5 for each in known if not are_apart(each, mode)):
            return
        if self.supports and mode.evidence < self.best.mode.evidence - 40:
            return
        modes = sorted([mode, *others], key=lambda each: -each.evidence)[:_MOST_MODES]
        modes = [each for each in modes if each.evidence > modes[0].evidence - _SLIGHT_MODE]
        if not any(each is mode for each in modes):
            return
        pieces = [
            tested_piece(self.density, part, linear if whole is mode else self._linearised(whole), self._rng)
            for whole, part in zip(modes, partition(modes), strict=True)
        ]
        if modes[0] is not mode:
            self.supports[key].modes, self.supports[key].pieces = modes, pieces
            return
        support = self.supports[key] = Support(modes, pieces, 0.0 * switches)
        if len(switches) and (nearby := self._nearby(mode, linear)) is not None:
            support.nearby, support.flip_gains = nearby, nearby.flip_gains(switches)
            self._note(nearby, nearby.neighbours())

    def _linearised(self, mode: Mode) -> Linearisation:
        return Linearisation(self.density, mode.theta, mode.columns)

    def _nearby(self, mode: Mode, linear: Linearisation | None = None) -> LocalEvidence | None:
        if linear is None or not mode.switches.all():
            linear = Linearisation(self.density, mode.theta, self.positions.locations)
        return LocalEvidence(self.density, mode, linear) if linear.finite else None

    def seek_modes(self) -> None:
        """Look for other modes of the best support, from draws of the prior."""
        mode = self.best.mode
        for theta in prior_starts(self.density, mode, self._rng):
            self.add(theta, mode.switches, 30)

    def require_fit(self) -> "Atlas":
        if not self.supports:
            raise ModelError(
                "No equations were found whose solution stays finite over the whole record and within what the "
                "priors allow. Remove terms such as sqrt(x) that the states may make undefined, check x0_prior and "
                'known=, try noise="normal", or leave process_noise at "auto".'
            )
        return self

    def _note(self, nearby: LocalEvidence, forecasts: list[tuple[float, np.ndarray]]) -> None:
        """Add supports to the frontier, each with its forecast log evidence."""
        for evidence, switches in forecasts:
            key = switches.tobytes()
            if key not in self._tried and (key not in self._frontier or evidence > self._frontier[key][0]):
                self._frontier[key] = evidence, nearby

    def climb(self, from_afar: bool = False) -> None:
        """Move to the best support that the best one's linearisation points to, until none is better."""
        while (nearby := self.best.nearby) is not None:
            if (switches := nearby.best_switches(from_afar)).tobytes() in self._tried:
                return
            self.add(nearby.theta(switches), switches, 25)

    def explore(self) -> None:
        """Fit the most promising neighbours until little evidence is left outside, then borrow for the rest."""
        fitted = borrowed = 0
        # The best support's other modes are likely to have their counterparts in its neighbours.
        counterparts = [self._nearby(mode) for mode in self.best.modes[1:]] if self._frontier else []
        while keys := self._wanted(1 + len(self.supports) // 8) or self._afield():
            for key in keys:
                switches, nearby = np.frombuffer(key, bool), self._frontier[key][1]
                if fitted < self._budget:
                    for source in filter(None, [nearby, *counterparts]):
                        fitted += 1
                        self.add(source.theta(switches), switches)
                else:
                    borrowed += 1
                    self.supports[key] = nearby.borrow(switches)
                    self._tried.add(key)
                    del self._frontier[key]
            if borrowed > min(500, 5e7 / self.positions.size / self.positions.shared):
                return

    def _wanted(self, count: int) -> list[bytes]:
        """The best supports outside the atlas, or none if they hardly matter."""
        keys, evidences = (list(self._frontier), np.array([evidence for evidence, _ in self._frontier.values()]))
        inside = log_sum_exp(np.array([support.mode.evidence for support in self.supports.values()]))
        if not keys or log_sum_exp(evidences) < inside + np.log(_LEFT_OUTSIDE / max(self.effort, 0.1)):
            return []
        return [keys[i] for i in np.argsort(-evidences, kind="stable")[:count]]

    def _afield(self) -> list[bytes]:
        """Supports several moves from the best. Even a light one would hold a chain that strayed into it."""
        if (nearby := self.best.nearby) is None:
            return []
        found = [each for each in nearby.further_afield if each[0] > self.best.mode.evidence - 7]
        self._note(nearby, found)
        return [key for _, switches in found if (key := switches.tobytes()) in self._frontier]

    def share_outside(self, switches: np.ndarray) -> float:
        """The share of draws (..., switch) whose supports have no place in the atlas."""
        rows = switches.reshape(int(np.prod(switches.shape[:-1])), -1) > 0
        return float(np.mean([row.tobytes() not in self.supports for row in rows]))

    def adopt(self, theta: np.ndarray, switches: np.ndarray) -> bool:
        """Chart the supports outside the atlas that draws (..., parameter) visit, if they do so often."""
        if self.share_outside(switches) < 0.03:
            return False
        theta, switches = theta.reshape(-1, theta.shape[-1]), switches.reshape(-1, switches.shape[-1]) > 0
        rows, first, counts = np.unique(switches, axis=0, return_index=True, return_counts=True)
        outside = [i for i in np.argsort(-counts, kind="stable") if rows[i].tobytes() not in self.supports]
        for i in outside[: self._budget]:
            self.add(theta[first[i]], rows[i])
        self._visited.clear()
        self._flip_chances.clear()
        self.explore()
        return True

    @property
    def unexplored(self) -> float:
        """The share of the evidence in supports that are only forecast, and whose own neighbours are unknown."""
        fitted = [s.mode.evidence for s in self.supports.values() if s.nearby or not len(s.mode.switches)]
        everything = [s.mode.evidence for s in self.supports.values()] + [pair[0] for pair in self._frontier.values()]
        return float(1 - np.exp(log_sum_exp(np.array([-np.inf, *fitted])) - log_sum_exp(np.array(everything))))

    def refine(self, most: int = _MOST_SPLITS) -> None:
        """Split the pieces that waste the most draws, until importance sampling is efficient."""
        most = max(min(self._budget, most), 2)
        for splits in range(most):
            pieces = [piece for piece in self.pieces if piece.splittable and piece.efficiency < _GOOD_EFFICIENCY]
            # The more has been spent, the less will do.
            enough = _GOOD_EFFICIENCY * (1 - splits / most) ** 4 + 0.05 * (splits > 0)
            if not pieces or self.efficiency > enough:
                return
            self.split(max(pieces, key=lambda piece: 0.85 * piece.log_mass + np.log(piece.efficiency**-0.5 - 1.2)))

    def split(self, piece: Piece, far: np.ndarray | None = None) -> None:
        """Replace a piece by its halves, if it has a tested chart and they can be fitted."""
        splittable, piece.splittable = piece.splittable, False
        if splittable and (parts := halves(self.density, piece, self._rng, far)):
            siblings = self.supports[piece.mode.switches.tobytes()].pieces
            siblings.remove(piece)
            siblings += parts

    def support(self, switches: np.ndarray) -> Support:
        """Any support. One outside the atlas gets a chart that depends on the atlas alone, not on who asks."""
        key = switches.tobytes()
        if (known := self.supports.get(key) or self._visited.get(key)) is not None:
            return known
        parents = [support for support in self.supports.values() if support.nearby is not None]
        distances = (np.array([parent.mode.switches for parent in parents]) != switches).sum(axis=1)
        nearest = max((parents[i] for i in np.flatnonzero(distances == distances.min())), key=lambda s: s.mode.evidence)
        assert nearest.nearby is not None
        visitor = nearest.nearby.borrow(switches)
        plausible = visitor.mode.evidence > nearest.mode.evidence - 15 and self.density.is_cheap
        if plausible and (found := fit_mode(self.density, visitor.mode.theta, switches, iterations=6)):
            visitor.pieces = [Piece(found[0], build_chart(self.density, *found), found[0].evidence)]
        return self._visited.setdefault(key, visitor)

    def forget_visitors(self, occupied: list[Piece]) -> None:
        """Free the charts of supports outside the atlas, if they take much memory. They can be made again."""
        if len(self._visited) * self.positions.size * self.positions.shared > 2e7:
            self._visited = {key: each for key, each in self._visited.items() if each.pieces[0] in occupied}

    def flip_chances(self, switches: np.ndarray) -> np.ndarray:
        """The chance of proposing each flip that leaves the atlas, or that starts outside it."""
        if (key := switches.tobytes()) not in self._flip_chances:
            free = self.positions.slab_prior.probability < 1
            chances = free * (np.exp(np.minimum(self.support(switches).flip_gains, 0)) + 0.01 / len(switches))
            if key in self.supports:
                flipped = switches ^ np.eye(len(switches), dtype=bool)
                chances *= [row.tobytes() not in self.supports for row in flipped]
            self._flip_chances[key] = chances / max(chances.sum(), 1)
        return self._flip_chances[key]
