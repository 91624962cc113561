"""The prior on which terms are present."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

# How many terms' worth of weight a pool's prior share carries against the terms that are seen to be present.
POOL_WEIGHT = 4.0


class SwitchPrior(NamedTuple):
    """Each switch is on with its `probability`, and switches in one pool share an unknown rate.

    That rate has a beta prior with the pool's probability as its mean, and is summed out. `peers` is a
    symmetric 0/1 matrix that links each switch to the others of its pool.
    """

    probability: Any
    peers: Any
    weight: Any = POOL_WEIGHT

    def given(self, switches: Any, peers: Any) -> Any:
        """Each switch's probability, given the switches that `peers` links it to."""
        return (self.weight * self.probability + switches @ peers) / (self.weight + peers.sum(axis=0))

    def in_turn(self, xp: Any, switches: Any) -> Any:
        """The probability of each switch's position given those before it. Their product is the prior."""
        on = self.given(switches, xp.triu(self.peers))
        return xp.where(switches, on, 1 - on)

    def log_prob(self, switches: np.ndarray) -> float:
        return float(np.log(self.in_turn(np, switches)).sum())

    def log_odds(self, switches: np.ndarray) -> np.ndarray:
        """The log odds of each switch given all the others, and 0 for one that is always on."""
        on = np.where(self.probability < 1, self.given(switches, self.peers), 0.5)
        return np.log(on / (1 - on))

    def among(self, positions: np.ndarray, size: int) -> "SwitchPrior":
        """The prior on a longer vector, whose other entries are always on."""
        probability, peers = np.ones(size), np.zeros((size, size))
        probability[positions], peers[np.ix_(positions, positions)] = self.probability, self.peers
        return SwitchPrior(probability, peers, self.weight)


class Switches(dist.BernoulliProbs):
    """A `SwitchPrior` as a batch of Bernoulli sites, which is the form that NumPyro's Gibbs samplers take."""

    pytree_data_fields = ("prior",)

    def __init__(self, prior: SwitchPrior) -> None:
        self.prior = prior
        super().__init__(prior.probability, validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return jnp.log(self.prior.in_turn(jnp, 1.0 * value))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        probability, peers, weight = self.prior
        rate_key, switch_key = jax.random.split(key)
        shape, pooled = sample_shape + self.batch_shape, peers.any(axis=0)
        mean = jnp.where(pooled, probability, 0.5)
        rates = jax.random.beta(rate_key, weight * mean, weight * (1 - mean), shape)
        first_of_pool = jnp.argmax(peers + jnp.eye(len(peers)), axis=0)
        return jax.random.bernoulli(switch_key, jnp.where(pooled, rates[..., first_of_pool], probability)).astype(int)
