"""The distribution of a standardised coefficient under each prior."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import logsumexp

# Sites hold coefficients in hundredths of their scale. NumPyro starts its own samplers between -2 and 2,
# and whole scales would start them on trajectories that blow up.
PERCENT = 100.0

# The half-Cauchy λ on a grid in its log. The first node takes all the mass below it, 1.4%, which rounds off
# the density's pole at zero.
_HORSESHOE_SCALES = np.exp(np.arange(-3.5, 16.0, 0.7))
_HORSESHOE_WEIGHTS = 1 / (_HORSESHOE_SCALES + 1 / _HORSESHOE_SCALES)
_HORSESHOE_WEIGHTS[0] /= 1 - np.exp(-0.7)
_LAPLACE_LOG_SCALES = np.arange(-6.0, 2.3, 0.45)


def normal_mixture(slab: str, hyper: Any) -> tuple[Any, Any]:
    """The weights (component,) and variances (..., component) of a slab as a mixture of centred normals.

    The horseshoe is defined by this mixture: its local scales are summed out by the trapezoid rule in log λ,
    which removes their funnels. `hyper` is (..., 2), holding τ and c².
    """
    if slab == "horseshoe":
        weights, variances = _HORSESHOE_WEIGHTS, 1 / ((hyper[..., :1] * _HORSESHOE_SCALES) ** -2 + 1 / hyper[..., 1:])
    elif slab == "laplace":
        variances = np.exp(2 * _LAPLACE_LOG_SCALES)
        weights = variances * np.exp(-variances / 2)
    else:
        weights = variances = np.ones(1)
    return weights / weights.sum(), variances


class _NormalMixture(dist.Distribution):
    """`MixtureSameFamily` of centred normals, in a form that compiles to far less."""

    support = dist.constraints.real
    pytree_data_fields = ("weights", "sds")

    def __init__(self, weights: Any, sds: Any) -> None:
        self.weights, self.sds = weights, sds
        super().__init__(validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        mixture = dist.MixtureSameFamily(dist.Categorical(self.weights), dist.Normal(0.0, self.sds))
        return mixture.sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        heights = jnp.log(self.weights / self.sds / np.sqrt(2 * np.pi))
        return logsumexp(heights - (value[..., None] / self.sds) ** 2 / 2, axis=-1)


def slab_distribution(slab: str, hyper: Any) -> dist.Distribution:
    if slab == "horseshoe":
        weights, variances = normal_mixture(slab, hyper)
        return _NormalMixture(weights, PERCENT * jnp.sqrt(variances))
    return (dist.Laplace if slab == "laplace" else dist.Normal)(0.0, PERCENT, validate_args=False)


class Magnitude(dist.FoldedDistribution):
    """The size of a draw from a symmetric distribution."""

    def __init__(self, base: dist.Distribution) -> None:
        super().__init__(base, validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return self.base_dist.log_prob(value) + np.log(2)
