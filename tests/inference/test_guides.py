"""The variational families are the maps that they claim to be."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uqsindy.inference.variational.guides import Guide
from uqsindy.inference.variational.svi import GUIDES


@pytest.mark.parametrize("kind", GUIDES)
def test_a_guide_starts_as_the_identity(kind):
    guide, rng = Guide(kind, 7, 4), np.random.default_rng(0)
    noise = rng.standard_normal((5, 7))
    z, log_scale = guide.apply(np, guide.start(rng), noise)
    np.testing.assert_array_equal(z, noise)
    assert not log_scale.any()


def jacobian(guide, seed):
    rng = np.random.default_rng(seed)
    parameters, noise = 0.5 * rng.standard_normal(len(guide.start(rng))), rng.standard_normal((1, guide.size))
    up, down = (guide.apply(np, parameters, noise + step * np.eye(guide.size))[0] for step in (1e-6, -1e-6))
    return (up - down).T / 2e-6, guide.apply(np, parameters, noise)[1]


@given(st.sampled_from(GUIDES), st.integers(1, 5), st.integers(0, 3), st.integers(0, 1000))
def test_the_log_determinant_is_that_of_the_map(kind, lead, rest, seed):
    slopes, log_scale = jacobian(Guide(kind, lead + rest, lead), seed)
    assert log_scale.sum() == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-6)


@pytest.mark.parametrize("kind", GUIDES)
def test_only_the_leading_coordinates_depend_on_each_other(kind):
    expected = np.eye(6, dtype=bool)
    if kind != "meanfield":
        expected[:4, :4] = np.tri(4, dtype=bool)
    np.testing.assert_array_equal(jacobian(Guide(kind, 6, 4), 0)[0] != 0, expected)
