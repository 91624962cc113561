"""Each verdict names the true cause, and none speaks without one."""

import numpy as np
import numpyro.distributions as dist
import pde_support
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats
from support import assert_recovers, assert_within_mc_error, measure, says, solve

import uqsindy as uq
from uqsindy.data.wraps import refuse_wrapped_angles
from uqsindy.results.checks.prior_influence import _has_several_modes

pytestmark = pytest.mark.filterwarnings("ignore::uqsindy.ConvergenceWarning")

T = np.linspace(0, 20, 120)
SPRING = measure(lambda t, x, y: [y, -x - 0.1 * y], [1, 0], T, 0.03)
NOISE = 0.03 * SPRING.std(axis=0)
TRUTH = {"x": {"y": 1}, "y": {"x": -1, "y": -0.1}}


def fit(data, library=None, **options):
    """With a fixed library, so that the fits share their compiled code."""
    library = uq.Polynomial(2) if library is None and "known" not in options else library
    return uq.fit(data, library, **{"method": "gaussian", "noise": "normal", "process_noise": 0} | options)


def test_a_field_whose_library_lacks_a_term_is_a_misfit():
    field = pde_support.noisy(pde_support.solved("sivashinsky"), 0.01)
    for posterior in (
        fit(field, uq.PDELibrary(2, 2)),
        fit(field, uq.PDELibrary(1, 4), known=uq.Known(banned=["u*u_x"])),
    ):
        assert not posterior.reliable and says(posterior, "library does not fit")
    whole = fit(field, uq.PDELibrary(1, 4))
    assert_recovers(whole, pde_support.SIVASHINSKY)
    assert not whole.notes


@pytest.mark.parametrize(
    ("turn", "start", "words"), [(2 * np.pi, -0.5, "2π"), (2 * np.pi, 0, "2π"), (360, 0, "radians")]
)
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_wrapped_angle_is_refused_at_once(turn, start, words, noise):
    t = 0.05 * np.arange(200)
    x = solve(lambda t, a, w: [w, 15 * np.sin(a) + 3 * np.sin(t)], [2, 8], t)
    x += np.random.default_rng(0).normal(0, noise, x.shape)
    x[:, 0] = turn * ((x[:, 0] / (2 * np.pi) - start) % 1 + start)
    data = uq.Data(x, t, names=["a", "w"], inputs={"u": np.sin(t)})
    for entry in (uq.sindy, uq.fit):
        with pytest.raises(uq.DataError, match=rf"{words}.*angles=\['a'\]"):
            entry(data)


@given(st.integers(0, 10**6), st.floats(0.05, 1.2), st.floats(2.5, 3.6), st.sampled_from([0, np.pi]))
def test_records_that_merely_span_a_turn_are_not_refused(seed, step, size, centre):
    rng, t = np.random.default_rng(seed), step * np.arange(80)
    noise = rng.normal(0, 0.02, 80)
    walk = rng.normal(size=80).cumsum()
    shapes = np.sin(t) + noise, rng.uniform(-1, 1, 80), walk / abs(walk).max(), np.sin(t) + 0.3 * np.sin(3 * t)
    refuse_wrapped_angles(uq.Data(centre + size * np.transpose(shapes), t))


def test_saturation_is_named_with_its_remedy():
    x = SPRING.copy()
    x[:, 0] = x[:, 0].clip(max=0.55)
    posterior = fit(uq.Data(x, T))
    assert not posterior.reliable and says(posterior, "limits={'x': (None, 0.55)}")
    assert not says(posterior, "library does not fit")


def test_rounding_is_not_saturation():
    t = np.linspace(0, 120, len(T))
    x = measure(lambda t, x, y: [-0.1 * x, 0.1 * x - 0.3 * y], [10, 3], t, 0.01)
    assert not says(fit(uq.Data(22 + 0.32 * np.round(x / 0.32), t)), "saturates")


@pytest.mark.parametrize("process_noise", [0, "infer"])
def test_error_bars_that_are_too_small(process_noise):
    posterior = fit(uq.Data(SPRING, T, errors=NOISE / 100), process_noise=process_noise)
    assert not posterior.reliable and says(posterior, "error bars of x are too small")
    assert not says(posterior, "pattern")


def test_error_bars_that_are_right_or_too_large():
    assert not fit(uq.Data(SPRING, T, errors=NOISE)).notes
    wide = fit(uq.Data(SPRING, T, errors=4 * NOISE))
    assert wide.reliable and says(wide, "error bars of y are too large")


def test_true_process_noise_is_not_blamed_on_the_error_bars():
    rng, turn, x = np.random.default_rng(0), np.array([[0.97, 0.165], [-0.165, 0.97]]), [np.array([1.0, 0])]
    for _ in T[1:]:
        x.append(turn @ x[-1] + rng.normal(0, 0.05, 2))
    assert not says(
        fit(uq.Data(x + rng.normal(0, 0.005, (len(T), 2)), T, errors=0.005), process_noise="infer"), "error bars"
    )


def test_an_early_epidemic_fixes_only_its_growth_rate():
    cases = np.array([45, 62, 121, 198, 291, 440, 571, 830, 1287, 1975, 2744, 4515.0])
    known = uq.Known(
        equations={"S": "-beta*S*I/1.4e9", "I": "beta*S*I/1.4e9 - gamma*I"},
        x0={"S": 1.4e9},
        signs={"beta": "+", "gamma": "+"},
    )
    posterior = uq.fit(uq.Data({"I": cases}, np.arange(12)), known=known, process_noise=0)
    (note,) = (note for note in posterior.notes if "prior" in note)
    growth = float(note.partition("the data fix only beta - gamma, at ")[2].split()[0])
    assert growth == pytest.approx(np.polyfit(np.arange(12), np.log(cases), 1)[0], abs=0.03)

    # So gamma follows its prior, times beta's at gamma + growth: a plateau on one side and a thin ridge on the other.
    beta, gamma = (
        stats.lognorm(s.spread, scale=np.exp(s.centre)) for s in posterior.model.priors.unknowns.coefficients.own.sites
    )
    grid = gamma.ppf(np.linspace(0, 1, 20_001)[1:-1])
    weights = beta.pdf(grid + growth)
    for end in (0.005, 0.2, 2):
        assert_within_mc_error(posterior.parameter("gamma").values < end, weights[grid < end].sum() / weights.sum())


def test_a_long_tail_is_not_a_second_mode():
    rng = np.random.default_rng(0)
    assert not any(_has_several_modes(np.log(0.4 + rng.lognormal(-2, sd, 2000))) for sd in (0.1, 1, 2, 3))
    assert all(_has_several_modes(rng.normal(0, 0.1, 2000) + (rng.random(2000) < share)) for share in (0.1, 0.5, 0.8))


def decay(equation, **priors):
    t = np.linspace(0, 10, 20)
    known = uq.Known(equations={"x": equation}, priors={name: dist.LogNormal(*law) for name, law in priors.items()})
    return fit(uq.Data(measure(lambda t, x: [-0.5 * x], [2], t, 0.03), t), known=known)


def test_a_ratio_of_inner_parameters_is_named():
    assert says(decay("-CL/V*x", CL=(0, 1), V=(1, 1)), "the data fix only CL/V, at 0.5")


def test_a_rate_that_is_only_bounded():
    (note,) = decay("-k*x - b*x**2", k=(0, 1), b=(-4, 3)).notes
    assert note.startswith("b is only bounded on one side: b < 0.0")


def test_a_sure_and_exact_fit_has_no_note():
    t = np.linspace(0, 20, 200)
    x = measure(lambda t, x, y: [1 - 4 * x + x * x * y, 3 * x - x * x * y], [1, 1], t, 0.05)
    posterior = fit(uq.Data(x, t), uq.Polynomial(3))
    assert_recovers(posterior, {"x": {"1": 1, "x": -4, "x**2*y": 1}, "y": {"x": 3, "x**2*y": -1}})
    assert not posterior.notes


def test_a_declared_total_is_not_advised_again_without_its_small_member():
    t = np.linspace(0, 10, 60)
    x = measure(lambda t, a, b, c: [-0.3 * a, 0.3 * a - 3 * b, 3 * b], [1, 0.01, 0], t) * [1, 1e-4, 1]
    x[:, 2] = 1 - x[:, 0] + np.random.default_rng(1).normal(0, 0.003, len(t))
    known = uq.Known(conserved="a + b + c")
    assert not says(fit(uq.Data(x, t, names=list("abc")), uq.Polynomial(1), known=known), "linear constraint")


def test_a_forecast_says_when_it_leaves_the_data():
    t = T / 2.5
    posterior = fit(uq.Data(measure(lambda t, x, y: [y, -x - 0.1 * y], [1, 0], t), t))
    assert posterior.predict(t, draws=100).leaves_data_at is None
    assert posterior.predict(t / 2, x0=[0, 0.9], draws=100).leaves_data_at is None
    far = posterior.predict(t, x0=[3, 0], draws=100)
    assert far.leaves_data_at == 0 and "leaves the region" in repr(far)
    assert "leaves the region" in far.plot().axes[0].get_title("right")
    # The spiral goes on towards its centre, which is within each state's range but far from every reading.
    assert 12 < posterior.predict(8 + 8 * t, draws=100).leaves_data_at < 50


def test_averaged_readings_of_a_disturbed_state_are_no_misfit_but_a_hidden_state_is():
    rng = np.random.default_rng(0)
    fine = signal.lfilter([1], [1, -0.97], 0.3 * rng.standard_normal(12_000))
    options = {"library": uq.Polynomial(1), "process_noise": "infer", "noise_correlation": 0}
    averaged = fit(uq.Data(fine.reshape(-1, 10).mean(axis=1), np.arange(1200.0)), **options)
    assert averaged.reliable and says(averaged, "carry over from one row to the next")
    driven = signal.lfilter([1], [1, -0.9], fine[:1200])
    assert says(fit(uq.Data(driven, np.arange(1200.0)), **options), "does not fit")
