"""The default prior of the differences between runs."""

from collections.abc import Sequence

import numpy as np

from ..statement import Statement
from .coefficients import CoefficientPrior
from .sites import Block, Site
from .variation import TYPICAL_SPREAD, Variation


def variation_of(
    names: Sequence[str], statement: Statement, prior: CoefficientPrior, inner: Block, effect: np.ndarray, stated: bool
) -> Variation:
    """For these of `unknown_names`. `effect` is (term, equation): a typical size for each coefficient."""
    structure, coefficients, count = statement.structure, prior.coefficients(), len(inner.sites)
    position = np.array([unknown_names(statement, prior).index(name) for name in names])
    sites, picks = (*inner.sites, *coefficients.own.sites), np.eye(count + len(structure.names))[position]
    free = picks[:, count:] @ np.eye(len(structure.names))[[*structure.encoded_priors, *prior.order]]
    feeds = free @ structure.matrix.T
    # The free vector holds the coefficients with their own priors, any relaxed spikes, and the slabs.
    own, slabs = np.split(picks[:, count:], [len(coefficients.own.sites)], axis=1)
    reader = np.hstack([own, *[0 * slabs] * coefficients.relaxed, slabs])
    reader *= feeds @ coefficients.matrix / np.maximum((feeds**2).sum(axis=1), 1e-300)[:, None]
    with np.errstate(divide="ignore"):
        sizes = (effect.ravel() / np.abs(feeds)).min(axis=1)
    shapes = [
        _site_shape(sites[at]) if at < len(sites) else (not sign, 0.0, 0.0, 1.0 if sign else size)
        for at, sign, size in zip(position, free @ structure.sign, sizes, strict=True)
    ]
    linear, anchor, curvature, unit = map(np.array, zip(*shapes, strict=True))
    rows = position, picks[:, :count], reader, slabs, feeds.reshape(-1, *effect.shape)
    return Variation(TYPICAL_SPREAD * unit, linear, anchor, curvature, *rows, len(statement.data.runs), stated)


def unknown_names(statement: Statement, prior: CoefficientPrior) -> list[str]:
    """The name of each of `Positions.dynamic`."""
    structure = statement.structure
    return [*statement.basis.parameters, *(structure.names[i] for i in (*structure.encoded_priors, *prior.order))]


def _site_shape(site: Site) -> tuple[bool, float, float, float]:
    """`linear`, `anchor` and `curvature` for a site of one number, and the size by which its spread is counted."""
    bounds = [float(np.ravel(bound)[0]) for bound in (site.lower, site.upper) if bound is not None]
    if not bounds:
        return True, 0.0, 0.0, float(np.hypot(site.centre, site.spread)[0])
    return False, bounds[0], 1 / (bounds[1] - bounds[0]) if bounds[1:] else 0.0, 1.0
