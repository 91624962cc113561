"""Let a sparse fit correct the default scales of the prior."""

import numpy as np

from ..model.model import Model
from ..model.priors.stated import Laplace, SpikeSlab


def effects(model: Model, xi: np.ndarray) -> np.ndarray:
    """The share of its equation's rate that each fitted term supplies, beyond any fixed part."""
    return np.abs(xi - model.structure.offset.reshape(xi.shape)) / (model.scales.effect * model.choices.widening)


def widening(model: Model, xi: np.ndarray) -> np.ndarray:
    """Terms that nearly cancel, as in a stiff system, can each be far larger than their equation's rate."""
    on_slab = model.structure.matrix[:, model.coefficient_prior.order].any(axis=1).reshape(xi.shape)
    largest = (effects(model, xi) * on_slab).max(axis=0) / SpikeSlab.default_scale
    return np.where((largest > 3) & (getattr(model.prior, "scale", None) is None), largest / 2, 1.0)


def with_laplace_scale(model: Model, xi: np.ndarray) -> Model:
    """A Laplace prior's default scale is the one most likely to give the sparse fit: its mean effect."""
    free = model.structure.matrix.any(axis=1)
    if not isinstance(model.prior, Laplace) or not free.any():
        return model
    mean_effect = max(effects(model, xi).ravel()[free].mean(), 0.1)
    return model.with_choices(widening=model.choices.widening * mean_effect / Laplace.default_scale)
