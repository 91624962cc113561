"""Weigh the error models by their evidence, and sample each as well as its weight calls for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..numerics.algebra import log_sum_exp, normalised
from .accuracy import TOLERANCE, accurate, judge, with_solver, without_artefacts
from .charts.atlas import Atlas
from .density import Density
from .draws import Draws
from .importance import RESAMPLED_DRAWS, importance_sample, mend
from .mcmc.sampling import Check, sample
from .mcmc.walkers import suits_walkers
from .settle import Rival
from .variational.svi import Variational

Report = Callable[[str, int, int], None]

_LEAST_PROBABILITY = 0.02
_MOST_SOLVERS = 3
# A searched library has tails in too many directions to chart them all, and the walkers' steps reach them for less.
_SPLITS_FOR_WALKERS = 20
_FEWEST_DRAWS = 50  # In a chain, for its diagnostics to mean anything.


class _TooCoarse(Exception):
    """Stops chains whose first draws already call for a finer solver. It holds the `Accuracy`."""


class Part(NamedTuple):
    """One error model's draws, which are as many as its share of the posterior."""

    density: Density
    draws: Draws
    solver_error: float


@dataclass(frozen=True)
class Sampler:
    """How the user asked for the posterior to be drawn."""

    method: str
    guide: str | None
    chains: int
    draws: int | None
    rng: np.random.Generator
    report: Report

    def average(self, rivals: list[Rival]) -> list[Part]:
        """The parts of the posterior, the most probable first. Its facts and failure are those of the whole."""
        atlases = [self._prepared(accurate(rival.atlas, self.rng), rival.share > 0.6) for rival in rivals]
        log_priors = np.array([rival.log_prior for rival in rivals])
        log_weights, errors = log_priors + [atlas.log_mass for atlas in atlases], np.zeros(len(rivals))
        parts: dict[int, Part] = {}
        led: set[int] = set()
        # Sampling sharpens a rough evidence. That can bring in another error model, or hand one the lead.
        while True:
            chances = normalised(log_weights)
            kept = [i for i in np.argsort(-chances, kind="stable").tolist() if chances[i] > _LEAST_PROBABILITY]
            weights = chances[kept] / chances[kept].sum()
            due = [(i, w) for i, w in zip(kept, weights, strict=True) if i not in (led if i == kept[0] else parts)]
            if not due:
                break
            i, weight = due[0]
            # The whole has the Monte Carlo variance Σ weight² / ESS. The leader's full ESS leaves the rest this room.
            parts[i] = self._solved(atlases[i], weight, weight / (1 + weights[0]), i == kept[0])
            led |= {i} & {kept[0]}
            facts = parts[i].draws.facts
            log_weights[i], errors[i] = log_priors[i] + facts["log_evidence"], facts["log_evidence_error"]
        facts = {
            "log_evidence": float(log_sum_exp(log_weights)),
            "log_evidence_error": np.hypot.reduce(chances * errors),
        }
        return self._in_proportion([parts[i] for i in kept], weights, facts)

    def _in_proportion(self, parts: list[Part], weights: np.ndarray, facts: dict[str, float]) -> list[Part]:
        length = parts[0].draws.theta.shape[1]
        total = self.draws or (round(length / weights[0]) if self.method == "nuts" else length)
        counts = np.sort(np.diff(np.round(total * np.cumsum([0, *weights])).astype(int)))[::-1]
        failure = next(filter(None, (part.draws.failure for part in parts)), None)
        parts[0] = parts[0]._replace(draws=replace(parts[0].draws, facts=parts[0].draws.facts | facts, failure=failure))
        return [part._replace(draws=part.draws.spaced(n)) for part, n in zip(parts, counts, strict=True) if n]

    def _prepared(self, atlas: Atlas, leads: bool) -> Atlas:
        if leads and self.method == "svi":  # Its kernel compiles while the atlas grows.
            Variational(atlas, self.guide)
        self.report("charting", 0, 0)
        atlas.explore()
        searched = (atlas.positions.slab_prior.probability < 1).any()
        if self.method == "nuts" and searched and atlas.density.is_cheap and suits_walkers(atlas):
            atlas.refine(_SPLITS_FOR_WALKERS)
        else:
            atlas.refine()
            mend(atlas, self.rng)
        return atlas

    def _solved(self, atlas: Atlas, weight: float, share: float, leads: bool) -> Part:
        """Draws that the solver has not shaped, if its steps can be made fine enough."""
        caution = 1 if leads else weight

        def check_early(draws: Draws) -> None:
            """More strictly, since a long run reaches further into the tails, and would then be wasted."""
            if (early := judge(atlas.density, *draws.pooled, caution=2 * caution)).finer is not None:
                raise _TooCoarse(early)

        for turn in range(1, _MOST_SOLVERS + 1):
            last = turn == _MOST_SOLVERS
            try:
                draws = self._draw(atlas, weight, 1.0 if leads else share, leads, None if last else check_early)
            except _TooCoarse as stopped:
                error, finer = stopped.args[0]
            else:
                error, finer = judge(atlas.density, *draws.pooled, caution=caution)
                if finer is None or last or (draws.failure and error < TOLERANCE):
                    break
            pieces, atlas = atlas.pieces, with_solver(atlas, finer, error)
            if atlas.pieces != pieces:
                self._prepared(atlas, leads)
        return Part(atlas.density, without_artefacts(atlas.density, draws), error)

    def _draw(self, atlas: Atlas, weight: float, share: float, leads: bool, check: Check | None) -> Draws:
        """A part that does not lead needs only its share of the effective draws, and no guides."""
        shape = self.chains, self.draws or -(-RESAMPLED_DRAWS // self.chains)
        if self.method == "nuts":
            count = self.draws and max(int(np.ceil(weight * self.draws)), min(self.draws, _FEWEST_DRAWS))
            return sample(atlas, self.chains, count, self.rng, self.report, share, check)
        if leads and self.method == "svi":
            return Variational(atlas, self.guide).sample(shape, self.rng, self.report)
        return importance_sample(atlas, shape, self.rng, share=1.0 if leads else weight)
