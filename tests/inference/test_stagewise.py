import numpy as np

import uqsindy as uq
from uqsindy.search import stagewise
from uqsindy.search.shooting import Shooting


def test_the_factors_give_the_slopes_of_the_steps_themselves():
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 9)
    data = uq.Data(1 + rng.random((9, 5)), t, names=list("abcde"), inputs={"u": np.cos(t)}, doses={"a": [(0.5, 1.0)]})
    library = uq.Polynomial(1) + uq.Terms(["a*b", "c*d", "e**2", "sin(t)", "u*a", "log(b)"])
    model = uq.Model(data, library, noise="lognormal", known=uq.Known(conserved="d + e"))
    shooting, steps = Shooting(model, model.grid), rng.integers(1, 4, len(model.grid.t))
    flow, path = shooting.flow(stiff=False), shooting.rough_path()
    theta = 0.005 * rng.standard_normal(len(flow.columns))
    assert stagewise.suits(model.basis, steps)
    arrival, chosen = flow(path, theta, steps), np.arange(1, len(theta), 3)

    def slope(by_path, by_theta):
        up, down = (flow(path + h * by_path, theta + h * by_theta, steps).path for h in (1e-6, -1e-6))
        return (up - down) / 2e-6

    by_unknowns = np.stack([slope(0, unit) for unit in np.eye(len(theta))[chosen]], axis=-1)
    np.testing.assert_allclose(arrival.by_unknowns(chosen), by_unknowns, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(arrival.by_state(), np.stack([slope(unit, 0) for unit in np.eye(5)], -1), atol=1e-7)
    assert arrival.by_unknowns(chosen[:0]).shape == (len(path), 5, 0)

    # So many steps go the other way, through the model's own transition.
    assert not stagewise.suits(model.basis, 20 * steps)
    np.testing.assert_allclose(arrival.path, flow(path, theta, 20 * steps).path, atol=1e-6)
