"""The whitened rows must have the stated errors, or no interval built on them is honest."""

import numpy as np
import pytest
from pde_support import BURGERS, CARRIED, burgers, noisy, solved

import uqsindy as uq
from uqsindy.library.basis import resolve
from uqsindy.library.field.library import resolve_field
from uqsindy.regression.field.separable import SeparableTests
from uqsindy.regression.ode.starts import starting_guesses
from uqsindy.regression.whitened import WhitenedSystem, whitened_system

SPIRAL = {"x": {"x": -0.1, "y": 1}, "y": {"x": -1, "y": -0.1}}


def spiral(seed):
    t = np.linspace(0, 20, 300)
    x = np.exp(-0.1 * t)[:, None] * np.column_stack([np.cos(t), -np.sin(t)])
    return uq.Data(x + 0.03 * np.random.default_rng(seed).normal(size=x.shape), t)


def z_scores(data, basis, truth, form):
    """The errors of the first equation's true coefficients, in standard deviations of the flat posterior."""
    system, first = whitened_system(data, basis, form), truth[basis.states[0]]
    design = system.design[0][:, [basis.names.index(term) for term in first]]
    estimate = np.linalg.lstsq(design, system.target[0], rcond=None)[0]
    return (estimate - list(first.values())) / system.sigma[0] / np.sqrt(np.linalg.inv(design.T @ design).diagonal())


def assert_standard_normal(z):
    assert np.abs(np.mean(z, axis=0)).max() < 4 / np.sqrt(len(z))
    assert np.abs(np.std(z, axis=0) - 1).max() < 4 / np.sqrt(2 * len(z))


@pytest.mark.parametrize("form", ["weak", "strong"])
def test_errors_are_calibrated_for_time_series(form):
    basis = resolve(uq.Polynomial(2), ("x", "y"))
    assert_standard_normal([z_scores(spiral(seed), basis, SPIRAL, form) for seed in range(150)])


@pytest.mark.parametrize(("make", "truth"), [(burgers, BURGERS), (lambda: solved("carried"), CARRIED)])
def test_errors_are_calibrated_for_fields(make, truth):
    field = make()
    basis = resolve_field(uq.PDELibrary(2, 2), field)
    assert_standard_normal([z_scores(noisy(field, 0.2, seed), basis, truth, "weak") for seed in range(120)])


def test_banded_covariance_equals_the_dense_product():
    rng = np.random.default_rng(0)
    tests = SeparableTests([np.linspace(0, 1, 17), np.linspace(0, 2, 31)], [5, 12], (1, 2))
    parts = [((1, 0), 1.0), ((0, 2), -0.3), ((0, 1), rng.normal(size=(17, 31)))]
    impulses = np.eye(17 * 31).reshape(-1, 17, 31)
    jacobian = np.array([sum(tests.integrate(h * impulse, orders) for orders, h in parts) for impulse in impulses]).T
    bands = tests.covariance([(a, b, f, g) for a, f in parts for b, g in parts])
    dense = jacobian @ jacobian.T
    for distance in range(tests.rows):
        stored = bands[distance, : tests.rows - distance] if distance < len(bands) else 0
        np.testing.assert_allclose(dense.diagonal(-distance), stored, atol=1e-12)
    weights = rng.normal(size=tests.rows)
    np.testing.assert_allclose(
        sum(h * tests.spread(weights, orders) for orders, h in parts).ravel(), weights @ jacobian, atol=1e-12
    )


def test_system_survives_storage():
    system = whitened_system(spiral(0), resolve(uq.Polynomial(1), ("x", "y")))
    np.testing.assert_equal(WhitenedSystem.from_dict(system.to_dict()).to_dict(), system.to_dict())


def test_starting_guesses_are_distinct_and_led_by_the_truth():
    guesses = starting_guesses(spiral(0), resolve(uq.Polynomial(2), ("x", "y")))
    np.testing.assert_allclose(guesses[0], [[0, 0], [-0.1, -1], [1, -0.1], [0, 0], [0, 0], [0, 0]], atol=0.02)
    assert len({(guess != 0).tobytes() for guess in guesses}) == len(guesses) > 1
    assert starting_guesses(spiral(0), resolve(uq.Polynomial(1), ("x", "y"), hidden=["h"])) == []
