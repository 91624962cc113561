"""Many short chains that advance side by side, so that they share Python's time for each move.

In each turn a walker may jump to an independent draw from the atlas, and then takes steps. On a short record much of
the posterior can lie where the atlas underrates it or has no chart. Jumps away from there are refused, and the steps
do the work.
"""

from collections.abc import Callable

import numpy as np

from ...numerics.algebra import log_sum_exp
from ..charts.atlas import Atlas
from ..charts.inverse import Weigher
from ..draws import Record
from ..importance import affordable, weighted_draws
from .steps import Points, Steps

# Beyond so many shared unknowns in one model, or among all, steps are too short to compete with NUTS. And beyond this
# cost of a draw its compilation no longer counts against it, though it still cannot move many runs one by one.
_MOST_PRESENT, _MOST_SHARED, _MOST_COST = 32, 100, 1000
# So many walkers cannot reach the effective size that is asked for by their number alone. They have to mix.
_WALKERS, _FEWEST_WALKERS, _FIRST_TURNS = 240, 40, 10
_WARM_UPS, _WARM_UP_TURNS = 3, 2
_MOST_TRIES, _VALUES_AT_ONCE = 8, 1_000_000
# A point is heavy if its importance weight is this many nats above the mean. The more are, the more steps a turn has.
_HEAVY, _FEWEST_STEPS, _MOST_STEPS, _STEPS_BY_SHARE = 4.5, 3, 40, 150
_SLIGHT_GROWTH, _WORTH_POOLING = 0.015, 0.1
# In microseconds: Python's share of an evaluation, and of a walker's turn.
_EVALUATION, _TURN = 4, 50


def suits_walkers(atlas: Atlas) -> bool:
    positions = atlas.positions
    small = atlas.best.mode.end <= _MOST_PRESENT and 0 < positions.shared <= _MOST_SHARED
    cheap = atlas.density.draw_cost < _MOST_COST or bool(atlas.density.model.choices.varying)
    return small and cheap and not positions.has_noise_law


class Walkers:
    """Each of the `chains` is the paths of several walkers, end to end, so that diagnostics see one that is stuck.

    Attributes:
        first: How many draws in each chain are worth a first look.
        work: Roughly the microseconds spent so far, by count.
    """

    def __init__(
        self,
        atlas: Atlas,
        chains: int,
        draws: int | None,
        share: float,
        rng: np.random.Generator,
        report: Callable[[str, int, int], None],
        crowd: int = 1,
    ) -> None:
        self._atlas, self._density, self._rng, self._report = atlas, atlas.density, rng, report
        self._weigh, self._cost = Weigher(atlas), atlas.density.draw_cost + _EVALUATION
        count = crowd * max(_WALKERS * np.sqrt(share * min(20 / self._cost, 1)), _FEWEST_WALKERS)
        self._in_chain = int(np.ceil(min(count / chains, (draws or np.inf) / _FIRST_TURNS)))
        self._count, self.first = chains * self._in_chain, _FIRST_TURNS * self._in_chain
        self._tries = int(np.clip(1.5 / atlas.efficiency, 2, _MOST_TRIES))
        self.work, self._warm_up, self._last_jump = 0.0, 0, np.zeros(self._count, int)
        self._offered: list[np.ndarray] = []
        self._turns: list[tuple[np.ndarray, ...]] = []

        points, log_weights = self._draw(affordable(atlas, 1e5, max(2 * self._count, 200), 8000 + 2 * self._count))
        # One heavy draw must not set the level by which the others are judged.
        self._heavy = (
            log_sum_exp(np.minimum(log_weights, np.sort(log_weights)[-10])) - np.log(len(log_weights)) + _HEAVY
        )
        starts = rng.permutation(np.argsort(-log_weights - rng.gumbel(size=len(log_weights)))[: self._count])
        self._points, self._log_weights = points.take(starts), log_weights[starts]
        self._adapt(self._points, self._log_weights)

    def _draw(self, count: int) -> tuple[Points, np.ndarray]:
        (theta, switches, _, log_joint), log_weights, *_ = weighted_draws(self._atlas, count, self._rng)
        present = np.ones(theta.shape, bool)
        present[:, self._atlas.positions.switched] = switches
        self._offered.append(log_weights)
        self.work += count * (self._cost + _EVALUATION)
        return Points(theta * present, present, log_joint + (theta**2 * ~present).sum(axis=1) / 2), log_weights

    def _adapt(self, guide: Points, log_weights: np.ndarray) -> None:
        self._steps, self._pooled_steps = Steps(self._density, guide, self._rng), []
        left = np.ones(len(log_weights), bool)
        # A chart's pooling suits the points that have the same varying terms.
        for piece in sorted(self._atlas.pieces, key=lambda piece: -piece.log_mass):
            if (pooling := piece.chart.pooling) is not None:
                varying = np.flatnonzero(pooling.values.any(axis=0))
                pattern = self._atlas.positions.present(piece.mode.switches)[varying]
                if (alike := left & (guide.present[:, varying] == pattern).all(axis=1)).mean() > _WORTH_POOLING:
                    steps = Steps(self._density, guide.take(alike), self._rng, pooling)
                    self._pooled_steps.append((varying, pattern, steps))
                left &= ~alike
        self._step_count = min(_FEWEST_STEPS + int(_STEPS_BY_SHARE * np.mean(log_weights > self._heavy)), _MOST_STEPS)

    def _advance(self, turns: int) -> None:
        """Multiple-try Metropolis with independent proposals, then steps. The tries of all turns are drawn at once."""
        rng, shape = self._rng, (turns, self._count, self._tries)
        offers, log_weights = self._draw(int(np.prod(shape)))
        tries = log_weights.reshape(shape)
        picks = (tries + rng.gumbel(size=shape)).argmax(axis=2)
        rests = log_sum_exp(np.where(np.arange(self._tries) == picks[..., None], -np.inf, tries))
        picks += self._tries * np.arange(picks.size).reshape(picks.shape)
        for pick, total, rest in zip(picks, log_sum_exp(tries), rests, strict=True):
            jumps = total - np.logaddexp(rest, self._log_weights) > -rng.exponential(size=self._count)
            self._points.put(jumps, offers.take(pick[jumps]))
            self._log_weights[jumps], self._last_jump[jumps] = log_weights[pick[jumps]], len(self._turns)
            accepted = self._step()
            self._log_weights[accepted > 0] = self._weigh(*self._points.take(accepted > 0), rng)
            self._turns.append(tuple(each.copy() for each in (*self._points, self._log_weights, accepted)))
        self.work += turns * self._count * (self._step_count * (self._cost + _EVALUATION) + _TURN)

    def _step(self) -> np.ndarray:
        """Move every walker, and return the share of its steps that each accepted."""
        plain = -(-self._step_count // 4) if self._pooled_steps else self._step_count
        self._points, accepted = self._steps.run(self._points, plain)
        for varying, pattern, steps in self._pooled_steps:
            if (alike := (self._points.present[:, varying] == pattern).all(axis=1)).any():
                moved, more = steps.run(self._points.take(alike), self._step_count)
                self._points.put(alike, moved)
                accepted[alike] = (plain * accepted[alike] + self._step_count * more) / (plain + self._step_count)
        return accepted

    def _latest(self, turns: int) -> list[np.ndarray]:
        """What the last turns recorded, walker by walker."""
        return [
            np.stack(each, axis=1).reshape(-1, *each[0].shape[1:]) for each in zip(*self._turns[-turns:], strict=True)
        ]

    def extend_to(self, goal: int, expected: int, most_work: float) -> Record:
        """The last `goal` draws of each chain, or fewer if the work has run out. At least a fifth is warm-up."""
        if not self._turns:
            self._report("warming up", 0, goal)
            for _ in range(_WARM_UPS):
                self._advance(_WARM_UP_TURNS)
                self._adapt(self._points, self._log_weights)
            self._warm_up = len(self._turns)
        turns = -(-goal // self._in_chain)
        while True:
            if self._kept:
                *guide, log_weights, _ = self._latest(self._kept)
                self._adapt(Points(*guide), log_weights)
            end = max(self._warm_up, turns // 4) + turns
            while len(self._turns) < end and (self.work < most_work or not self._kept):
                self._report("sampling", self._kept * self._in_chain, expected)
                self._advance(
                    min(end - len(self._turns), _VALUES_AT_ONCE // self._points.theta.size // self._tries + 1)
                )
            if self.work >= most_work or not self._still_spreading():
                break
            self._warm_up = len(self._turns) - self._kept // 2
        theta, present, log_joint, _, accepted = self._latest(min(turns, self._kept))
        return {name: values[:, :goal] for name, values in self._record(theta, present, log_joint, accepted).items()}

    def _still_spreading(self) -> bool:
        """Whether the heavy share has grown since warm-up. All start with too little of it, which R-hat cannot see."""
        if (half := self._kept // 2) < 1 or self._count < _FEWEST_WALKERS:
            return False
        heavy = (self._latest(2 * half)[3] > self._heavy).reshape(self._count, 2, half).mean(axis=2)
        growth = heavy[:, 1] - heavy[:, 0]
        return bool(growth.mean() > max(_SLIGHT_GROWTH, 2 * growth.std() / np.sqrt(self._count)))

    @property
    def renewed(self) -> float:
        """The share that have jumped since warm-up, and so owe nothing to where they began."""
        return float(np.mean(self._last_jump >= len(self._turns) - self._kept))

    @property
    def _kept(self) -> int:
        """How many of the turns so far are past warm-up."""
        return len(self._turns) - max(self._warm_up, len(self._turns) // 5)

    def _record(self, theta: np.ndarray, present: np.ndarray, log_joint: np.ndarray, accepted: np.ndarray) -> Record:
        """Absent parameters take draws of their prior, and the energy is that of a fresh momentum."""
        positions, count = self._atlas.positions, len(theta)
        absent = self._rng.standard_normal(theta.shape) * ~present
        absent[:, positions.signed] = np.abs(absent[:, positions.signed])
        lp = log_joint - (absent**2).sum(axis=1) / 2
        record = {
            "energy": self._rng.chisquare(positions.size, count) / 2 - lp,
            "acceptance_rate": accepted,
            "n_steps": np.zeros(count, int),
            "diverging": np.zeros(count, bool),
            "step_size": np.full(count, np.nan),
            "theta": theta + absent,
            "switches": 1.0 * present[:, positions.switched],
            "lp": lp,
        }
        shape = self._count // self._in_chain, count * self._in_chain // self._count
        return {name: values.reshape(*shape, *values.shape[1:]) for name, values in record.items()}

    def evidence(self) -> dict[str, float]:
        """Importance sampling weighs the part that is not heavy, and the walkers give that part's share."""
        offered = np.exp(np.concatenate(self._offered) - self._heavy)
        light = np.where(offered <= 1, offered, 0)
        visits = (self._latest(self._kept)[3] <= self._heavy).reshape(self._count, -1).mean(axis=1)
        visits[0] = max(visits[0], 0.5 / self._kept)  # A share that was never seen is small, but not zero.
        error = np.hypot(*(each.std() / each.mean() / np.sqrt(len(each)) for each in (light, visits)))
        return {"log_evidence": self._heavy + np.log(light.mean() / visits.mean()), "log_evidence_error": error}
