"""Charts and steps where each run has unknowns of its own."""

import numpy as np
import numpyro.distributions as dist
from scipy import optimize, signal, stats
from support import first_atlas

import uqsindy as uq
from uqsindy.inference.mcmc.steps import Points, Steps

T = np.linspace(0, 4, 20)


def test_the_charts_of_correlated_noise_allow_for_what_the_starts_absorb():
    """With x' = 1 only the starts are unknown, so the noise's scales have a closed marginal posterior."""
    kicks = np.random.default_rng(0).standard_normal((30, 220))
    noise = 0.1 * signal.lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], kicks)[:, 200:]
    data, options = uq.Data(list((T + noise)[..., None]), [T] * 30), {"noise": "normal", "x0_prior": dist.Normal(0, 3)}
    model = uq.Model(data, known=uq.Known(equations={"x": "1"}), noise_correlation="infer", **options)
    atlas = first_atlas(model)
    mode, scales = atlas.best.mode, atlas.positions.scales

    def log_marginal(raw):
        values = model.space.unknowns.values(np.append(raw, mode.theta[len(scales) :]))
        share, lasting = values.correlated_share[0], np.exp(-np.abs(T - T[:, None]) / values.correlation_time[0])
        covariance = 9 + values.sigma[0] ** 2 * (share * lasting + (1 - share) * np.eye(len(T)))
        return stats.multivariate_normal.logpdf(noise, cov=covariance).sum() + stats.norm.logpdf(raw).sum()

    best = optimize.minimize(lambda raw: -log_marginal(raw), mode.theta[scales])
    assert log_marginal(mode.theta[scales]) > -best.fun - 0.5  # Within one sd of the top.


def test_the_deviations_of_an_absent_term_do_not_shape_the_steps():
    rng = np.random.default_rng(0)
    runs = [start * np.exp(-rate * T) + rng.normal(0, 0.02, 20) for start, rate in ((1, 0.4), (2, 0.5), (3, 0.7))]
    data, varying = uq.Data([x[:, None] for x in runs], [T] * 3), ["x': x", "x': x**2"]
    atlas = first_atlas(uq.Model(data, uq.Polynomial(2), noise="normal", varying=varying))
    positions, mode = atlas.positions, atlas.best.mode
    present = np.tile(positions.present(mode.switches), (8, 1))
    assert not present[0, positions.switched[-1]]

    def precision(deviation):
        theta = mode.theta * present
        theta[:, positions.local[:, 1]] = deviation
        return Steps(atlas.density, Points(theta, present, np.zeros(8)), rng)._precisions[0]

    np.testing.assert_allclose(precision(3.0), precision(0.0), rtol=1e-4, atol=1e-4)
