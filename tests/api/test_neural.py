"""`fit_neural` on systems whose missing force is known."""

import pickle

import numpy as np
import pytest
from scipy.integrate import odeint

import uqsindy as uq
from uqsindy.cli import main
from uqsindy.neural.gates import rough_visits
from uqsindy.neural.network import Layer, Units, with_network

T = np.linspace(0, 15, 121)


def force(x):
    return -4 * np.sin(x[..., 0]) - 0.15 * x[..., 1]


def swing(start):
    return odeint(lambda x, _: [x[1], force(x)], start, T, rtol=1e-10, atol=1e-10)


def swings(length=1.0, clock=1.0):
    """Two runs of a pendulum that goes nearly over the top, with a tenth of the cells blank."""
    rng, x = np.random.default_rng(0), np.array([swing([2.7, 0]), swing([-2.5, 0])])
    x = np.where(rng.random(x.shape) < 0.1, np.nan, x + rng.normal(0, 0.05, x.shape))
    return uq.Data(list(x * [length, length / clock]), [clock * T] * 2, names=["x", "v"])


@pytest.fixture(scope="module")
def pendulum():
    return uq.fit_neural(swings(), uq.Polynomial(1))


def test_the_gate_opens_for_the_velocity_alone(pendulum):
    gates = pendulum.gates
    assert pendulum.reliable
    assert gates["probability"]["v"] > 0.99 and gates["probability"]["x"] < 0.2
    assert dict(gates["open"]) == {"x": False, "v": True}
    assert gates["reads"]["v"] == ("x",)
    assert not pendulum.draws(pendulum.states).sel(equation="x").any()


def test_library_plus_g_covers_the_true_force(pendulum):
    x = np.vstack([swing([2.7, 0]), swing([-2.5, 0])])
    lower, upper = pendulum.band(x, "total", 0.999).sel(equation="v").values
    assert ((lower < force(x)) & (force(x) < upper)).mean() > 0.95
    assert np.median(upper - lower) < 0.05 * force(x).std()
    parts = [pendulum.draws({"v": x[:, 1], "x": x[:, 0]}, part) for part in ("library", "g")]
    np.testing.assert_allclose(sum(parts), pendulum.draws(x, "total"), atol=1e-9)


def test_g_holds_nothing_that_the_library_can_express(pendulum):
    x = pendulum.states.to_numpy()
    g, design = pendulum.draws(x).sel(equation="v").values, np.column_stack([np.ones(len(x)), x[:, 0]])
    assert np.abs(g @ design).max() < 1e-8 * np.abs(g @ g.T).max()
    assert pendulum.gates["size"]["v"] == pytest.approx(g.std() / np.sqrt(np.mean(force(x) ** 2)), rel=0.05)


def test_a_term_that_g_cannot_mimic_keeps_its_value(pendulum):
    damping = pendulum.coefficients().loc["v", "v"]
    assert abs(damping["mean_all_models"] + 0.15) < 4 * damping["sd_all_models"] < 0.015
    np.testing.assert_allclose(pendulum.draws([[1.0, -2.0]]), pendulum.draws([[1.0, 2.0]]))


def test_a_new_swing_is_forecast_better_than_by_the_library(pendulum):
    errors = [
        np.sqrt(np.mean((each.predict(T, x0=[2.0, 0], draws=60).median.values - swing([2.0, 0])) ** 2))
        for each in (pendulum, pendulum.library_alone)
    ]
    assert errors[0] < errors[1] / 3


def assert_loads_the_same(fit, path, x0):
    fit.save(path)
    for other in (uq.load(path), pickle.loads(pickle.dumps(fit))):
        assert isinstance(other, uq.NeuralFit)
        assert (str(other), str(other.library_alone)) == (str(fit), str(fit.library_alone))
        np.testing.assert_array_equal(other.draws(fit.states, "total"), fit.draws(fit.states, "total"))
    ours, theirs = (each.predict(T, x0=x0, draws=60).median for each in (uq.load(path), fit))
    np.testing.assert_allclose(ours, theirs)


def test_a_saved_fit_comes_back_whole(pendulum, tmp_path, capsys):
    assert_loads_the_same(pendulum, tmp_path / "fit.nc", [2.0, 0])
    assert main(["show", str(tmp_path / "fit.nc")]) != 0
    assert "uqsindy.load" in capsys.readouterr().err


def test_units_change_nothing(pendulum):
    length, clock = 1e-6, 3600.0
    other = uq.fit_neural(swings(length, clock), uq.Polynomial(1), method="gaussian")
    np.testing.assert_allclose(other.gates["probability"], pendulum.gates["probability"], atol=0.01)
    x = pendulum.states.to_numpy()[::10]
    ours = pendulum.draws(x, "total").sel(equation="v")
    theirs = other.draws(x * [length, length / clock], "total").sel(equation="v") * clock**2 / length
    assert (abs(theirs.mean("draw") - ours.mean("draw")) < 0.25 * ours.std("draw")).all()


def test_the_right_library_keeps_the_gates_shut(tmp_path):
    fit = uq.fit_neural(uq.datasets.lotka_volterra(), uq.Polynomial(2), noise="lognormal")
    assert (fit.gates["probability"] < 0.25).all() and not fit.gates["open"].any()
    np.testing.assert_array_equal(fit.inclusion > 0.5, uq.datasets.lotka_volterra_equations().xi != 0)
    assert "nothing missing" in str(fit)
    assert len(fit.plot().axes) == 2
    assert_loads_the_same(fit, tmp_path / "fit.nc", [10, 5])


def test_print_out_and_plot(pendulum):
    assert "Something is missing from v'" in str(pendulum)
    assert "unit" not in str(pendulum) + pendulum._repr_html_()
    assert list(pendulum.inclusion.index) == ["1", "x", "v"]
    (ax,) = pendulum.plot().axes
    x, g = ax.lines[-1].get_data()
    # Less a straight line, g is the sine.
    rest = g + 4 * np.sin(x)
    assert np.abs(rest - np.polyval(np.polyfit(x, rest, 1), x)).max() < 0.15


def test_what_is_known_stays_and_a_stated_scale_spares_the_weights():
    known = uq.Known(fixed={"v": {"v": -0.15}})
    model = uq.Model(swings(), uq.Polynomial(1), prior=uq.SpikeSlab(scale=7.0), known=known)
    visits = rough_visits(model)
    layer = Layer.over(visits.variables, [0, 1])
    sd = np.linspace(0.1, 1, len(layer.offsets))
    extended = with_network(model, layer, visits, [Units([1], sd)])
    expected = np.append(np.full(5, 7.0), sd * model.scales.rate[1])
    np.testing.assert_allclose(extended.coefficient_prior.scale, expected)
    assert extended.structure.offset.reshape(-1, 2)[2, 1] == -0.15
    # g may correct the fixed term, so it is not projected off it.
    terms = extended.basis.design(visits.x)
    assert np.abs(terms[:, :2].T @ terms[:, 3:]).max() < 1e-8 < np.abs(terms[:, 2] @ terms[:, 4:]).max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": uq.Laplace()}, "needs a SpikeSlab"),
        ({"equations": ["w"]}, "x, v|'x', 'v'"),
        ({"reads": []}, "at least one variable"),
        ({"known": uq.Known(conserved="x + v")}, "conserved"),
        ({"varying": ["v: x"]}, "same coefficients"),
        ({"guide": "delta"}, "fullrank"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(uq.ModelError, match=message):
        uq.fit_neural(swings(), uq.Polynomial(1), **options)


def test_a_large_system_is_refused_at_once():
    data = uq.Data(np.random.default_rng(0).standard_normal((100, 6)), np.arange(100))
    with pytest.raises(uq.ModelError, match="reads="):
        uq.fit_neural(data, uq.Polynomial(1))


def test_states_must_be_given_in_full(pendulum):
    with pytest.raises(uq.DataError, match="lacks"):
        pendulum.draws({"x": [0.0]})
    with pytest.raises(uq.DataError, match="one column for each"):
        pendulum.band(np.zeros((4, 3)))


def test_nuts_takes_over_where_the_variational_fit_is_too_rough(monkeypatch):
    monkeypatch.setattr("uqsindy.inference.importance._WORST_PARETO_K", -np.inf)
    monkeypatch.setattr("uqsindy.inference.importance._LARGEST_SHARE", 0)
    t = np.linspace(0, 6, 30)
    data = uq.Data(2 * np.exp(-t / 2) + np.random.default_rng(0).normal(0, 0.02, 30), t)
    fit = uq.fit_neural(data, uq.Polynomial(1), noise="normal", process_noise=0)
    assert fit.reliable and fit.idata.attrs["method"] == "nuts"
