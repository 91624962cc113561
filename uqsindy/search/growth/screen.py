"""Forecast the evidence for every offer in every equation, from one linearisation of a fit."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from ...library.offers import FEW_VARIABLES, Offer
from ...model.priors.switches import SwitchPrior
from ..flow import Arrival
from ..population import PopulationSmoother, typical
from ..smoother import Estimate, Smoother
from ..subsets import LinearEvidence
from .columns import Columns, Products
from .flow import Added, TrialArrival
from .scores import Movable, Proposal, Scores
from .trials import Trial, Trials, taken

# How many of an equation's own terms may come and go beside an offer.
_MOST_MOVABLE = 16


class _Widened(NamedTuple):
    """An arrival whose derivatives have further columns."""

    path: np.ndarray
    jacobian: np.ndarray
    forcing: np.ndarray

    def by_state(self) -> np.ndarray:
        return self.jacobian

    def by_unknowns(self, chosen: np.ndarray) -> np.ndarray:
        return self.forcing


class Screen:
    """Proposes trials that differ from a given one in the terms of one equation."""

    def __init__(self, trials: Trials, offers: list[Offer]) -> None:
        self._trials, self._columns = trials, Columns(offers, trials.variables)
        self._slabs = np.array([trials.slab(offer) for offer in self._columns.offers])[self._columns.owner]
        self._cubics = [offer for offer in offers if offer.is_cubic] if len(trials.variables) <= FEW_VARIABLES else []

    def proposals(self, parent: Trial, count: int) -> list[Trial]:
        """So many trials for each equation, each with its forecast unknowns and evidence, best first."""
        try:
            return sorted(self._proposals(parent, count), key=lambda trial: -trial.evidence)
        except np.linalg.LinAlgError:
            return []

    def _proposals(self, parent: Trial, count: int) -> Iterator[Trial]:
        estimate, columns = parent.estimate, self._columns
        path, theta, support = estimate.path, estimate.by_run, estimate.support
        smoother = self._trials.smoother(parent.added, path)
        arrival = cast(TrialArrival, smoother.flow(path, theta, smoother.steps))
        if not self._trials.shooting.model.process_noise:  # A curve to where a kick ends would hide the drift.
            arrival.bend_to(path)
        functions = columns.functions(arrival.variables(arrival.middles))
        own = arrival.by_unknowns(np.arange(len(support)))
        # A term without unknowns that the trial has already is among the movable ones.
        held = [each.offer for each in parent.added if not each.offer.shape.unknowns]
        log_prior = np.where(np.array([o in held for o in columns.offers])[columns.owner], -np.inf, columns.log_prior)
        for mix in self._mixes(parent):
            forcing = np.concatenate([own, arrival.by_terms(functions, mix @ self._trials.directions)], axis=-1)
            widened = cast(Arrival, _Widened(arrival.path, arrival.by_state(), forcing))
            residuals = smoother.reduce(path, theta, widened, np.arange(forcing.shape[-1])).residuals
            movable = self._movable(parent, mix != 0, smoother.prior)
            products, handicap = self._products(residuals, smoother, estimate), self._trials.handicaps @ (mix != 0)
            scores = Scores(products, columns.starts, log_prior + handicap, support, movable)
            yield from (self._trial(parent, mix, proposal) for proposal in scores.best(count))

    def polynomials(self, parent: Trial, count: int) -> list[Trial]:
        """The best sets of the model's own terms and cubic ones, some of which may help only together."""
        trials, (path, theta, support, evidence, offsets) = self._trials, parent.estimate
        cubics = tuple(Added(each, trials.slab(each) * trials.directions) for each in self._cubics)
        room = 0, sum(each.size for each in cubics)
        offsets = np.pad(offsets, ((0, 0), room)) if np.ndim(offsets) else offsets
        whole = Trial(parent.added + cubics, Estimate(path, np.pad(theta, room), np.pad(support, room), 0, offsets))
        smoother, index = trials.smoother(whole.added, path), np.arange(len(theta) + room[1])
        try:
            system = smoother.linearise(whole.estimate)[0].system
        except np.linalg.LinAlgError:
            return []
        for _, inner, _ in parent.parts(index[: len(theta)]):
            system[:, -1] -= system[:, inner] @ theta[inner]
        kept = np.append(parent.own(index[: len(theta)]), index[len(theta) :])
        prior = trials.smoother(cubics, path).prior
        linear = LinearEvidence(system[:, [*kept, -1]], prior, smoother.positive[kept])
        start = taken(whole.estimate, kept)._replace(evidence=evidence)
        found = linear.best_supports([linear.pruned()], count)
        return [Trial(cubics, start._replace(theta=n.mean, support=n.support)).without_idle_terms() for n in found]

    def _mixes(self, parent: Trial) -> list[np.ndarray]:
        """Each direction alone, and the mixture of them in which any added term acts, as a flux does in two."""
        shared = [mix for _, _, mix in parent.parts(parent.estimate.theta) if np.count_nonzero(mix) > 1]
        return [*np.eye(len(self._trials.directions)), *(mix / np.linalg.norm(mix) for mix in shared)]

    def _products(self, residuals: list[np.ndarray], smoother: Smoother, estimate: Estimate) -> Products:
        rows, runs, count = np.concatenate(residuals, axis=1), smoother.flow.grid.runs, len(estimate.theta)
        by_run = np.broadcast_to(estimate.by_run, (len(runs), count))
        rows[..., -1] = np.einsum("nrk,nk->nr", rows[..., :count], by_run[smoother.flow.grid.run]) - rows[..., -1]
        if isinstance(smoother, PopulationSmoother):
            sds = smoother.shares * estimate.support * typical(smoother.flow.sizes(estimate.by_run))
            for run in runs:
                _sum_out(rows[run].reshape(-1, rows.shape[-1]), sds)
        rows = rows.reshape(-1, rows.shape[-1])
        products = self._columns.products(rows[:, count:-1], rows[:, [*range(count), -1]])
        return products._replace(own=products.own * self._slabs**2, cross=products.cross * self._slabs)

    def _movable(self, parent: Trial, used: np.ndarray, prior: SwitchPrior) -> Movable:
        """The optional terms of the equations that the `used` directions feed."""
        shooting, support = self._trials.shooting, parent.estimate.support
        allowed, own = shooting.model.basis.allowed, np.arange(len(shooting.coordinates.columns))
        feeds = shooting.coordinates.matrix[: allowed.size].reshape(*allowed.shape, -1).any(axis=0)
        own = own[feeds[self._trials.directions[used].any(axis=0)].any(axis=0) & (prior.probability[own] < 1)]
        own = own[np.argsort(-(support + prior.probability)[own], kind="stable")[:_MOST_MOVABLE]]
        index = np.arange(len(support))
        carries = np.append(own, np.full(len(parent.added), -1))[:, None] == index
        for row, (_, inner, coefficients) in zip(carries[len(own) :], parent.parts(index), strict=True):
            present = support[coefficients]
            row[coefficients], row[inner] = used & (present | ~present[used].any()), not present[~used].any()
        switches = carries & (prior.probability < 1)
        log_odds = [prior.log_prob(support | each) - prior.log_prob(support & ~each) for each in switches]
        return Movable(carries, np.array(log_odds), np.arange(len(carries)) >= len(own))

    def _trial(self, parent: Trial, mix: np.ndarray, proposal: Proposal) -> Trial:
        (cell, coefficient, theta, support, gain), added, offsets = proposal, parent.added, parent.estimate.offsets
        if cell is not None:
            offer, inner = self._columns.at(cell)
            added = (*added, Added(offer, self._slabs[cell] * self._trials.directions))
            offsets = np.pad(offsets, ((0, 0), (0, added[-1].size))) if np.ndim(offsets) else offsets
            theta = np.concatenate([theta, inner, coefficient * mix])
            support = np.concatenate([support, np.ones(len(inner), bool), mix != 0])
        estimate = Estimate(parent.estimate.path, theta, support, parent.evidence + gain, offsets)
        return Trial(added, estimate).without_idle_terms()


def _sum_out(rows: np.ndarray, sds: np.ndarray) -> None:
    """Whiten a run's rows in place for its own deviations, of these sds, in the leading unknowns."""
    frame, sizes, _ = np.linalg.svd(rows[:, : len(sds)] * sds, full_matrices=False)
    rows -= frame * (1 - (1 + sizes**2) ** -0.5) @ (frame.T @ rows)
