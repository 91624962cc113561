"""Unknowns, and combinations of them, that rest on their prior.

Each is judged by its normal score under its own prior, which is N(0, 1) wherever the data say nothing.
"""

import json
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import erfc, log_ndtr, ndtri

from ...library.expressions import symbols_in
from ...model.priors.sites import Site
from ..groups.prior_draws import Law
from .dependence import dependent_sets
from .finding import Finding, listed
from .record import FitRecord

# Beyond the posterior's median, a draw's rank in the prior's tail averages 0.5 if the likelihood is flat there, and
# 1 if the data cut the tail off. This is the average for a posterior that keeps three quarters of the prior's sd.
_OPEN_TAIL = 0.59
# The same share of the variance of a mixture of unknowns.
_VAGUE_VARIANCE = 0.5
# An unknown whose spread is below this share of its size is known, whatever it is correlated with.
_KNOWN = 0.15
# A combination is fixed if it keeps less than this share of its members' spread.
_FIXED = 0.2
_LEAST_PRESENCE = 0.3
_FEWEST_DRAWS = 100


class _Unknown(NamedTuple):
    """Draws of one unknown, with their normal scores, and whether it affects the fit in each."""

    name: str
    values: np.ndarray
    scores: np.ndarray
    present: np.ndarray
    may_vanish: bool


def prior_decides(fit: FitRecord) -> Iterator[Finding]:
    # The weights of a neural variant have no names, and are meant to rest on their prior.
    unknowns = [each for each in _unknowns(fit) if each.name and each.present.mean() > _LEAST_PRESENCE]
    unknowns = [each for each in unknowns if not _has_several_modes(each.scores[each.present])]
    sides = {each.name: _open_sides(each) for each in unknowns}
    fixed = list(_fixed_combinations(unknowns, {name for name in sides if any(sides[name])}))
    if explained := list(dict.fromkeys(name for members, *_ in fixed for name in members)):
        values = [
            "{}, at {:.3g} [{:.3g}, {:.3g}]".format(text, *np.quantile(draws, [0.5, 0.05, 0.95]))
            for _, text, draws in fixed
        ]
        yield Finding(
            f"The prior decides {listed(explained)}: the data fix only {', and '.join(values)}. State one of them "
            "with known=, or add data that tell them apart."
        )
    unknowns = [each for each in unknowns if each.name not in explained]
    if vague := [each.name for each in unknowns if all(sides[each.name])]:
        yield Finding(
            f"The prior decides {listed(vague)}: the data hardly narrow {'them' if vague[1:] else 'it'}. "
            "Add data in which such a term matters, or state what you know with known=."
        )
    if bounded := [each for each in unknowns if sum(sides[each.name]) == 1]:
        bounds = [_bound(each, is_lower=sides[each.name][1]) for each in bounded]
        subject = "These are" if bounds[1:] else f"{_symbol(bounded[0].name)} is"
        yield Finding(
            f"{subject} only bounded on one side: {listed(bounds)}, with 95% probability. The prior decides the "
            "other side, so quote the bound and not the mean."
        )


def _unknowns(fit: FitRecord) -> Iterator[_Unknown]:
    """The inner parameters, the coefficients with a prior of their own, and those that follow the sparse prior."""
    model, roles, always = fit.model, fit.positions.roles, np.ones(len(fit.theta), bool)
    basis, structure, prior = model.basis, model.structure, model.coefficient_prior
    unknowns = model.space.unknowns
    inner = unknowns.parameters
    for column, site, at in zip(inner.free_columns, inner.sites, roles["parameters"], strict=True):
        name = basis.parameters[column]
        holds = np.array([name in symbols_in(term) for term in basis.terms])
        observed = any(name in symbols_in(expression) for expression in basis.observed.values())
        present = np.logical_or(fit.included[:, holds].any(axis=(1, 2)), always & observed)
        yield _Unknown(name, *_scored(site, fit.theta[:, [at]]), present, False)
    for index, site, at in zip(structure.encoded_priors, unknowns.coefficients.own.sites, roles["own"], strict=True):
        yield _Unknown(structure.names[index], *_scored(site, fit.theta[:, [at]]), always, False)
    for k, (index, at) in enumerate(zip(prior.order, roles["slab"], strict=True)):
        theta, sign = fit.theta[:, at], structure.sign[index]
        # The horseshoe's tails are nearer to Laplace's than to a normal's.
        beyond = erfc(abs(theta) / np.sqrt(2)) if prior.prior.slab == "normal" else np.exp(-abs(theta))
        scores = -sign * ndtri(beyond.clip(1e-300, 1 - 1e-12)) if sign else -np.sign(theta) * ndtri(beyond / 2 + 1e-300)
        present = fit.switches[:, k] > 0 if fit.positions.has_switches else always
        values = theta * (sign or 1) * prior.scale[index]
        yield _Unknown(structure.names[index], values, scores, present, not structure.required[index])


def _scored(site: Site, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A site's values and their normal scores. Under a stated prior θ is only roughly that, and not near a bound."""
    values = site.constrain(np, theta)[0][:, 0]
    if site.law is None:
        return values, theta[:, 0]
    ranks = Law(json.loads(site.law)).rank(values)
    return values, np.where(np.minimum(ranks, 1 - ranks) > 1e-12, ndtri(ranks.clip(0, 1)), theta[:, 0])


def _has_several_modes(scores: np.ndarray) -> bool:
    """Separate answers are wide together, but not for want of data. Unlike a long tail, their gap has draws beyond."""
    steps = np.diff(np.quantile(scores, np.linspace(0.02, 0.98, 49)))
    gap = 2 + int(steps[2:-2].argmax())
    beside = max(np.median(steps[:gap]), np.median(steps[gap + 1 :]))
    return bool(steps[gap] > max(0.2 * steps.sum(), 4 * beside))


def _open_sides(unknown: _Unknown) -> tuple[bool, bool]:
    """Whether the posterior follows the prior's own tail, below and above."""
    scores = unknown.scores[unknown.present]

    def is_open(outwards: np.ndarray) -> bool:
        middle = np.median(outwards)
        return bool(np.exp(log_ndtr(-outwards[outwards >= middle]) - log_ndtr(-middle)).mean() < _OPEN_TAIL)

    below, above = is_open(-scores), is_open(scores)
    if unknown.may_vanish and below != above and (np.median(unknown.values[unknown.present]) > 0) == below:
        return False, False  # That a candidate term may be nothing at all is what its probability says.
    return (below, above) if below == above or _spread(unknown.values[unknown.present]) > _KNOWN else (False, False)


def _bound(unknown: _Unknown, is_lower: bool) -> str:
    value = np.quantile(unknown.values[unknown.present], 0.05 if is_lower else 0.95)
    return f"{_symbol(unknown.name)} {'>' if is_lower else '<'} {value:.3g}"


def _width(draws: np.ndarray) -> float:
    """The sd, as the central 80% of the draws give it."""
    return float(np.ptp(np.quantile(draws, [0.1, 0.9])) / 2.56)


def _spread(draws: np.ndarray) -> float:
    return _width(draws) / (abs(float(np.median(draws))) + 1e-300)


def _fixed_combinations(unknowns: list[_Unknown], vague: set[str]) -> Iterator[tuple[list[str], str, np.ndarray]]:
    """Sums and products that the data fix, of unknowns that trade off along a ridge as long as the prior."""
    loose = [each for each in unknowns if each.present.mean() > 0.9 and _spread(each.values[each.present]) > _KNOWN]
    together = np.all([each.present for each in loose], axis=0)
    if len(loose) < 2 or together.sum() < max(_FEWEST_DRAWS, 5 * len(loose)):
        return
    variances, directions = np.linalg.eigh(np.cov([each.scores[together] for each in loose]))
    loadings = np.square(directions[:, variances > _VAGUE_VARIANCE]).sum(axis=1)
    on_ridge = (loadings > 0.1) | [each.name in vague for each in loose]
    values = np.array([each.values[together] for each in loose]).T
    found = []
    for logged in (False, True):
        usable = np.flatnonzero((values * values[0] > 0).all(axis=0) | (not logged))
        table = np.log(abs(values[:, usable])) if logged else values
        for members, weights in dependent_sets(table - table.mean(axis=0), range(len(usable)), _FIXED / 2):
            if on_ridge[usable[members]].any():
                weights = _rounded(weights, table[:, members])
                left = _width(table[:, members] @ weights) / min(map(_width, (table[:, members] * weights).T))
                found.append((left, usable[members], weights, logged))
    seen: list[set[int]] = []
    for left, chosen, weights, logged in islice(sorted(found, key=lambda each: (len(each[1]), each[0])), 6):
        if left < 2 * _FIXED and not any(earlier <= set(chosen) for earlier in seen):
            seen.append(set(chosen))
            names = [loose[i].name for i in chosen]
            draws = np.prod(abs(values[:, chosen]) ** weights, axis=1) if logged else values[:, chosen] @ weights
            if not logged and np.median(draws) < 0:
                weights, draws = -weights, -draws
            signs = np.sign(values[0, chosen])
            yield names, _as_product(names, weights, signs) if logged else _as_sum(names, weights), draws


def _rounded(weights: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The weights with the smallest at one, in the fewest digits that leave the combination as narrow."""
    weights = weights / abs(weights).min() * np.sign(weights[0])
    for digits in range(1, 6):
        simple = np.array([float(f"{weight:.{digits}g}") for weight in weights])
        if _width(table @ simple) < 1.5 * _width(table @ weights):
            return simple
    return weights


def _symbol(name: str) -> str:
    return name if name.isidentifier() else f"[{name}]"


def _as_sum(names: list[str], weights: np.ndarray) -> str:
    terms = sorted(zip(weights, map(_symbol, names), strict=True), key=lambda term: term[0] < 0)
    text = " ".join(f"{'+' if w > 0 else '-'} {'' if abs(w) == 1 else f'{abs(w):.5g}*'}{name}" for w, name in terms)
    return text.removeprefix("+ ")


def _as_product(names: list[str], powers: np.ndarray, signs: np.ndarray) -> str:
    factors = [_symbol(name) if sign > 0 else f"(-{_symbol(name)})" for name, sign in zip(names, signs, strict=True)]
    pairs = zip(powers, factors, strict=True)
    return "".join(f"{'*' if p > 0 else '/'}{name}{'' if abs(p) == 1 else f'**{abs(p):.5g}'}" for p, name in pairs)[1:]
