"""A fit with no library finds its own."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import uqsindy as uq
from tests.support import assert_recovers, found, measure, says, solve
from uqsindy.inference.settle import searched
from uqsindy.numerics import compiled
from uqsindy.search.growth.library import grow, mending_terms

PLAIN = {"noise": "normal", "process_noise": 0}
T = np.linspace(0, 10, 40)


def runs(rate, starts, t=T, level=0.01, **options):
    names = list("xyz"[: len(starts[0])])
    return uq.Data(
        [measure(rate, x0, t, level, seed) for seed, x0 in enumerate(starts)], [t] * len(starts), names=names, **options
    )


def elimination(unit=1.0):
    return runs(lambda t, x: [-7 * unit * x / (5 * unit + x)], [[40 * unit], [20 * unit], [8 * unit]])


def searches(data, library=None, **statements):
    with np.errstate(all="ignore"):
        return searched(uq.Model(data, library, **PLAIN | statements), True)[:2]


def growth(data, **statements):
    """The library's growth alone, which compiles only the search with the quadratic library."""
    with np.errstate(all="ignore"):
        return grow(*searches(data, **statements), keep_rivals=True)


def best_terms(grown):
    basis, xi = grown.model.basis, grown.guesses[0].xi
    return {(basis.states[equation], basis.names[term]) for term, equation in np.argwhere(xi)}


@pytest.fixture(scope="module")
def saturated():
    return uq.fit(elimination())


def test_a_saturating_law_comes_back_with_its_constant(saturated):
    assert_recovers(saturated, {"x": {"x/(K + x)": -7}})
    constant = saturated.parameter("K").values
    assert abs(constant.mean() - 5) < 4 * constant.std() < 1
    assert "Michaelis-Menten" in str(saturated)
    assert "The evidence keeps x/(K + x)." in " ".join(str(saturated).split())


def test_a_saved_fit_keeps_the_odds_that_its_terms_paid(saturated, tmp_path):
    saturated.save(tmp_path / "fit.nc")
    loaded = uq.load(tmp_path / "fit.nc")
    for model in (loaded.model, loaded.model.with_prior(uq.SpikeSlab(inclusion=0.5))):
        assert model.coefficient_prior.probability[model.structure.names.index("x': x/(K + x)")] == pytest.approx(0.08)
    assert str(loaded) == str(saturated)


def test_a_missing_term_is_not_taken_for_runs_that_differ():
    data = runs(lambda t, x: [1.5 - x / 2 + 20 * x**4 / (20**4 + x**4)], [[18], [13], [70]], 1.4 * T)
    assert best_terms(growth(data)) == {("x", "1"), ("x", "x"), ("x", "(x/K)**n/(1 + (x/K)**n)")}


def test_the_answer_does_not_depend_on_the_unit():
    usual, tiny = growth(elimination()), growth(elimination(1e-9))
    assert best_terms(usual) == best_terms(tiny) == {("x", "x/(K + x)")}
    np.testing.assert_allclose(tiny.guesses[0].inner, 1e-9 * usual.guesses[0].inner, rtol=1e-3)


def test_a_library_that_suffices_compiles_nothing_more_and_gives_the_same_draws(decay_data, quick):
    told = uq.fit(decay_data(), uq.Polynomial(2), **quick)
    before = set(compiled._executables)
    untold = uq.fit(decay_data(), **quick)
    assert set(compiled._executables) <= before
    np.testing.assert_array_equal(untold.sample["xi"], told.sample["xi"])
    assert "keeps none" in " ".join(str(untold).split())
    assert "were tried" not in " ".join(str(told).split())


def test_rival_forms_keep_their_share_and_the_band_widens_where_they_part():
    t = np.linspace(0, 12, 80)
    data = runs(lambda t, x, y: [y, -4 * np.sin(x)], [[2, 0]], t, level=0.05)
    posterior = uq.fit(data, method="gaussian", **PLAIN)
    sine, cubic = posterior.inclusion.loc[["sin(x)", "x**3"], "y"]
    assert min(sine, cubic) > 0.01
    assert sine + cubic > 0.8
    near, far = (np.ptp(posterior.predict(t[:20], x0=[x0, 0]).band(0.99).values, axis=0).max() for x0 in (2, 3))
    assert far > 5 * near


def test_one_flux_in_two_equations_has_one_constant():
    def rate(t, x, y):
        eaten = x * y / (2.5 + x)
        return [x - x**2 / 8 - 1.2 * eaten, 0.7 * eaten - 0.35 * y]

    grown = growth(runs(rate, [[5, 1]], np.linspace(0, 30, 80)))
    assert best_terms(grown) == {("x", "x"), ("x", "x**2"), ("y", "y"), ("x", "y*x/(K + x)"), ("y", "y*x/(K + x)")}
    assert grown.guesses[0].inner[0] == pytest.approx(2.5, rel=0.05)


def test_cubic_terms_are_found_where_cycles_are_barely_sampled():
    data = runs(lambda t, x, y: [2 * y**3 - 0.1 * x**3, -2 * x**3 - 0.1 * y**3], [[1.6, 0]], np.linspace(0, 20, 80))
    assert best_terms(growth(data)) == {(equation, term) for equation in "xy" for term in ("x**3", "y**3")}


def test_stated_equations_and_totals_hold_as_the_library_grows():
    data = runs(lambda t, x, y: [-2 * x / (3 + x), 2 * x / (3 + x)], [[10, 1]], np.linspace(0, 12, 80))
    conserving = growth(data, known=uq.Known(conserved="x + y"))
    assert best_terms(conserving) == {("x", "x/(K + x)"), ("y", "x/(K + x)")}
    np.testing.assert_allclose(conserving.guesses[0].xi.sum(axis=1), 0, atol=1e-12)

    swing = runs(lambda t, x, y: [y, -4 * np.sin(x)], [[2.5, 0]], np.linspace(0, 12, 80))
    stated = growth(swing, known=uq.Known(equations={"x": "y"}))
    assert best_terms(stated) == {("x", "y"), ("y", "sin(x)")}
    assert "x': sin(x)" not in stated.model.structure.names


def test_the_library_grows_across_doses():
    def piece(start, t):
        return solve_ivp(lambda t, x: -7 * x / (5 + x), (t[0], t[-1]), [start], t_eval=t, rtol=1e-9).y[0]

    t = np.linspace(0, 12, 61)
    first = piece(30, t[:31])
    clean = np.append(first, piece(first[-1] + 20, t[30:])[1:])
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, len(t))
    assert best_terms(growth(uq.Data(noisy, t, names=["x"], doses={"x": [(6, 20)]}))) == {("x", "x/(K + x)")}


def test_runs_that_differ_are_not_taken_for_a_new_term():
    clean = [solve(lambda t, x, rate=rate: [-rate * x], [x0], T) for rate, x0 in ((0.3, 40), (0.4, 20), (0.55, 8))]
    noisy = clean + np.random.default_rng(0).normal(0, 0.1, np.shape(clean))
    assert growth(uq.Data(list(noisy), [T] * 3)).model is None


@pytest.mark.parametrize("walk", [False, True])
def test_noise_grows_nothing(walk):
    for seed in range(3):
        values = np.random.default_rng(seed).normal(size=(80, 2))
        assert growth(uq.Data(values.cumsum(axis=0) if walk else values, np.linspace(0, 12, 80))).model is None


def test_a_prior_without_a_spike_gets_the_best_form():
    posterior = uq.fit(elimination(), prior=uq.Laplace(), method="gaussian", **PLAIN)
    assert list(posterior.model.basis.grown) == ["x/(K + x)"]
    assert found(posterior)["x"]["x/(K + x)"] == pytest.approx(-7, rel=0.2)


def test_a_given_library_stays_and_its_misfit_names_the_missing_term():
    posterior = uq.fit(elimination(), uq.Polynomial(2), method="gaussian", **PLAIN)
    assert posterior.model.basis.names == ("1", "x", "x**2")
    assert not posterior.reliable
    assert says(posterior, "The data ask for x/(K + x) in x' (K near ")


def test_low_powers_and_stated_equations_can_be_mended_too():
    data = runs(lambda t, x: [x - x**2 / 5], [[0.2], [9], [2]])
    with np.errstate(all="ignore"):
        assert "ask for x**2 in x'," in mending_terms(*searches(data, uq.Polynomial(1)))
        assert mending_terms(*searches(data, uq.Polynomial(2))) == ""


def test_a_slight_remainder_on_a_precise_record_grows_nothing():
    """A ripple of 0.3% of the force, which no offered form matches, stands for a real pendulum's flaws."""

    def rate(_, x, v):
        return [v, -4 * np.sin(x) - 0.05 * v + 0.012 * np.sin(5 * x) + 0.012 * np.sin(3 * v)]

    grown = growth(runs(rate, [[2.5, 0]], np.linspace(0, 60, 600), level=1e-4))
    assert list(grown.model.basis.grown) == ["sin(x)"]
