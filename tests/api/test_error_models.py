"""Averaging over error models, against closed forms for linear equations."""

import numpy as np
import pytest
from scipy import linalg, signal, special, stats
from scipy.integrate import solve_ivp
from support import assert_recovers, assert_within_mc_error, found, says

import uqsindy as uq
from uqsindy.inference.settle import searched
from uqsindy.model.error_models import prior_probabilities

T = np.linspace(0, 4, 30)
DECAY = {"known": uq.Known(equations={"x": "-0.5*x"}, x0={"x": 2.0}), "noise": "normal"}


def exact_parts(model, y, count=40_000):
    """For x' = -x/2 from 2: draws of a model's prior, with their log likelihoods and their forecasts for t = 4.2."""
    rng, unknowns, t = np.random.default_rng(0), model.priors.unknowns, np.append(T, 4.2)
    values, lag = unknowns.values(rng.standard_normal((count, model.positions.size))), np.abs(t[:, None] - t)
    covariance = values.sigma[:, :, None] ** 2 * np.eye(len(t))
    if model.choices.correlated:
        lasting = values.correlated_share[:, :, None] * (
            np.exp(-lag / values.correlation_time[:, :, None]) - (lag == 0)
        )
        covariance += values.sigma[:, :, None] ** 2 * lasting
    if model.process_noise:
        covariance += values.process_noise[:, :, None] ** 2 * (np.exp(-lag / 2) - np.exp(-(t[:, None] + t) / 2))
    root = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(root[:, :-1, :-1], (y - 2 * np.exp(-T / 2))[:, None])[..., 0]
    log_likelihood = (stats.norm.logpdf(whitened) - np.log(np.einsum("dii->di", root)[:, :-1])).sum(axis=1)
    forecast = 2 * np.exp(-4.2 / 2) + (root[:, -1, :-1] * whitened).sum(axis=1)
    return log_likelihood, forecast + root[:, -1, -1] * rng.standard_normal(count)


@pytest.fixture(scope="module")
def doubtful():
    """A decay whose slightly correlated errors leave all three kinds open."""
    y = 2 * np.exp(-T / 2) + np.random.default_rng(0).normal(0, 0.02, len(T))
    return y, uq.fit(uq.Data(y, T), **DECAY)


def test_probabilities_evidence_and_forecasts_match_the_closed_form(doubtful):
    y, posterior = doubtful
    table, models = posterior.error_models(), [model for model, _ in posterior.parts]
    log_likelihoods, forecasts = np.array([exact_parts(model, y) for model in models]).transpose(1, 0, 2)
    log_weights = (
        log_likelihoods + np.log(np.where(table["process_noise"] | table["noise_correlation"], 0.25, 0.5))[:, None]
    )
    weights = special.softmax(log_weights)
    assert len(table) == 3 and table["probability"].min() > 0.05
    np.testing.assert_allclose(table["probability"], weights.sum(axis=1), atol=0.03)
    evidence = special.logsumexp(log_weights) - np.log(log_weights.shape[1])
    assert posterior.idata.attrs["log_evidence"] == pytest.approx(evidence, abs=0.1)
    band = np.quantile(forecasts, [0.05, 0.95], weights=weights, method="inverted_cdf")
    np.testing.assert_allclose(
        posterior.predict([4.2]).band(0.9, noise=True).values.ravel(), band, atol=0.04 * np.ptp(band)
    )
    assert posterior.reliable and "Error models: exact ODE" in str(posterior)


def test_each_draw_keeps_its_error_model_and_its_own_noise(doubtful, tmp_path):
    posterior = doubtful[1]
    posterior.save(tmp_path / "fit.nc")
    loaded, labels = uq.load(tmp_path / "fit.nc"), posterior.idata["sample_stats"]["error_model"].values
    np.testing.assert_allclose(np.bincount(labels.ravel()) / labels.size, loaded.error_models()["probability"])
    for model, draws in loaded.parts:
        assert ("process_noise" in draws, "noise_time" in draws) == (model.process_noise, model.choices.correlated)
    assert np.isin(loaded.sample["sigma"], loaded.parts[0][1]["sigma"]).all()
    assert loaded.predict([5.0], seed=1).measurements.equals(posterior.predict([5.0], seed=1).measurements)


def test_a_model_is_sampled_as_it_stands(doubtful):
    model, draws = doubtful[1].parts[1]
    alone = uq.fit(model, method="gaussian")
    assert (
        alone.error_models()["probability"].tolist() == [1]
        and str(alone.model).split("Prior")[1:] == str(model).split("Prior")[1:]
    )
    assert_within_mc_error(draws["sigma"].values[..., 0], alone.sample["sigma"].mean().item(), sigmas=6)


@pytest.mark.parametrize(
    ("statements", "kinds"),
    [
        ({}, {(False, False): 0.5, (True, False): 0.25, (False, True): 0.25}),
        ({"process_noise": 0}, {(False, False): 1}),
        ({"process_noise": 0, "noise_correlation": "auto"}, {(False, False): 0.5, (False, True): 0.5}),
        ({"process_noise": "infer"}, {(True, False): 0.5, (True, True): 0.5}),
        ({"noise": "counts"}, {(False, False): 0.5, (True, False): 0.5}),
    ],
)
def test_a_statement_leaves_these_kinds_open(statements, kinds):
    priors = prior_probabilities(uq.Model(uq.Data(np.round(200 * np.exp(-T / 2)), T), **statements).statement)
    assert {each.kind for each in priors} == set(kinds)
    for kind, chance in kinds.items():
        assert sum(p for each, p in priors.items() if each.kind == kind) == pytest.approx(chance)


def test_a_plain_decay_gives_process_noise_no_better_than_even_odds(decay_data, quick):
    chances = []
    for seed in range(2):
        data, straying = decay_data(seed=seed), quick | {"process_noise": "infer", "noise_correlation": 0}
        chances.append(uq.compare([uq.fit(data, **quick), uq.fit(data, **straying)]).loc[1, "probability"])
    assert max(chances) < 0.5


def test_correlated_noise_buys_no_false_term():
    t, rng = np.linspace(0, 6, 240), np.random.default_rng(0)
    lasting = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.standard_normal(440))[200:]
    data = uq.Data(2 * np.exp(-t / 2) + 0.025 * lasting, t)
    averaged = uq.fit(data, uq.Polynomial(2), noise="normal", method="gaussian")
    assert_recovers(averaged, {"x": {"x": -0.5}})
    assert averaged.error_models().loc["exact ODE, normal noise", "probability"] == 0


def disturbed_rotation(seed, noise=0.2):
    """dx = Ax dt + 0.1 dW from its exact transition, at 150 times 0.4 apart."""
    rng, step = np.random.default_rng(seed), linalg.expm(0.4 * np.array([[-0.05, 2], [-2, -0.05]]))
    x = [np.array([2.0, 0.0])]
    for kick in 0.1 * np.sqrt(-np.expm1(-0.04) / 0.1) * rng.standard_normal((149, 2)):
        x.append(step @ x[-1] + kick)
    return uq.Data(x + noise * rng.standard_normal((150, 2)), 0.4 * np.arange(150))


def test_intervals_for_process_noise_cover():
    options = {"noise": "normal", "process_noise": "infer", "noise_correlation": 0, "method": "gaussian"}
    inside = []
    for seed in range(4):
        sample = uq.fit(disturbed_rotation(seed), uq.Terms(["x", "y"]), **options).sample
        for name, truth in (("process_noise", 0.1), ("sigma", 0.2)):
            low, high = sample[name].quantile([0.05, 0.95], ("chain", "draw")).values
            inside += list((low < truth) & (truth < high))
    assert sum(inside) >= stats.binom.ppf(0.01, len(inside), 0.9)


def test_student_noise_does_not_shrink_the_process_noise():
    kicks = 0.5 * np.sqrt(-np.expm1(-0.4) / 2) * np.random.default_rng(0).standard_normal(1500)
    data = uq.Data(signal.lfilter([1], [1, -np.exp(-0.2)], kicks), 0.2 * np.arange(1500))
    options = {"noise": "student", "process_noise": "infer", "noise_correlation": 0, "method": "gaussian"}
    q = uq.fit(data, uq.Terms(["x"]), **options).sample["process_noise"]
    assert abs(q.mean() - 0.5) < 3 * q.std() < 0.1


def test_a_solvers_own_error_buys_no_false_term():
    t = np.linspace(0, 20, 200)
    x = solve_ivp(lambda t, z: [-0.9 * z[0] * z[1], (0.9 * z[0] - 0.2) * z[1]], (0, 20), [0.99, 0.01], t_eval=t).y.T
    posterior = uq.fit(uq.Data(x, t), uq.Polynomial(2), method="gaussian")
    assert_recovers(posterior, {"x": {"x*y": -0.9}, "y": {"x*y": 0.9, "y": -0.2}})
    assert says(posterior, "numerical solver") and found(posterior)["y"]["y"] == pytest.approx(-0.2, rel=0.01)


def test_a_running_total_is_refused():
    rng, weeks = np.random.default_rng(1), np.arange(20.0)
    total = rng.negative_binomial(3, 3 / (3 + 10 * np.exp(0.22 * weeks))).cumsum()
    posterior = uq.fit(uq.Data(total, weeks), uq.Polynomial(2), noise="lognormal", method="gaussian")
    assert says(posterior, "running total") and not posterior.reliable


@pytest.mark.parametrize(("drift", "kinds"), [(0, 1), (0.3, 3)])
def test_a_long_record_is_spared_rival_error_models_only_if_it_is_white(drift, kinds):
    t, rng = np.linspace(0, 20, 2000), np.random.default_rng(0)
    noise = rng.standard_normal((len(t), 3)) + drift * np.sin(0.7 * t[:, None] + [0, 1, 2])
    clean = np.column_stack([np.cos(2 * t), np.sin(2 * t), np.exp(-0.2 * t)])
    with np.errstate(all="ignore"):
        found = searched(uq.Model(uq.Data(clean + 0.02 * noise, t), uq.Polynomial(1), noise="normal"), True)
    assert len({each.error_model.kind for each in found.screened}) == kinds
    assert any(found.screened[0].error_model.kind) == bool(drift)
