import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from pde_support import burgers, noisy
from scipy.optimize import minimize

import uqsindy as uq
from uqsindy.regression.sparse.problem import Problem


def logistic():
    t = np.linspace(0, 8, 80)
    return uq.Data(1 / (1 + 9 * np.exp(-t)) + np.random.default_rng(0).normal(0, 0.02, 80), t)


@pytest.mark.parametrize(
    ("make", "library", "form"),
    [(lambda: noisy(burgers(), 0.2), uq.PDELibrary(1, 2), "weak"), (logistic, uq.Polynomial(3), "strong")],
    ids=["field", "time series"],
)
def test_the_mode_under_a_laplace_prior_is_the_lasso_estimate(make, library, form):
    data, penalty = make(), 0.01
    plain = uq.Model(data, library, form=form)
    design, target, (state,) = plain.system.design[0], plain.system.target[0], plain.basis.states
    problem = Problem(design, target, np.zeros(design.shape[1]), 0.0)
    lasso = uq.Lasso(penalty).solve(problem)
    assert 0 < np.count_nonzero(lasso) < len(lasso)

    with jax.enable_x64(True):
        sites = handlers.trace(handlers.seed(plain, 0)).get_trace()
        noise, sigma = sites["noise"]["value"], float(sites["sigma"]["value"][0])
        # A Laplace prior of scale s at noise σ is the penalty σ²/s on ½‖b - Gξ‖², here in the solver's units.
        scales = sigma**2 / (penalty * problem.lengths[-1] * problem.lengths[:-1])
        prior = uq.Laplace(scale={state: dict(zip(plain.basis.names, scales, strict=True))})
        model = uq.Model(data, library, form=form, prior=prior)

        def loss(parts):
            """In the positive and negative parts of the shares, bounds take the place of the kink at 0."""
            up, down = parts.reshape(2, -1) * problem.units / scales
            density, trace = log_density(model, (), {}, {"slab": up - down, "noise": noise})
            kink = trace["slab"]["fn"].log_prob
            smooth = density - kink(up - down) + kink(up + 1e-300) + kink(down + 1e-300)
            return -smooth * sigma**2 / (target @ target), trace["xi"]["value"][:, 0]

        gradient = jax.jit(jax.value_and_grad(lambda parts: loss(parts)[0]))
        start, options = np.full(2 * len(lasso), 0.1), {"ftol": 0, "gtol": 1e-10}
        best = minimize(gradient, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(start), options=options)
        mode = np.asarray(loss(best.x)[1])
    np.testing.assert_allclose(mode / problem.units, lasso / problem.units, atol=1e-5)
