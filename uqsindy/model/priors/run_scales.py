"""The default prior of the differences between runs."""

from collections.abc import Mapping

import numpy as np

from ..scales import Scales
from ..statement import Statement
from .coefficients import CoefficientPrior
from .sites import Block, Site
from .variation import TYPICAL_SPREAD, Variation


def unknown_names(statement: Statement, prior: CoefficientPrior) -> list[str]:
    """The name of each of `Positions.dynamic`."""
    structure = statement.structure
    return [*statement.basis.parameters, *(structure.names[i] for i in (*structure.encoded_priors, *prior.order))]


def variation_of(
    sizes: Mapping[str, float], statement: Statement, prior: CoefficientPrior, inner: Block, scales: Scales
) -> Variation:
    """For the unknowns that are named in `sizes`. Where a size is 0, the data's scales or its prior give one."""
    structure, coefficients, count = statement.structure, prior.coefficients(), len(inner.sites)
    position = np.array([unknown_names(statement, prior).index(name) for name in sizes])
    picks = np.eye(count + len(structure.names))[position]
    free = picks[:, count:] @ np.eye(len(structure.names))[[*structure.encoded_priors, *prior.order]]
    feeds = free @ structure.matrix.T
    # The free vector holds the coefficients with their own priors, any relaxed spikes, and the slabs.
    own, slabs = np.split(picks[:, count:], [len(coefficients.own.sites)], axis=1)
    reader = np.hstack([own, *[0 * slabs] * coefficients.relaxed, slabs])
    reader *= feeds @ coefficients.matrix / np.maximum((feeds**2).sum(axis=1), 1e-300)[:, None]
    with np.errstate(divide="ignore"):
        effects = (scales.effect.ravel() / np.abs(feeds)).min(axis=1)
    sites = (*inner.sites, *coefficients.own.sites)
    shapes = [
        _shape(sites[at]) if at < len(sites) else (not sign, 0.0, 0.0, effect)
        for at, sign, effect in zip(position, free @ structure.sign, effects, strict=True)
    ]
    linear, anchor, curvature, guess = map(np.array, zip(*shapes, strict=True))
    given = np.array(list(sizes.values()))
    scale = TYPICAL_SPREAD * np.where(linear, np.where(given > 0, given, guess), 1.0)
    rows = position, picks[:, :count], reader, slabs, feeds.reshape(-1, *scales.effect.shape)
    return Variation(scale, linear, anchor, curvature, *rows, len(statement.data.runs), statement.varying != "auto")


def _shape(site: Site) -> tuple[bool, float, float, float]:
    """`linear`, `anchor` and `curvature` for a site of one number, and a typical size of that number."""
    bounds = [float(np.ravel(bound)[0]) for bound in (site.lower, site.upper) if bound is not None]
    if not bounds:
        return True, 0.0, 0.0, float(np.abs(site.constrain(np, np.array([[-0.5], [0.5]]))[0]).max())
    return False, bounds[0], 1 / (bounds[1] - bounds[0]) if bounds[1:] else 0.0, 1.0
