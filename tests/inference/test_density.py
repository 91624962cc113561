"""The compiled batch of log densities, against the plain NumPyro model."""

import jax
import numpy as np
import pytest

import uqsindy as uq
from uqsindy.inference.density import Density, score


@pytest.mark.parametrize(
    ("states", "rows", "noise", "process_noise", "stiff"),
    [(2, 8, "lognormal", "infer", True), (2, 3000, "normal", 0, False), (8, 6, "normal", "infer", False)],
    ids=["implicit filter", "long record", "large library"],
)
def test_a_batch_scores_each_draw_as_the_model_does(states, rows, noise, process_noise, stiff):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, rows)
    data = uq.Data(2 + np.sin(t[:, None] + np.arange(states)) + rng.normal(0, 0.01, (rows, states)), t)
    density = Density(uq.Model(data, noise=noise, process_noise=process_noise).with_choices(stiff=stiff))
    thetas = rng.normal(0, 1e-4, (3, density.positions.size))
    switches = 1.0 * (rng.random((3, len(density.positions.switched))) < 0.5)
    with jax.enable_x64(True):
        plain = jax.jit(lambda theta, on: score(density.space, theta, on)[0])
        expected = np.array(list(map(plain, thetas, switches)))
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(density.log_joint(thetas, switches), expected, rtol=1e-8)
